from textwrap import dedent

import pytest

from torchproof._knowledge.modules import project_of
from torchproof._project.imports import find_imports


def survey(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return find_imports(folder, [folder / name for name in files])


def names(folder, code, **others):
    files = {"app.py": code} | {f"{name}.py": text for name, text in others.items()}
    return {name for found in survey(folder, files).found for name in found.names}


def test_an_import_has_its_place_and_the_names_taken_and_read(tmp_path):
    code = "import os\nimport a.b\nfrom c import d as e\n\ndef f():\n    return a.x.y(e.z).w\n"
    first, second = survey(tmp_path, {"src/app.py": code}).found
    assert (first.module, first.file, first.line) == ("a.b", "src/app.py", 2)
    assert (first.names, second.names) == ({"a.x.y": 6}, {"c.d": 3, "c.d.z": 6})


@pytest.mark.parametrize(
    ("code", "optional", "lazy"),
    [
        ("import a", False, False),
        ("if __name__ == '__main__':\n  import a", False, False),
        ("try:\n  import a\nexcept KeyError:\n  pass", False, False),
        ("def f():\n  import a", False, True),
        ("try:\n  import a\nexcept ImportError:\n  a = None", True, False),
        ("try:\n  import os\nexcept:\n  from a import b", True, False),
        ("with suppress(ModuleNotFoundError):\n  import a", True, False),
        ("if TYPE_CHECKING:\n  from a import b", True, False),
        ("if args.log:\n  import a", True, False),
        ("importorskip('a')\nimport a", True, False),
    ],
)
def test_optional_and_lazy_imports(tmp_path, code, optional, lazy):
    (found,) = survey(tmp_path, {"app.py": code}).found
    assert (found.optional, found.lazy) == (optional, lazy)


@pytest.mark.parametrize(
    "code",
    [
        "if parse(torch_version) > (2,):\n  a.new()\nelse:\n  a.old()",
        "x = a.new if hasattr(a, 'new') else a.old",
        "x = _TORCH_2 and a.new",
        "def f():\n  if not is_available():\n    return\n  a.new()",
        "try:\n  a.new\nexcept AttributeError:\n  a.old",
        "@skipIf(old, '')\ndef test():\n  a.new",
        "def f(a):\n  a.shape",
        "def f():\n  b, a = 1, 2\n  a.real",
        "x = [a.real for a in range(2)]",
        "from b import *\nimport b as a\na.x",
        "def f():\n  x: a.Later = 1",
        "a.float = float\na.float",
        "setattr(a, 'float', float)\na.float.hex",
    ],
)
def test_a_name_that_is_guarded_shadowed_or_patched_is_not_needed(tmp_path, code):
    assert names(tmp_path, f"import a\n{code}") == set()


def test_a_name_under_an_ordinary_condition_is_needed(tmp_path):
    code = "import a\ndef f(x: a.T = a.d):\n  if cfg.TRAIN.on and x > 1:\n    return a.float"
    assert names(tmp_path, code) == {"a.T", "a.d", "a.float"}
    assert names(tmp_path, f"from __future__ import annotations\n{code}") == {"a.d", "a.float"}
    assert names(tmp_path, code, shim="import a as b\nb.float = float") == {"a.T", "a.d"}


def test_the_projects_own_modules_and_pythons_are_left_out(tmp_path):
    files = {
        "train.py": """
            import imp, tomllib, helpers, mine.x, timm, torch, fast
            from datasets.coco import Coco
            from . import nothing
        """,
        "lib/helpers.py": "",
        "lib/fast.pyx": "",
        "datasets/coco.py": "",
        "src/mine/__init__.py": "",
        "src/mine/wandb.py": "import wandb",
        "third_party/timm/__init__.py": "",
        "tests/torch/__init__.py": "",
    }
    assert {found.module for found in survey(tmp_path, files).found} == {"torch", "wandb"}


def test_each_file_has_a_role(tmp_path):
    roles = {"a/b.py": "code", "latest/contest.py": "code", "tests/b.py": "test"}
    roles |= {"a/test_b.py": "test", "docs/conf.py": "aside", "setup.py": "aside"}
    found = survey(tmp_path, dict.fromkeys(roles, "import numpy")).found
    assert {one.file: one.role for one in found} == roles


def test_files_are_decoded_as_python_does_and_unreadable_ones_are_named(tmp_path):
    files = {
        "bom.py": b"\xef\xbb\xbfimport a\r\n",
        "latin.py": b"# coding: latin-1\nimport b  # \xe9\nx = '\\d'\n",
        "two.py": "import c\nprint 'c'",
        "nul.py": b"\0",
    }
    imports = survey(tmp_path, files)
    assert [found.module for found in imports.found] == ["a", "b"]
    assert imports.unread == ("nul.py", "two.py")


def test_only_a_listed_module_has_a_project(tmp_path):
    assert project_of("sklearn.metrics") == "scikit-learn"
    assert project_of("tensorboardX") == "tensorboardx"
    assert project_of("utils") is project_of("google.cloud") is None
    (found,) = survey(tmp_path, {"app.py": "from google import protobuf"}).found
    assert found.project == "protobuf"


def test_how_surely_each_file_runs(tmp_path):
    expected = {
        "go.py": ("import pkg.a, vendor.lib\nfrom flat import b\ndef f(): import late", "program"),
        "tools/train.py": ("", "program"),
        "pkg/__init__.py": ("from . import c", "imported"),
        "pkg/a.py": ("from .sub.d import x", "imported"),
        "pkg/c.py": ("try:\n  from . import other\nexcept ImportError:\n  pass", "imported"),
        "pkg/sub/d.py": ("", "imported"),
        "flat/b.py": ("", "imported"),
        "vendor/lib.py": ("", "imported"),
        "pkg/other.py": ("", "library"),
        "pkg/convert.py": ("if __name__ == '__main__':\n  pass", "none"),
        "flat/late.py": ("", "none"),
        "gradio_demo.py": ("", "none"),
        "tests/main.py": ("", "none"),
        "server/app.py": ("", "none"),
    }
    files = {name: f"import numpy\n{text}" for name, (text, _) in expected.items()}
    found = survey(tmp_path, files | {"server/requirements.txt": "flask"}).found
    assert {one.file: one.reach for one in found} == {n: r for n, (_, r) in expected.items()}


def test_an_extension_that_the_project_compiles_is_its_own(tmp_path):
    files = {"app.py": "import chamfer, other", "ops/setup.py": "CUDAExtension(name='chamfer')"}
    assert [found.module for found in survey(tmp_path, files).found] == ["other"]
