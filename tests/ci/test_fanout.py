from collections import Counter

import pytest

from torchproof._ci.schedule import CELLS_A_JOB, HOSTED, fan_out, read_runners
from torchproof._errors import InputError
from torchproof._model.cell import Cell

GPUS = '[{"os": "linux", "labels": ["self-hosted", "a100"]}]'


def cells(releases):
    return [
        Cell(f"3.{python}", f"2.{minor}.0", variant, where.os, where.arch, "pytorch")
        for minor in range(releases)
        for python in range(9, 14)
        for variant in ("cpu", "cu121")
        for where in HOSTED
    ]


@pytest.mark.parametrize("releases", [0, 1, 12])
def test_each_cell_runs_once_on_its_own_os_and_cuda_cells_on_the_gpus_too(releases):
    wanted = cells(releases)
    jobs = fan_out({"a.toml": wanted}, read_runners(GPUS))
    expected = [(cell.id, (HOSTED[cell.platform],)) for cell in wanted]
    expected += [(c.id, ("self-hosted", "a100")) for c in wanted if "cu121-linux-x86" in c.id]
    assert Counter((c, job.runner.labels) for job in jobs for c in job.cells) == Counter(expected)
    assert len({job.name for job in jobs}) == len(jobs)
    # The five Pythons of a build stay together.
    assert all(0 < len(job.cells) < CELLS_A_JOB + 5 for job in jobs)


def test_jobs_grow_so_that_the_workflow_stays_within_256():
    configs = {f"{n}.toml": cells(3) for n in range(30)}  # 300 jobs of the usual size
    jobs = fan_out(configs, read_runners(""))
    assert len(jobs) + 4 <= 256
    assert sum(len(job.cells) for job in jobs) == sum(map(len, configs.values()))


def test_too_many_configs_for_one_workflow_are_refused():
    with pytest.raises(InputError, match="need 260 jobs"):
        fan_out({f"{n}.toml": cells(1) for n in range(52)}, read_runners(""))


@pytest.mark.parametrize(
    "text", ["gpu", "{}", GPUS.replace("linux", "linx"), '[{"os": "linux", "labels": []}]']
)
def test_a_bad_variable_is_named(text):
    with pytest.raises(InputError, match="TORCHPROOF_GPU_RUNNERS"):
        read_runners(text)
