"""`lock --prove`, and what becomes of its repairs."""

import pytest

from support.breakage import moved_under_an_old_pin, release
from support.cli import PYTHON
from support.matrix import HERE, cell_id

OTHER = "windows" if HERE.startswith("linux") else "linux"


@pytest.fixture(autouse=True)
def _packages(index):
    moved_under_an_old_pin(index)


def proved(project, *flags, code=0):
    answer = project("lock", "--prove", "--json", *flags, code=code).json
    return answer["cells"][0] | {"notes": "\n".join(answer["notes"])}


def repairs(cell):
    return [repair["requirement"] for repair in cell["repairs"]]


def test_a_repair_is_stored_handed_on_kept_and_given_up(project):
    project.configure(requirements=["trainer==1.0"], os=[HERE, OTHER])
    cells = project("lock", "--prove", "--json").json["cells"]
    here, other = sorted(cells, key=lambda cell: cell["id"] != cell_id("2.5.1"))
    assert (here["proved"], other["proved"]) == (True, False)
    assert (
        here["packages"]
        == other["packages"]
        == {
            "metrics": "0.9",
            "torch": "2.5.1",
            "trainer": "1.0",
        }
    )
    told = "# repair: hold metrics<=0.9: with metrics 1.0, import trainer: ImportError: cannot"
    assert f"# proved: yes\n{told}" in project.locks[here["id"]]
    assert f"# proved: no\n{told}" in project.locks[other["id"]]
    project("lock", "--check")

    before = project.locks
    project("lock", "--upgrade")
    assert project.locks == before
    assert "repair is metrics<=0.9" in project("lock", "--upgrade-package", "metrics").stdout
    (project.folder / "envs" / f"{other['id']}.txt").unlink()
    project("lock")
    assert project.locks == before

    project.configure(requirements=["trainer==2.0"])
    answer = project("lock", "--json").json
    (cell,) = answer["cells"]
    assert (cell["packages"]["metrics"], cell["repairs"], cell["proved"]) == ("1.2", [], False)
    assert "the repair metrics<=0.9 no longer fits" in answer["notes"][0]


def test_a_missing_module_is_added_and_the_fault_behind_it_is_mended_too(project, index):
    code = "import pkg_resources\nfrom metrics import compare"
    release(index, "old", "1.0", "2020-06-01", code, ["metrics"])
    release(index, "setuptools", "81.0", "2026-01-01", pkg_resources="")
    release(index, "setuptools", "82.0", "2026-02-01")
    cell = proved(project, "--from", project.write("requirements.txt", "torch\nold==1.0"))
    assert repairs(cell) == ["metrics<=0.9", "setuptools<82"]
    assert [repair["added"] for repair in cell["repairs"]] == [False, True]
    assert (cell["proved"], cell["packages"]["setuptools"]) == (True, "81.0")


def test_the_projects_own_code_shows_what_moved_and_an_upgrade_tries_without(project):
    project.configure(requirements=["metrics>=0.6"])
    project.write("app.py", "import metrics\nopen('ran', 'w')\ndef f():\n  metrics.compare")
    cell = proved(project)
    assert repairs(cell) == ["metrics<=0.9"]
    assert "app.py:4 needs metrics.compare" in cell["repairs"][0]["reason"]
    assert not (project.folder / "ran").exists()
    project.write("app.py", "import metrics")
    cell = proved(project, "--upgrade")
    assert (cell["proved"], cell["repairs"], cell["packages"]["metrics"]) == (True, [], "1.2")


def test_dates_find_a_package_that_the_traceback_does_not_name(project, index):
    needs = ["deep", "bystander"]
    release(index, "top", "1.0", "2020-06-01", "import deep\nassert deep.level < 3", needs)
    for number in range(1, 5):
        for name in needs:
            release(index, name, f"1.{number}", f"{2019 + number}-01-01", f"level = {number}")
    project.configure(requirements=["top==1.0"])
    cell = proved(project)
    assert (repairs(cell), cell["packages"]["bystander"]) == (["deep<=1.2"], "1.4")


def test_no_release_is_tried_above_one_that_has_the_fault(project, index):
    for minor in range(6):
        release(index, "models", f"4.{minor}", f"2024-0{minor + 1}-01", "scorer = 1" * (minor < 5))
        release(index, "models", f"5.{minor}", f"2025-0{minor + 1}-01")
    project.configure(requirements=["models"])
    project.write("app.py", "from models import scorer")
    cell = proved(project)
    assert repairs(cell) == ["models<=4.4"]
    assert "after 3 builds" in cell["notes"]


NO_LIBRARY = "raise OSError('sndfile library not found')"


