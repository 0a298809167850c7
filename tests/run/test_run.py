import os
import sys

import pytest

from support.cli import PYTHON
from support.matrix import cell_id
from support.wheels import torch_wheel, wheel

FAILS_ON_NEW = "import torch\nassert torch.__version__ < '2.6', 'too new'\n"


@pytest.fixture
def two_cells(project, index):
    index.add(torch_wheel("2.5.1"), torch_wheel("2.6.0"))
    project.configure(torch=[">=2.5"])
    return project


def verdicts(run):
    return [cell["verdict"] for cell in run["cells"]]


def test_a_run_is_stored_as_it_is_printed(two_cells):
    run = two_cells("run", "--json").json
    assert two_cells.runs == [run]
    assert [(c["id"], c["verdict"], c["evidence"]) for c in run["cells"]] == [
        (cell_id(torch), "pass", "cpu") for torch in ("2.5.1", "2.6.0")
    ]
    assert run["cells"][0]["lock_digest"] in two_cells.locks[cell_id("2.5.1")]
    assert "2.6.0" in (two_cells.folder / "reports" / "README.md").read_text(encoding="utf-8")


def test_one_failing_cell_stops_no_other_and_no_path_is_stored(two_cells):
    two_cells.write("check.py", FAILS_ON_NEW.replace("<", ">="))
    assert "AssertionError" in two_cells("run", code=1).stdout
    assert verdicts(two_cells.runs[0]) == ["fail", "pass"]
    for private in (str(two_cells.folder), os.environ["TORCHPROOF_CACHE"]):
        assert private not in two_cells.everything_written


def test_fail_on_decides_which_failures_count(two_cells):
    two_cells.configure('fail-on = "regression"', torch=[">=2.5"])
    two_cells.write("check.py", FAILS_ON_NEW)
    two_cells("run")  # it never passed
    two_cells.write("check.py", "raise SystemExit(1)")
    two_cells("run", code=1)
    two_cells.configure('fail-on = "never"', torch=[">=2.5"])
    assert verdicts(two_cells("run", "--json").json) == ["fail", "fail"]


def test_too_weak_evidence_exits_3(two_cells):
    two_cells.configure('require = "gpu"')
    assert 'requires "gpu"' in two_cells("run", code=3).stdout


def test_a_cell_whose_probes_were_all_skipped_is_untested(two_cells, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    two_cells.configure(probes=["cublas-gemm"])
    assert verdicts(two_cells("run", "--json", code=3).json) == ["untested"]


def test_a_command_runs_in_each_cell_and_cannot_spoil_it(two_cells):
    vandal = "import torch; open(torch.__file__, 'a').write('raise SystemExit(9)')"
    run = two_cells("run", "--json", "--", "python", "-c", vandal).json
    assert [probe["name"] for probe in run["cells"][0]["probes"]] == ["check.py", "command"]
    assert verdicts(two_cells("run", "--json").json) == ["pass", "pass"]


def test_only_and_shard_choose_cells(two_cells):
    for flags in (("--only", "*2.6*"), ("--shard", "2/2")):
        assert [c["id"] for c in two_cells("run", "--json", *flags).json["cells"]] == [
            cell_id("2.6.0")
        ]
    assert two_cells("run", "--json", "--shard", "3/3").json["cells"] == []
    assert '"*2.6*"' in two_cells("run", "--only", "2.6", code=2).stderr


def test_a_stale_lock_is_relocked_or_with_locked_refused(two_cells, index):
    index.add(wheel("lib", "1"))
    two_cells("run", "--locked", code=1)
    two_cells.configure()
    two_cells("lock")
    two_cells.configure(requirements=["lib"])
    two_cells.write("check.py", "import lib")
    before = two_cells.locks
    assert "inputs have changed" in two_cells("run", "--locked", code=1).stderr
    assert (two_cells.locks, two_cells.runs) == (before, [])
    assert "again: its inputs have changed" in two_cells("run").stderr


def test_cells_for_another_os_are_locked_and_never_passed(two_cells):
    other = "linux" if sys.platform == "win32" else "windows"
    two_cells.configure(os=[other])
    assert verdicts(two_cells("run", "--json", code=3).json) == ["untested"]
    two_cells.configure(below=f'[[cell]]\nos = "{other}"')
    assert sorted(verdicts(two_cells("run", "--json").json)) == ["pass", "untested"]


def test_a_misspelt_probe_is_refused_before_any_download(two_cells, index):
    two_cells.configure(probes=["dataloder"])
    assert '"dataloader"' in two_cells("run", code=2).stderr
    assert index.requests == []


def test_a_builtin_result_is_reused_until_its_lock_host_or_cache_changes(
    two_cells, index, monkeypatch, tmp_path
):
    def reused(*flags):
        (cell,) = two_cells("run", "--json", *flags, code=None).json["cells"]
        return [probe.get("reused", False) for probe in cell["probes"]]

    two_cells.configure(probes=["import"], python=[PYTHON])
    assert reused() == [False]
    index.requests.clear()
    assert "unchanged" in two_cells("run", code=None).stderr
    assert (index.requests, len(two_cells.runs)) == ([], 1)
    assert reused("--force") == [False]
    two_cells.configure(probes=["import", "check.py"])
    assert reused() == [True, False]
    monkeypatch.setenv("NCCL_DEBUG", "WARN")
    assert reused() == [False, False]
    index.add(wheel("lib", "1"))
    two_cells.configure(probes=["import"], requirements=["lib"])
    assert reused() == [False]
    monkeypatch.setenv("TORCHPROOF_CACHE", str(tmp_path / "another cache"))
    assert reused() == [False]
