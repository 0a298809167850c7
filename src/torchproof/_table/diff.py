"""Finds what changed between earlier runs and a new one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from torchproof._config.load import load_config
from torchproof._errors import InputError
from torchproof._model.cell import Cell
from torchproof._model.lock import Move, package_moves
from torchproof._model.result import (
    COMMAND,
    FAILURES,
    CellResult,
    Outcome,
    ProbeResult,
    Run,
    Verdict,
)
from torchproof._probing.standalone.built_in import BUILT_IN, PACKAGES
from torchproof._records.runs import read_run, read_runs, unread_files
from torchproof._system.files import shown
from torchproof._table.blame import as_it_counts
from torchproof._table.large_index import standing_defect
from torchproof._table.merge import Recorded, by_cell, cards_of, is_measured, is_repeat, is_verdict

# Worst first.
Kind = Literal["regression", "flaky", "fix", "untested", "new-release", "new", "changed"]

_VERBS = {"pass": "passes", "fail": "fails", "untested": "is untested"}


class ProbeChange(Struct, frozen=True):
    name: str
    old: Outcome | None
    new: Outcome
    reason: str
    command: str = ""
    defect: str = ""  # the known defect of the build that `new`, "skipped", stands for
    old_defect: str = ""


class Change(Struct, frozen=True):
    kind: Kind
    id: str
    summary: str
    old: Verdict | None
    new: Verdict
    probes: tuple[ProbeChange, ...] = ()
    packages: tuple[Move, ...] = ()


def diff_newest(config: Path | None) -> tuple[Run, list[Change], dict[str, str]]:
    """The newest run against each cell's latest earlier result, and the cells left unjudged."""
    *earlier, newest = runs = _recorded(config)
    unread = unread_files(load_config(config).reports, runs)
    return newest, compare(earlier, newest), unjudged(newest, unread)


def diff_named(old: str, new: str, config: Path | None) -> tuple[Run, list[Change]]:
    """Compares two runs, each named by its file, or by its id or the start of it."""
    before, after = _find(old, config), _find(new, config)
    return after, compare([before], after)


def _find(name: str, config: Path | None) -> Run:
    if Path(name).exists() or not name.replace("-", "").isalnum():
        return read_run(Path(name))
    runs = _recorded(config)
    found = [run for run in runs if run.id == name] or [r for r in runs if r.id.startswith(name)]
    if len(found) == 1:
        return found[0]
    latest = ", ".join(run.id for run in (found or runs)[-3:])
    raise InputError(
        f'"{name}" starts {len(found)} ids' if found else f'"{name}" is no file and no run\'s id',
        remedy=f"Give a run's file or its id, such as {latest}.",
    )


def _recorded(config: Path | None) -> list[Run]:
    reports = load_config(config).reports
    if runs := read_runs(reports):
        return runs
    raise InputError(
        "no run is recorded here", where=shown(reports / "runs"), remedy="Run `torchproof run`."
    )


def compare(old: Sequence[Run], new: Run) -> list[Change]:
    """The changes from `old` to `new`, worst first.

    `old` leaves out `new`. A cell that `new` lacks was not run, so is no change.
    """
    earlier = by_cell(old)
    series = defaultdict(list)
    for results in earlier.values():
        series[_series(results[-1].result.cell)].append(results[-1].result)
    releases = {Version(results[-1].result.cell.torch) for results in earlier.values()}
    changes = []
    for *_, now in by_cell([new]).values():
        if now.result.id in earlier and (before := _comparable(earlier[now.result.id], now)):
            change = _change(before, now)
        else:
            change = _new_cell(now.result, series[_series(now.result.cell)], releases)
        if change and (emulator := now.run.host.emulator):
            summary = f"{change.summary} (under {emulator.title()}; no evidence for the real OS)"
            change = replace(change, summary=summary)
        changes.append(change)
    return sorted(filter(None, changes), key=lambda c: (get_args(Kind).index(c.kind), c.id))


