import pytest

from support.browser import chromium, find_chromium
from support.cli import torchproof
from support.tables import world, write_project
from torchproof._config.load import load_config


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not find_chromium():
        pytest.skip("needs Chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    config = load_config(write_project(tmp_path_factory.mktemp("a project é"), *world()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHPROOF_CACHE", str(tmp_path_factory.mktemp("cache")))
        torchproof("report", "--config", config.path, code=0)
    return config


@pytest.fixture
def visit(browser, project):
    """Opens the page from its file. A script error or an outside request fails the test."""
    problems, pages = [], []

    def open_page(query="", site=project.reports / "site", **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(("http", "ws")) and problems.append(r.url))
        page.goto(f"{(site / 'index.html').as_uri()}?{query}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems
