"""The steps of the workflow that `init --ci github` writes."""

import argparse
import json
import os
from pathlib import Path

from torchproof._ci.merge import merge_shards
from torchproof._ci.schedule import GPU_VARIABLE
from torchproof._ci.shards import plan_schedule, run_job
from torchproof._cli.output import counted
from torchproof._cli.run_table import print_run
from torchproof._errors import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(metavar="STEP", required=True)
    plan = steps.add_parser("plan", help="restore the history, relock, and share out the cells")
    plan.add_argument("--config", type=Path, action="append", metavar="FILE", help="repeatable")
    plan.set_defaults(step=_plan)
    run = steps.add_parser("run", help="build and probe one job's cells")
    run.add_argument("job", metavar="JOB")
    run.set_defaults(step=_run)
    merge = steps.add_parser("merge", help="merge the jobs' runs, and write the summary and site")
    merge.set_defaults(step=_merge)


def execute(args: argparse.Namespace) -> ExitCode:
    return ExitCode(args.step(args))


def _plan(args: argparse.Namespace) -> ExitCode:
    jobs = plan_schedule(args.config or [None], os.environ.get(GPU_VARIABLE, "")).jobs
    for job in jobs:
        print(f"{job.name}: {counted(len(job.cells), 'cell')} of {job.config}")
    matrix = [{"name": job.name, "labels": job.runner.labels} for job in jobs]
    _tell_github("GITHUB_OUTPUT", f"jobs={json.dumps(matrix)}")
    return ExitCode.OK


def _run(args: argparse.Namespace) -> ExitCode:
    outcome, config = run_job(args.job)
    print_run(outcome, config)
    # A red shard is one that is worth running again.
    untested = any(result.verdict == "untested" for result in outcome.run.cells)
    return ExitCode.COULD_NOT_WORK if untested else ExitCode.OK


def _merge(_: argparse.Namespace) -> ExitCode:
    merged = merge_shards()
    print(merged.summary)
    _tell_github("GITHUB_STEP_SUMMARY", merged.summary)
    # The workflow fails on this later, once the history and the site are uploaded.
    _tell_github("GITHUB_OUTPUT", f"status={merged.status.value}\nsite={merged.site}")
    return ExitCode.OK


def _tell_github(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            print(text, file=file)