def regressions(old: Sequence[Run], new: Run) -> set[str]:
    """The cells that `new` shows to have regressed. A rerun that ran nothing repeats the answer."""
    found = {change.id for change in compare(old, new) if change.kind == "regression"}
    earlier = by_cell(old)
    for result in new.cells:
        copied = {p.check for p in result.probes if p.reused and p.outcome in FAILURES}
        for seen in reversed(earlier.get(result.id, []) if copied else []):
            made = any(p.check in copied and not p.reused for p in seen.result.probes)
            if made and seen.run.origin == new.origin:
                found |= {result.id} if seen.result.regressed else set()
                break
    return found


def unjudged(new: Run, unread: Sequence[Path]) -> dict[str, str]:
    """Why nobody can tell whether these failing cells regressed: a run that can't be read."""
    failing = (result.id for result in map(as_it_counts, new.cells) if result.verdict == "fail")
    names = ", ".join(map(shown, unread))
    why = f"it fails, and its baseline may be in {names}: restore or delete what can't be read"
    return dict.fromkeys(failing, why) if unread else {}


def _series(cell: Cell) -> tuple[str, ...]:
    """What stays when `latest` moves: a new release may bring a new CUDA too."""
    return cell.python, str(cell.platform), cell.source, cell.name


def _comparable(results: list[Recorded], now: Recorded) -> list[Recorded]:
    """Results from the likest host. Wine and probe kits are only compared with their own kind."""

    def kind(seen: Recorded) -> tuple[str | None, bool]:
        return seen.run.host.emulator, seen.result.lock_digest is None

    results = [seen for seen in results if kind(seen) == kind(now)]
    decided = [seen for seen in results if seen.result.verdict != "untested"] or results
    alike = [seen for seen in decided if cards_of(seen.run.host) == cards_of(now.run.host)]
    return [seen for seen in alike if seen.host == now.host] or alike or decided


def _change(before: list[Recorded], now: Recorded) -> Change | None:
    last, result = before[-1].result, now.result
    known = {p.check: (p, seen) for seen in before for p in seen.result.probes if is_verdict(p)}
    outcomes = {name: probe.outcome for name, (probe, _) in known.items()}
    # A probe that is new to the cell matters only if it went wrong.
    moved = [
        probe
        for probe in result.probes
        if probe.outcome not in ("skipped", outcomes.get(probe.check, "pass"))
    ]
    unexplained = {
        p.label for p in moved if p.check in known and _same_trial(*known[p.check], p, now)
    }
    packages = _moves(last, result)
    kind, summary = _judge(last, result, moved, outcomes, unexplained)
    extremes = list(_defect_changes(before, result))
    if kind == "changed" and not (moved or packages or extremes) and _only_unasked(last, result):
        return None
    for probe in extremes:
        summary += (
            f"; {probe.name} {'finds a' if probe.defect else 'no longer finds its'} known defect"
        )
    # A runner that has lost its GPU still passes, and proves less.
    ran = {probe.name for probe in last.probes if is_measured(probe)}
    skipped = (p for p in result.probes if p.outcome == "skipped" and not p.defect)
    if dropped := [probe for probe in skipped if probe.name in ran]:
        summary += f"; now skips {', '.join(probe.name for probe in dropped)}"
        moved += dropped
    if kind == "changed" and not (moved or packages or extremes or last.verdict != result.verdict):
        return None
    if kind == last.verdict == "untested":
        return None
    if before[-1].host != now.host:
        summary += "; the earlier result is from another host"
    earlier = {p.check: p for seen in before for p in seen.result.probes if is_measured(p)}
    probes = tuple(_probe_change(earlier.get(p.check), p) for p in [*moved, *extremes])
    return Change(kind, result.id, summary, last.verdict, result.verdict, probes, packages)


def _defect_changes(before: list[Recorded], result: CellResult) -> Iterator[ProbeResult]:
    """The probes that find a known defect for the first time, or withdraw one."""
    for probe in result.probes:
        earlier = [p for seen in before for p in seen.result.probes if p.check == probe.check]
        if bool(standing_defect(earlier)) != bool(standing_defect([*earlier, probe])):
            yield probe


