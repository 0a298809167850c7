"""`project = "."`: its needs join the lock, and it is installed for its commands."""

import pytest

from support.cli import PYTHON
from support.matrix import cell_id
from support.packages import package, real_setuptools, write_files
from support.wheels import torch_wheel, wheel
from torchproof._project.packages import declared_state

EXTRAS = '[project.optional-dependencies]\ntest = ["other"]\n[dependency-groups]\nlint = ["linter"]'


@pytest.fixture
def mine(project, index):
    index.add(*map(torch_wheel, ("2.3.1", "2.4.1", "2.5.1")))
    index.add(wheel("helper", "1.0"), wheel("other", "1.0"), wheel("linter", "1.0"))
    package(project.folder, "mine", "torch>=2.4", "helper", code="AT = 1", more=EXTRAS)
    project.write("check.py", "import mine, helper; assert mine.AT == 1")
    return project


def test_it_is_installed_in_each_cell_that_it_allows(mine):
    mine.configure(project=".[test]", torch=[">=2.3"])
    (absent,) = mine("plan", "--json").json["absent"]
    assert (absent["torch"], absent["reason"][-10:]) == ("2.3.1", "torch>=2.4")
    before = {path.name for path in mine.folder.iterdir()}
    cells = mine("run", "--json").json["cells"]
    assert [cell["id"] for cell in cells] == [cell_id("2.4.1"), cell_id("2.5.1")]
    assert cells[1]["packages"] == {"helper": "1.0", "other": "1.0", "torch": "2.5.1"}
    assert {path.name for path in mine.folder.iterdir()} == before | {"envs", "reports"}
    assert len(mine.locks) == 2
    mine.write("lib/mine.py", "AT = 2")
    mine("run", "--locked", code=1)


def test_only_a_change_of_its_needs_makes_the_lock_stale_and_latest_stays(mine, index):
    mine.configure(project=".[lint]")
    assert "linter" in mine.locked()
    index.add(torch_wheel("2.6.0"))
    package(
        mine.folder, "mine", "helper", "torch >= 2.4", version="2.0", more=EXTRAS + "\n[tool.x]"
    )
    mine("lock", "--check")
    package(mine.folder, "mine", "helper", "torch>=2.4", "other", more=EXTRAS)
    mine("lock", "--check", code=1)
    assert mine.locked() == {"helper": "1.0", "linter": "1.0", "other": "1.0", "torch": "2.5.1"}


def test_latest_is_the_latest_that_it_allows(mine):
    package(mine.folder, "mine", "torch<2.5")
    mine.configure(project=".")
    assert mine.planned() == [cell_id("2.4.1")]
    package(mine.folder, "mine", more=f'requires-python = "!={PYTHON}.*"')
    assert "the project excludes" in mine("plan", code=2).stderr


def test_its_pins_never_move(mine):
    package(mine.folder, "mine", "helper==0.9")
    mine.configure(project=".")
    assert "pyproject.toml" in mine("lock", code=1).stderr
    assert mine.locks == {}


def test_a_package_that_needs_it_gets_this_one(mine, index):
    index.add(wheel("plugin", "1", requires=["mine>=1"]), wheel("mine", "5.0"))
    mine.configure(project=".", requirements=["plugin"])
    assert "mine" not in mine.locked()


def test_a_build_that_fails_is_the_failure_of_its_checks(mine):
    package(mine.folder, "mine", before="raise ValueError('no good')")
    mine.configure(project=".", probes=[], below='[commands]\ntests = "python -V"')
    (cell,) = mine("run", "--json", code=1).json["cells"]
    assert [(p["name"], p["outcome"]) for p in cell["probes"]] == [("tests", "fail")]
    assert cell["probes"][0]["reason"] == "mine failed to build: ValueError: no good"


def test_a_dependency_files_own_line_installs_it_too(mine):
    mine.write("deps.txt", "-e .")
    mine.configure(**{"from": ["deps.txt"]})
    mine("run")


def test_bisect_looks_below_the_declared_range(mine):
    command = ("--", "python", "-c", "import mine, torch; assert torch.__version__ > '2.4'")
    package(mine.folder, "mine", "torch>=2.5")
    mine.configure(project=".")
    found = mine("bisect", "--json", "--good", "2.5.1", "--bad", "2.3.1", *command, code=None).json
    assert (found["last_good"], found["first_bad"]) == ("2.4.1", "2.3.1")


def test_a_setup_py_that_computes_its_needs_is_asked(project, index):
    index.add(*real_setuptools(), torch_wheel("2.4.1"), torch_wheel("2.5.1"), wheel("other", "1.0"))
    script = """
        from setuptools import setup
        setup(name="mine", version="1", packages=[], extras_require={"test": ["other"]},
              install_requires=open("requirements.txt").read())
    """
    write_files(project.folder, {"setup.py": script, "requirements.txt": "torch<2.5"})
    project.configure(project=".[test]")
    assert project.locked() == {"other": "1.0", "torch": "2.4.1"}
    project.write("requirements.txt", "torch")
    project("lock", "--check", code=1)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (".[tset]", 'Did you mean "test"?'),
        ("lib", "has no pyproject.toml"),
        ("gone", "no folder"),
        (".[", "no folder with extras"),
    ],
)
def test_a_wrong_value_is_named(mine, value, said):
    mine.configure(project=value)
    assert said in mine("lock", code=2).stderr


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ("install_requires=['helper']", "[options.extras_require]\ntest = other"),
        ("extras_require={'test': ['other']}", "[options]\ninstall_requires = helper"),
    ],
)
def test_needs_may_be_split_between_setup_py_and_setup_cfg(project, index, script, settings):
    index.add(*real_setuptools(), torch_wheel("2.5.1"), wheel("helper", "1"), wheel("other", "1"))
    setup = f"from setuptools import setup\nsetup(name='mine', packages=[], {script})"
    write_files(project.folder, {"setup.py": setup, "setup.cfg": settings})
    project.configure(project=".[test]")
    assert project.locked().keys() == {"helper", "other", "torch"}


@pytest.mark.parametrize(
    ("name", "text", "counts"),
    [
        ("lists/deps.txt", "b", True),
        ("pyproject.toml", "[tool.setuptools.dynamic]\nx = 1", True),
        ("pyproject.toml", "[tool.ruff]\nx = 1", False),
        ("VERSION.txt", "2", False),
    ],
)
def test_what_a_build_computes_its_needs_from_counts(tmp_path, name, text, counts):
    setup = "import setuptools\nsetuptools.setup(version=read('VERSION.txt'), "
    setup += "install_requires=read('lists', 'deps.txt'))"
    write_files(tmp_path, {"setup.py": setup, "lists/deps.txt": "a", "VERSION.txt": "1"})
    before = declared_state(tmp_path, ())
    write_files(tmp_path, {name: text})
    assert (declared_state(tmp_path, ()) != before) == counts


def test_a_need_that_only_the_built_wheel_shows_is_warned_of(mine):
    mine.configure(project=".")
    assert "its lock has" not in mine("run").stderr
    facts = mine.folder / "facts.json"
    facts.write_text(facts.read_text().replace('"helper"', '"helper>1"'))
    assert "mine needs helper>1, and its lock has 1.0" in mine("run").stderr


def test_a_version_that_only_its_build_knows_can_meet_an_upper_bound(mine, index):
    index.add(wheel("plugin", "1", requires=["mine>=1,<2"]))
    settings = mine.folder / "pyproject.toml"
    settings.write_text(settings.read_text().replace('version = "1.0"', 'dynamic = ["version"]'))
    mine.configure(project=".", requirements=["plugin"])
    assert "plugin" in mine.locked()
