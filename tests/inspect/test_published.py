"""The committed inspections against the committed runs."""

from support.cli import REPOSITORY
from torchproof._records.facts import read_facts
from torchproof._records.locks import read_all_locks
from torchproof._records.runs import read_runs


def test_inspected_facts_equal_what_each_built_cell_reported():
    facts = read_facts(REPOSITORY / "reports")
    inspected = {
        lock.digest: facts[pin.hashes[0]]
        for lock in read_all_locks(REPOSITORY / "envs")
        for pin in lock.pins
        if pin.name == "torch" and pin.hashes[0] in facts
    }
    pairs = [
        (probe.details, inspected[cell.lock_digest])
        for run in read_runs(REPOSITORY / "reports")
        for cell in run.cells
        for probe in cell.probes
        if (probe.name, probe.outcome) == ("import", "pass") and cell.lock_digest in inspected
    ]
    assert len({build.filename for _, build in pairs}) >= 31
    for reported, build in pairs:
        assert reported["cuda"] == build.cuda, build.filename
        if reported["archs"] is not None:  # torch before 1.6 can't tell
            assert tuple(reported["archs"]) == build.archs, build.filename