def _probe_change(old: ProbeResult | None, new: ProbeResult) -> ProbeChange:
    defects = (probe.defect if probe else "" for probe in (new, old))
    outcome = old.outcome if old else None
    return ProbeChange(new.name, outcome, new.outcome, new.reason, new.command, *defects)


def _only_unasked(last: CellResult, result: CellResult) -> bool:
    """Whether the verdict turned only because the command that failed was not run this time."""
    asked = {probe.check for probe in result.probes if is_verdict(probe)}
    failed = [probe for probe in last.probes if probe.outcome in FAILURES]
    commands = [probe for probe in failed if probe.name == COMMAND or probe.is_named_command]
    unasked = commands == failed and not any(probe.check in asked for probe in failed)
    return result.verdict == "pass" and bool(failed) and unasked


def _judge(
    last: CellResult,
    result: CellResult,
    moved: list[ProbeResult],
    outcomes: dict[tuple[str, str], Outcome],
    unexplained: set[str],
) -> tuple[Kind, str]:
    failing = [probe for probe in moved if probe.outcome in FAILURES]
    # What a built-in probe finds at its first look at a lock may always have been so.
    # `packages` asks what no other probe did, so no earlier lock was shown to be better.
    unjudged = [p for p in failing if last.lock_digest == result.lock_digest or p.name == PACKAGES]
    first = [p.label for p in unjudged if p.name in BUILT_IN and p.check not in outcomes]
    broke = [
        probe.label
        for probe in failing
        if probe.label not in first and outcomes.get(probe.check, last.verdict) == "pass"
    ]
    mended = [probe.label for probe in moved if probe.outcome == "pass"]
    if broke:
        flaky = ", with the same lock, probe and host" if unexplained >= set(broke) else ""
        return "regression", f"now fails {', '.join(broke)}{flaky}"
    if result.verdict == "untested":
        return "untested", f"could not be tested: {result.note or 'a probe could not be run'}"
    if mended and unexplained >= set(mended):
        return "flaky", f"now passes {', '.join(mended)}, with the same lock, probe and host"
    if mended:
        rest = "; other probes still fail" if result.verdict == "fail" else ""
        return "fix", f"now passes {', '.join(mended)}{rest}"
    if first and last.verdict == "pass":
        return "changed", f"fails {', '.join(first)}, which had no verdict before"
    still = "still" if last.verdict == result.verdict else "now"
    return "changed", f"{still} {_VERBS[result.verdict]}"


def _same_trial(old: ProbeResult, then: Recorded, new: ProbeResult, now: Recorded) -> bool:
    digest = now.result.lock_digest
    same_setting = (then.result.lock_digest, then.host) == (digest, now.host)
    if then.run.origin == now.run.origin and then.result.conditions != now.result.conditions:
        return False
    return digest is not None and same_setting and is_repeat(old, new)


def _new_cell(result: CellResult, series: list[CellResult], releases: set[Version]) -> Change:
    torch = Version(result.cell.torch)
    rivals = [release for release in releases if release.release[:2] == torch.release[:2]]
    released = bool(releases) and torch > max(rivals or releases)
    summary = f"torch {torch} is a new release, and" if released else "new cell, which"
    summary += f" {_VERBS[result.verdict]}"
    older = [earlier for earlier in series if Version(earlier.cell.torch) < torch]
    previous = max(older, key=lambda earlier: earlier.cell.sort_key, default=None)
    telling = [probe for probe in result.probes if probe.outcome in FAILURES or probe.defect]
    return Change(
        "new-release" if released else "new",
        result.id,
        summary,
        None,
        result.verdict,
        tuple(_probe_change(None, probe) for probe in telling),
        _moves(previous, result) if previous and released else (),
    )


def _moves(old: CellResult, new: CellResult) -> tuple[Move, ...]:
    known = old.packages and new.packages  # unknown is not "everything moved"
    return package_moves(old.packages, new.packages) if known else ()
