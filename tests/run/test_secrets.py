"""Private indexes work, and their secrets reach nothing that is printed, stored or published."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from uv import find_uv_bin

from support.cli import torchproof
from support.wheels import Wheel, torch_wheel, wheel

PASSWORD = "Qx7'a\"b@c/d#e Zk9w"
TOKEN = "Vb3nQ9xT7mB2pL5w"
PRINTS_SECRETS = """
    import lib, torch
    for line in open("secrets.txt"):
        print(line, repr(line))
    raise SystemExit(1)
"""


def leaks(project, printed=""):
    """The places that hold any part of a secret."""
    folders = [project.folder / name for name in ("envs", "reports", "out")]
    folders.append(Path(os.environ["TORCHPROOF_CACHE"]))
    contents = {p: p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file()}
    return [
        place
        for place, content in {**contents, "printed": printed.encode()}.items()
        if any(part in content for part in (b"Qx7'", b"Qx7%27", b"Zk9w", TOKEN.encode()))
        and not (isinstance(place, Path) and place.is_symlink())
    ]


@pytest.fixture
def private(project, index):
    """Gives the address of an index that needs a password, and has a token in its path."""

    def serve(password=PASSWORD, spelled=str):
        index.credentials = f"me:{password}"
        index.add(torch_wheel("2.5.1+cpu"), folder=f"{TOKEN}/whl/cpu")
        index.add(torch_wheel("2.5.1"), wheel("lib", "1"), folder=f"{TOKEN}/simple")
        root = f"{index.root}/{TOKEN}".replace("//", f"//me:{spelled(password)}@")
        project.write("secrets.txt", f"{root}\n{password}\n{TOKEN}")
        project.write("check.py", PRINTS_SECRETS)
        return root

    return serve


def configure(project, root, **matrix):
    urls = {"pypi": f"{root}/simple", "pytorch": f"{root}/whl"}
    indexes = "[indexes]\n" + "".join(f"{key} = {json.dumps(url)}\n" for key, url in urls.items())
    project.configure(torch=["2.5.1"], requirements=["lib"], below=indexes, **matrix)


def run_and_publish(project):
    """The probe prints the secrets once the packages have been imported."""
    printed = project("run", "--json", "--junit", "out/junit.xml", code=1).output
    assert "***" in project.runs[-1]["cells"][0]["probes"][0]["log"]
    printed += project("report").output
    assert list(project.folder.glob("reports/site/locks/*/pylock*"))
    return printed


@pytest.mark.parametrize(
    ("password", "spelled"),
    [("Qx7'Zk9w", str), (PASSWORD, str), (PASSWORD, lambda text: quote(text, safe=""))],
    ids=["quote", "raw", "encoded"],
)
def test_the_configs_indexes(project, index, private, password, spelled):
    configure(project, private(password, spelled), source=["pytorch"])
    printed = run_and_publish(project)
    index.fail(".", 401)
    printed += project("lock", "--upgrade", "--json", code=3).output
    assert leaks(project, printed) == []


@pytest.mark.parametrize("tool", ["variable", "pip", "uv"])
def test_the_users_own_settings(project, private, monkeypatch, tool):
    url = f"{private()}/simple"
    monkeypatch.delenv("PIP_INDEX_URL")
    if tool == "variable":
        monkeypatch.setenv("UV_INDEX", url)
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    elif tool == "pip":
        monkeypatch.setenv("PIP_CONFIG_FILE", str(project.write("c", f"[global]\nindex-url={url}")))
    else:
        settings = project.write("c", f"index-url={json.dumps(url)}")
        monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    project.configure(torch=["2.5.1"], requirements=["lib"])
    project("lock")  # so that the run itself has no reason to look at the settings
    assert leaks(project, run_and_publish(project)) == []


@pytest.mark.parametrize(
    "line", ["--extra-index-url {}/simple\nlib", "-f {}/simple/lib/\nlib"], ids=["index", "links"]
)
def test_a_dependency_files_index(project, index, private, monkeypatch, line):
    root = private("Qx7'Zk9w")
    index.add(torch_wheel("2.5.1"))
    monkeypatch.setenv("PIP_INDEX_URL", root.replace(TOKEN, "simple"))  # gives the login
    project.write("deps.txt", f"torch==2.5.1\n{line.format(root)}")
    project.configure(torch=None, **{"from": ["deps.txt"]})
    assert leaks(project, run_and_publish(project)) == []


def test_what_a_lock_leaves_out(project, index):
    index.add(torch_wheel("2.5.1"))
    address = f"https://me:{PASSWORD}@example.invalid/t/{TOKEN}"
    project.write("deps.txt", f"torch==2.5.1\ngit+{address}/lib.git\n-r {address}/more.txt")
    printed = project("lock", "--from", "deps.txt", code=1).output
    assert 'pip install "git+https://***@example.invalid/t/***/lib.git"' in printed
    assert leaks(project, printed) == []


def test_a_conda_channel(project, index, channel, monkeypatch):
    index.credentials = f"me:{PASSWORD}"
    for subdir in ("linux-64", "noarch"):
        listing = (channel.folder / subdir / "repodata.json").read_bytes()
        index.add(Wheel("", "", "repodata.json", listing), folder=f"{TOKEN}/conda-forge/{subdir}")
    alias = f"{index.root}/{TOKEN}".replace("//", f"//{index.credentials}@")
    monkeypatch.setenv("CONDARC", str(project.write("rc", json.dumps({"channel_alias": alias}))))
    project.configure(python=["3.11"], os=["linux-x86_64"], source=["conda-forge"])
    printed = project("plan").output
    assert "2.5.1" in printed
    log = f"RuntimeError: CUDA out of memory. {PASSWORD} {TOKEN}"
    explained = torchproof("explain", "-", "--json", stdin=log.encode()).output
    assert "*** ***" in explained
    assert leaks(project, printed + explained) == []


def test_a_blotted_cache_is_reused_and_a_new_token_keeps_the_lock(project, index, private):
    root = private()
    configure(project, root, source=["pytorch"])
    project.write("check.py", "import lib, torch")
    project("run")
    locks = project.locks
    for folder in Path(os.environ["TORCHPROOF_CACHE"]).glob("*/envs"):
        shutil.rmtree(folder)
    index.requests.clear()
    assert "building" in project("run", "--force").stderr
    assert index.requests == []
    for entry in index.entries:
        entry.folder = entry.folder.replace(TOKEN, TOKEN[::-1])
    configure(project, root.replace(TOKEN, TOKEN[::-1]), source=["pytorch"])
    project("cache", "prune")
    assert "building" in project("run", "--force").stderr
    assert project.locks == locks


def test_the_lock_installs_without_torchproof(project, index, private, monkeypatch, tmp_path):
    configure(project, private(), source=["pytorch"])
    assert "set TOKEN_127_0_0_1" in project("lock").output
    index.credentials = None
    monkeypatch.setenv("TOKEN_127_0_0_1", TOKEN)
    (lock,) = project.folder.glob("envs/*.txt")
    options = ["--no-cache", "--python", sys.executable, "--target", tmp_path / "site"]
    options += ["--index-url", f"{index.root}/{TOKEN}/simple"]
    subprocess.run([find_uv_bin(), "pip", "install", *options, "-r", lock], check=True)
    assert (tmp_path / "site/torch").is_dir()


def test_a_hashed_folder_can_be_declared_public(project, index, private, monkeypatch):
    configure(project, private(), source=["pytorch"])
    assert "set that to `none`" in project("lock").output
    monkeypatch.setenv("TOKEN_127_0_0_1", "none")
    project("lock", "--upgrade")
    (lock,) = project.folder.glob("envs/*.txt")
    assert f"torch @ {index.root}/{TOKEN}/whl/cpu/" in lock.read_text()
    assert "holds a secret" not in project("report").output


def test_a_secret_in_an_old_lock_is_not_published(project, private):
    root = private("Qx7'Zk9w")
    configure(project, root, source=["pytorch"])
    project("lock")
    (lock,) = project.folder.glob("envs/*.txt")
    start, _, rest = lock.read_text().partition("torch @ ")
    lock.write_text(f"{start}torch @ {root}{rest[rest.index('/whl/') :]}")
    project("lock", "--check")
    printed = project("report").output
    assert "holds a secret" in printed
    assert leaks(project, printed) == [lock]
