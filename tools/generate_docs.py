"""Rewrites the docs' reference tables from the code and data that define them."""

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torchproof._ci.schedule import HOSTED
from torchproof._knowledge.faults import kinds
from torchproof._knowledge.limits import all_limits, all_limits_between
from torchproof._model.table import Entry
from torchproof._pick.shipped import shipped_table
from torchproof._probing.standalone.built_in import BUILT_IN, NEEDS, PACKAGES, BuiltIn
from torchproof._report import legend
from torchproof._system import process

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end generated -->)", re.DOTALL)


def generated(text: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], text)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(_escaped(str(cell)) for cell in cells)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def _escaped(text: str) -> str:
    parts = " ".join(text.split()).replace("|", r"\|").split("`")
    parts[::2] = [re.sub(r"<|\*|__", lambda found: f"\\{found[0]}", part) for part in parts[::2]]
    return "`".join(parts)


def _faults() -> str:
    rows = ((f"`{kind.id}`", kind.blame, kind.summary, kind.remedy) for kind in kinds().values())
    return _table(("id", "blame", "cause", "remedy"), rows)


def _probes() -> str:
    def needs(probe: BuiltIn) -> str:
        gpus = "a GPU" if probe.needs_gpu else ""
        chosen = "requirements" if probe is BUILT_IN[PACKAGES] else "on request" * probe.on_request
        return ", ".join(filter(None, (NEEDS.get(probe.needs), gpus, chosen)))

    rows = ((f"`{name}`", needs(p), p.checks, f"{p.timeout:g} s") for name, p in BUILT_IN.items())
    return _table(("probe", "needs", "checks", "time limit"), rows)


def _states() -> str:
    marks = [(f"`{state}`", mark) for state, mark in legend.STATES.items()]
    marks += [("", legend.NO_BUILD), ("", legend.UNKNOWN)]
    marks += [("", legend.EARLIER_LOCK), ("", legend.DEFECT)]
    rows = ((mark.symbol, mark.label, state, mark.meaning) for state, mark in marks)
    return _table(("Symbol", "Label", "`state` in JSON", "Meaning"), rows)


def _limits() -> str:
    rows = (
        (
            f"`{limit.requirement}`" + " is added" * limit.required,
            " or ".join(f"`{other}`" for other in limit.beside)
            or ", ".join([f"`torch{limit.torch}`", *limit.os, *limit.sources])
            + (f", with {limit.only_with}" if limit.only_with else ""),
            limit.reason,
            limit.source,
        )
        for limit in (*all_limits(), *all_limits_between())
    )
    return _table(("limit", "beside", "reason", "source"), rows)


def _coverage() -> str:
    def counts(entries: Sequence[Entry]) -> list[int]:
        ran = [{seen.evidence for seen in entry.current} - {"locked"} for entry in entries]
        return [
            sum(entry.lock_digest is not None for entry in entries),
            sum(bool(entry.build and entry.build.source == "inspected") for entry in entries),
            sum("cpu" in evidence for evidence in ran),
            sum(bool(evidence - {"cpu"}) for evidence in ran),
            sum(entry.state in ("failed", "flaky", "mixed") for entry in entries),
        ]

    cells = shipped_table().cells
    groups = sorted({(str(entry.cell.platform), entry.cell.source) for entry in cells})
    rows = [
        [*group, *counts([e for e in cells if (str(e.cell.platform), e.cell.source) == group])]
        for group in groups
    ]
    header = ("platform", "source", "locked", "inspected", "run on CPU", "run on GPU", "failed")
    return _table(header, [*rows, ["all", "", *counts(cells)]])


def _runners() -> str:
    rows = ((platform, f"`{label}`") for platform, label in HOSTED.items())
    return _table(("platform", "hosted runner"), rows)


def _pick_example() -> str:
    flags = '--gpu "RTX A6000" --gpu A10 --driver 515.43.04 --os linux'
    printed = process.run([sys.executable, "-m", "torchproof", "pick", *shlex.split(flags)]).stdout
    return f"```console\n$ torchproof pick {flags}\n{printed}```\n"


TABLES: dict[str, Callable[[], str]] = {
    "coverage": _coverage,
    "faults": _faults,
    "limits": _limits,
    "pick-example": _pick_example,
    "probes": _probes,
    "runners": _runners,
    "states": _states,
}

if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        before = page.read_text("utf-8")
        if (after := generated(before)) != before:
            page.write_text(after, "utf-8", newline="\n")
            print(f"Wrote docs/{page.name}")
