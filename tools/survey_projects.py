"""Locks every dependency file in a folder of projects, and prints the figures for docs/projects.md.

python tools/survey_projects.py ../shared/projects OUTPUT
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torchproof._records.locks import read_lock
from torchproof._system.process import each

SYSTEMS = ("linux", "windows")
RESULTS = ("full", "partial", "none")


@dataclass
class Outcome:
    result: str
    cell: str = ""
    causes: tuple[str, ...] = ()


def kind_of(file: Path) -> str:
    if file.suffix == ".toml":
        return "pyproject.toml"
    if file.suffix in (".yml", ".yaml"):
        return "environment.yml"
    exported = re.search(rb"conda create --name| @ file://", file.read_bytes())
    return "`conda list`, `pip freeze`" if exported else "requirements file"


def lock(file: Path, system: str, output: Path) -> Outcome:
    folder = output / f"{file.parent.name}-{file.name}-{system}"
    flags = ["--from", str(file), "--os", system, "--source", "pypi", "--output", str(folder)]
    command = [sys.executable, "-m", "torchproof", "lock", "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 3 or "Traceback" in done.stderr:
        sys.exit(f"{file} on {system}: no verdict\n{done.stderr}")
    reply = json.loads(done.stdout)
    if not reply.get("cells"):
        reason = reply.get("error") or reply["notes"][-1]
        return Outcome("none", causes=(reason.splitlines()[1],))
    locked, _ = read_lock(Path(reply["cells"][0]["lock"]))
    cell = f"{locked.cell.python}, {locked.cell.torch}, {locked.cell.variant}"
    causes = tuple(map(short_cause, locked.omitted))
    return Outcome("partial" if causes else "full", cell, causes)


def short_cause(omitted: str) -> str:
    _, text, reason = omitted.split(": ", 2)
    subject = text.rpartition("#egg=")[2].rstrip("/").rpartition("/")[2]
    return f"`{subject}`: {reason.partition(';')[0]}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |")


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_counts(outcomes: dict[tuple[Path, str], Outcome]) -> None:
    print_head("kind", *(f"{system}: {result}" for system in SYSTEMS for result in RESULTS))
    for kind in [*sorted({kind_of(file) for file, _ in outcomes}), "all"]:
        counts = Counter(
            (system, outcome.result)
            for (file, system), outcome in outcomes.items()
            if kind in ("all", kind_of(file))
        )
        print_row(kind, *(counts[system, result] for system in SYSTEMS for result in RESULTS))


def print_files(outcomes: dict[tuple[Path, str], Outcome]) -> None:
    print_head("file", *(f"{system} (Python, torch, variant)" for system in SYSTEMS), "causes")
    for file in dict.fromkeys(file for file, _ in outcomes):
        found = {system: outcomes[file, system] for system in SYSTEMS}
        causes = []
        for cause in dict.fromkeys(c for outcome in found.values() for c in outcome.causes):
            systems = [system for system in SYSTEMS if cause in found[system].causes]
            causes.append(cause if len(systems) > 1 else f"({systems[0]}) {cause}")
        results = (f"{o.result} ({o.cell})" if o.cell else o.result for o in found.values())
        name = f"{file.parent.name.replace('__', '/')} `{file.name}`"
        print_row(name, *results, "<br>".join(causes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, help="holds one folder a project")
    parser.add_argument("output", type=Path, help="where the locks go; finished ones are reused")
    args = parser.parse_args()
    files = sorted(args.projects.glob("*/*"), key=lambda file: str(file).lower())
    jobs = [(file, system) for file in files for system in SYSTEMS]
    outcomes = dict(zip(jobs, each(lambda job: lock(*job, args.output), jobs, 3), strict=True))
    print_counts(outcomes)
    print()
    print_files(outcomes)


if __name__ == "__main__":
    main()
