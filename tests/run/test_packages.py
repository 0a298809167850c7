"""The `packages` probe in a run: when it is chosen, what it is asked, and when it is reused."""

from pathlib import Path

import pytest

from support.breakage import moved_under_an_old_pin
from torchproof._model.config import Request
from torchproof._model.platform import LINUX
from torchproof._probing.selection import checks_packages
from torchproof._project.imports import find_imports
from torchproof._run.checklists import uses_of


def test_it_is_a_default_only_where_a_cell_has_requirements():
    assert checks_packages(Request(LINUX, requirements=("numpy",)))
    assert checks_packages(Request(LINUX, from_files=(Path("requirements.txt"),)))
    assert not checks_packages(Request(LINUX))
    assert not checks_packages(Request(LINUX, requirements=("numpy",), probes=("import",)))


def test_a_result_holds_until_the_project_imports_something_else(project, index):
    def run(code, exit_code):
        project.write("app.py", code)
        (probe,) = project("run", "--json", code=exit_code).json["cells"][0]["probes"]
        return probe.get("reused", False), probe["reason"].partition(" needs")[0]

    moved_under_an_old_pin(index)
    project.configure(requirements=["metrics"], probes=["packages"])
    assert run("import metrics", 0) == (False, "")
    assert run("x = 1\nimport metrics", 0) == (True, "")
    assert run("from metrics import compare", 1) == (False, "app.py:1")
    assert run("\nfrom metrics import compare", 1) == (False, "app.py:2")
    run("import metrics", 0)
    table = (project.folder / "reports" / "README.md").read_text("utf-8")
    assert "metrics.compare" not in table
    assert project.runs[1]["cells"][0]["findings"][0]["id"] == "package-import-failed"


@pytest.mark.parametrize(
    ("files", "weight"),
    [
        ({"app.py": "import thing"}, "needed"),
        ({"a.py": "import thing", "b.py": "import torch"}, "if-installed"),
        ({"a.py": "import yaml", "b.py": "import torch"}, "needed"),
        ({"a.py": "import torch, b", "b.py": "import thing"}, "needed"),
        ({"a.py": "import torch, an_extra"}, "if-installed"),
        ({"a.py": "def f():\n  import thing"}, "used"),
        ({"p/__init__.py": "", "p/plugin.py": "import thing"}, "used"),
        ({"a.py": "", "tools/convert.py": "import thing"}, "stray"),
        ({"a.py": "", "tests/test_a.py": "import thing"}, "stray"),
        ({"a.py": "try:\n  import thing\nexcept ImportError:\n  pass"}, None),
        ({"setup.py": "import thing", "docs/conf.py": "import thing"}, None),
    ],
)
def test_an_import_weighs_by_how_surely_it_runs(project, files, weight):
    paths = [project.write(name, text) for name, text in files.items()]
    uses = uses_of(find_imports(project.folder, paths).found, {"an-extra"})
    assert next((use.weight for use in uses if use.module != "torch"), None) == weight
