import pytest

from support.projects import draft_of, mentions, required, wishes, write
from torchproof._project.ranges import from_poetry

PYTORCH = "https://download.pytorch.org/whl"


def test_pep_621_with_groups_and_uv(tmp_path):
    text = f"""
        [project]
        name = "mine"
        requires-python = ">=3.10"
        dependencies = [
          "torch~=2.8.0",
          "clip",
        ]
        optional-dependencies.plot = ["seaborn"]

        [dependency-groups]
        dev = ["ruff", {{include-group = "test"}}]
        test = ["pytest"]
        docs = ["sphinx"]

        [tool.uv]
        override-dependencies = ["numpy<2"]

        [tool.uv.sources]
        clip = {{git = "https://example.org/clip", tag = "v1"}}
        torch = [
          {{index = "cpu", marker = "sys_platform != 'linux'"}},
          {{index = "gpu", marker = "sys_platform == 'linux'"}},
        ]

        [[tool.uv.index]]
        name = "cpu"
        url = "{PYTORCH}/cpu"
        explicit = true

        [[tool.uv.index]]
        name = "gpu"
        url = "{PYTORCH}/cu128"
        explicit = true
    """
    path = write(tmp_path, text)
    draft = draft_of(path)
    assert required(draft) == ["pytest", "ruff"]
    assert required(draft, "override") == ["numpy<2"]
    assert mentions(draft.omitted, "deps:6: clip", "git+https://example.org/clip@v1")
    assert mentions(draft.notes, "deps:8: extra plot", ".[plot]")
    assert mentions(draft.notes, "deps:13: group docs", "not locked")
    assert not mentions(draft.notes, "group test")
    assert [wishes(path, os).variant.value for os in ("linux", "windows")] == ["cu128", "cpu"]
    assert not wishes(path).allows_python("3.9")


def test_a_source_for_an_extra_counts_only_with_that_extra(tmp_path):
    text = f"""
        [project]
        dependencies = ["torch"]
        optional-dependencies = {{gpu = ["torch==2.9.1"]}}
        [tool.uv]
        sources.torch = {{index = "gpu", extra = "gpu"}}
        index = [{{name = "gpu", url = "{PYTORCH}/cu128", explicit = true}}]
    """
    assert wishes(write(tmp_path, text, "pyproject.toml")).variant is None
    with_extra = wishes(write(tmp_path, ".[gpu]"))
    assert (with_extra.torch, with_extra.variant.value) == ("==2.9.1", "cu128")


def test_torch_named_only_in_an_extra(tmp_path):
    text = '[project]\noptional-dependencies = {train = ["torch<2", "timm"], web = ["flask"]}'
    path = write(tmp_path, text)
    assert (wishes(path).torch, required(draft_of(path))) == ("<2", ["timm"])


def test_dynamic_dependencies_in_a_file(tmp_path):
    write(tmp_path, "tqdm", "base.txt")
    text = """
        [project]
        dynamic = ["dependencies"]
        [tool.setuptools.dynamic]
        dependencies = {file = ["base.txt"]}
    """
    assert required(draft_of(write(tmp_path, text))) == ["tqdm"]


def test_poetry(tmp_path):
    text = f"""
        [tool.poetry.dependencies]
        python = "~3.8 || ^3.10"
        torch = {{version = "2.0.1", source = "gpu"}}
        Pillow = "^9.1.0"
        scipy = [{{version = "<=1.6", python = "<3.9"}}, {{version = "^1.9", python = ">=3.9"}}]
        appnope = {{version = "*", platform = "darwin"}}
        seaborn = {{version = "*", optional = true}}
        mine = {{path = "../mine", develop = true}}

        [tool.poetry.extras]
        plot = ["seaborn"]

        [tool.poetry.group.test.dependencies]
        pytest = "*"

        [[tool.poetry.source]]
        name = "gpu"
        url = "{PYTORCH}/cu118"
        priority = "explicit"
    """
    path = write(tmp_path, text)
    draft = draft_of(path)
    assert required(draft) == ["pillow<10,>=9.1.0", "pytest", "scipy<2,>=1.9"]
    assert "scipy<=1.6" in required(draft_of(path, python="3.8"))
    assert mentions(draft.omitted, "deps:8: mine")
    assert mentions(draft.notes, "deps:11: extra plot")
    assert (wishes(path).torch, wishes(path).variant.value) == ("==2.0.1", "cu118")


@pytest.mark.parametrize(
    ("poetry", "pep440"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0.0", ">=0.0,<0.1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("~=1.2", "~=1.2"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        ("^1.0 || ^3.0", ">=1.0,<4"),
        ("*", ""),
    ],
)
def test_poetry_ranges(poetry, pep440):
    assert from_poetry(poetry) == pep440


def test_pipfile(tmp_path):
    text = f"""
        [[source]]
        name = "pytorch"
        url = "{PYTORCH}/cu116"

        [packages]
        torch = {{index = "pytorch", version = "==1.12.1"}}
        requests = {{extras = ["socks"]}}
        pywin32 = {{version = "*", sys_platform = "== 'win32'"}}

        [dev-packages]
        mypy = "*"

        [requires]
        python_version = "3.9"
    """
    path = write(tmp_path, text)
    assert required(draft_of(path)) == ["requests[socks]"]
    assert mentions(draft_of(path).notes, "deps:10", "dev-packages", "not locked")
    found = wishes(path)
    assert (found.torch, found.variant.value) == ("==1.12.1", "cu116")
    assert [found.allows_python(python) for python in ("3.9", "3.10")] == [True, False]


def test_setup_cfg(tmp_path):
    text = """
        [metadata]
        name = mine
        [options]
        python_requires = >=3.7,<3.11
        install_requires =
            torch>=1.9  # 100% needed
            importlib-metadata; python_version < "3.8"
            tqdm
        [options.extras_require]
        dev = pytest; black
    """
    path = write(tmp_path, text)
    assert required(draft_of(path, python="3.7")) == ["importlib-metadata", "tqdm"]
    assert mentions(draft_of(path).notes, "deps:10: extra dev")
    assert (wishes(path).torch, wishes(path).allows_python("3.11")) == (">=1.9", False)


def test_poetrys_marker_on_an_extra_holds_once_that_extra_is_locked(tmp_path):
    text = """
        [tool.poetry.dependencies]
        torch = { version = "~2.7", markers = "extra == 'cpu'" }
        timm = { version = "*", markers = "extra == 'cpu'" }
        flask = { version = "*", markers = "extra == 'web'" }

        [tool.poetry.extras]
        cpu = ["torch", "timm"]
        web = ["flask"]
    """
    path = write(tmp_path, text, "pyproject.toml")
    assert (wishes(path).torch, required(draft_of(path))) == ("<2.8,>=2.7", ["timm"])
