"""One shard of the scheduled workflow."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from torchproof._ci.history import Records
from torchproof._ci.schedule import LOCKS, RESULTS, read_schedule
from torchproof._config.load import load_config
from torchproof._errors import InputError, suggest
from torchproof._model.config import Config
from torchproof._run.run import RunOptions, RunOutcome, run_matrix


def run_job(name: str) -> tuple[RunOutcome, Config]:
    """Results go straight to the folder that is uploaded, so a shard that is killed keeps them."""
    jobs = {job.name: job for job in read_schedule().jobs}
    if name not in jobs:
        raise InputError(f'no job is called "{name}"', remedy=suggest(name, jobs))
    config = load_config(Path(jobs[name].config))
    Records([config], Path.cwd()).unpack(LOCKS)
    # Only the merge sees the history and the other runners' evidence, so only it can judge.
    config = replace(config, reports=(RESULTS / name).absolute(), fail_on="never", require="cpu")
    outcome = run_matrix(config, RunOptions(only=jobs[name].cells, force=True, locked=True))
    return dataclasses.replace(outcome, remarks=[]), config