def test_a_release_that_stops_the_import_before_its_fault_is_no_repair(project, index):
    release(index, "sound", "0.9", "2020-01-01", NO_LIBRARY)
    release(index, "sound", "1.0", "2025-01-01")
    release(index, "audio", "1.0", "2020-06-01", "import sound\nassert False", ["sound"])
    project.configure(requirements=["audio==1.0"])
    cell = proved(project, code=1)
    assert (cell["proved"], cell["repairs"]) == (False, [])
    assert "tried sound==0.9: it can't be checked here: audio needs a system" in cell["notes"]


def test_a_repair_stands_where_the_import_goes_on_to_what_the_host_lacks(project, index):
    release(index, "sound", "1.0", "2020-01-01", NO_LIBRARY)
    code = "from metrics import compare\nimport sound"
    release(index, "audio", "1.0", "2020-06-01", code, ["metrics", "sound"])
    project.configure(requirements=["audio==1.0"])
    cell = proved(project)
    assert repairs(cell) == ["metrics<=0.9"]
    assert "not checked here: audio needs a system library" in cell["notes"]


def test_a_hold_that_is_too_old_for_another_package_is_raised(project, index):
    for minor in range(1, 7):
        code = f"level = {minor}" + "\nalias = 1" * (minor < 4)
        release(index, "arrays", f"1.{minor}", f"{2019 + minor}-01-01", code)
    release(index, "arrays", "2.0", "2026-01-01", "level = 7")
    code = "import arrays\nassert arrays.level >= 3, 'newer arrays needed'"
    release(index, "jit", "1.0", "2025-06-01", code)
    code = "import jit\nfrom arrays import alias"
    release(index, "audio", "1.0", "2020-06-01", code, ["arrays", "jit"])
    project.configure(requirements=["audio==1.0"])
    assert repairs(proved(project)) == ["arrays<=1.3"]


@pytest.mark.parametrize("exported", ["", "six==1\nidna==1\ncertifi==1\nurllib3==1\npytz==1"])
def test_a_pin_never_moves_and_the_failure_is_told(project, index, exported):
    for line in exported.split():
        release(index, line.partition("==")[0], "1", "2020-01-01")
    path = project.write(
        "requirements.txt", f"torch==2.5.1\ntrainer==1.0\nmetrics==1.2\n{exported}"
    )
    cell = proved(project, "--from", path, "--python", PYTHON, code=1)
    assert (cell["proved"], cell["repairs"], cell["packages"]["metrics"]) == (False, [], "1.2")
    assert "fails: import trainer: ImportError" in cell["notes"]
    assert "chose the version: metrics, trainer" in cell["notes"]


def test_where_nothing_works_it_says_what_was_tried_and_leaves_the_lock(project, index):
    release(index, "doomed", "1.0", "2020-06-01", "from metrics import never", ["metrics"])
    project.configure(requirements=["doomed==1.0"])
    project("lock")
    before = project.locks
    printed = project("lock", "--prove", code=1).stdout
    assert "tried metrics==0.9: import doomed: ImportError" in printed
    assert "NOT PROVED, after 3 builds of at most 40" in printed
    assert project.locks == before


def test_what_could_not_be_checked_is_no_verdict(project, index):
    release(index, "killed", "1.0", "2020-06-01", "raise MemoryError")
    project.configure(requirements=["killed"])
    assert proved(project, code=3)["proved"] is False
    project.configure(os=[OTHER])
    assert "none could be proved" in project("lock", "--prove", code=3).stderr


def test_sync_repairs_the_lock_and_its_environment(project):
    project.configure(requirements=["trainer==1.0"], probes=["packages"])
    first = project("sync", "--json").json
    assert repairs(first) == ["metrics<=0.9"]
    assert {p["name"]: p["outcome"] for p in first["probes"]}["packages"] == "pass"
    assert list((project.folder / ".venv").rglob("metrics-0.9.dist-info"))
    assert "# proved: yes" in project.locks[cell_id("2.5.1")]
    again = project("sync", "--json").json
    assert (again["changes"], [p["name"] for p in again["probes"]]) == ([], ["import"])


@pytest.mark.parametrize(
    "code",
    [
        "from metrics import compare",
        "import metrics\nDEVICE = 'cpu'\nif DEVICE == 'cpu': metrics.compare",
    ],
)
def test_neither_a_folder_of_tests_nor_a_constant_hides_a_use(project, code):
    project.configure(requirements=["metrics"])
    project.write("tests/metrics/test_a.py", "")
    project.write("app.py", code)
    assert repairs(proved(project)) == ["metrics<=0.9"]


def test_a_partial_lock_is_never_proved(project, tmp_path):
    file = project.write("requirements.txt", f"torch\ngone @ git+{tmp_path.as_uri()}/gone")
    assert proved(project, "--from", file, code=1)["proved"] is False
