"""Merges a cell's results from many runs into one observation a host and lock."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timezone
from typing import NamedTuple

from msgspec.structs import replace

from torchproof._model.host import Host
from torchproof._model.result import (
    COMMAND,
    FAILURES,
    CellResult,
    Finding,
    Outcome,
    ProbeResult,
    Run,
    evidence_of,
    verdict_of,
)
from torchproof._model.table import Check, Observation, Standing
from torchproof._probing.standalone.built_in import BUILT_IN, EXCHANGE
from torchproof._records.runs import in_order
from torchproof._system.redact import hide_secrets
from torchproof._table.blame import as_it_counts
from torchproof._table.large_index import passes_of, standing_defect

MAX_LOG_CHARACTERS = 6000  # the whole log stays in the run


class Recorded(NamedTuple):
    """A cell's result with the run that holds it."""

    run: Run
    host: str  # its id, which is costly to compute for each cell
    result: CellResult

    @property
    def day(self) -> date:
        return self.run.started.astimezone(timezone.utc).date()


def by_cell(runs: Iterable[Run]) -> dict[str, list[Recorded]]:
    """Each cell's results, oldest first, whatever the order of the runs and their repeats."""
    fullest = {run.id: run for run in sorted(runs, key=lambda run: len(run.cells))}
    cells = defaultdict(list)
    for run in in_order(fullest.values()):
        host = run.host.id
        for result in run.cells:
            cells[result.id].append(Recorded(run, host, as_it_counts(result)))
    return dict(cells)


def cards_of(host: Host) -> tuple[str, ...]:
    """A CI runner's id changes with its image, so the same cards are the next best thing."""
    return tuple(sorted(gpu.name for gpu in host.gpus))


def is_verdict(probe: ProbeResult) -> bool:
    return probe.outcome not in ("skipped", "error")


def is_measured(probe: ProbeResult) -> bool:
    return is_verdict(probe) or bool(probe.defect)


def is_repeat(one: ProbeResult, other: ProbeResult) -> bool:
    """Whether both asked the same of the same code, so that only chance can part them."""
    if _is_unnamed(one):  # nothing tells what it ran on
        return one is other
    asked = ((probe.version, probe.project, peers_of(probe)) for probe in (one, other))
    return len(set(asked)) == 1


def peers_of(probe: ProbeResult) -> frozenset[str]:
    """The cells whose files `checkpoint-exchange` tried: it asks more as more cells save."""
    loaded = probe.details.get("loaded")
    return frozenset(loaded if isinstance(loaded, dict) else ())


def standing_of(seen: Recorded, digest: str | None) -> Standing:
    if seen.result.lock_digest is None:
        return "not-from-lock"
    if seen.result.lock_digest != digest:
        return "earlier-lock"
    return "emulated" if seen.run.host.emulator else "current"


def observe(
    results: Sequence[Recorded], digest: str | None, versions: Mapping[str, str]
) -> tuple[Observation, ...]:
    """What each host saw, under no earlier lock. `versions` are the built-in probes' today."""
    groups = defaultdict(list)
    for seen in _without_mended(results, digest):
        if (standing := standing_of(seen, digest)) != "earlier-lock":
            groups[standing, seen.host].append(seen)
    return tuple(_observation(key[0], groups[key], versions) for key in sorted(groups))


def _without_mended(results: Sequence[Recorded], digest: str | None) -> Iterator[Recorded]:
    """Drops a project's failures, on any host, once a later state of it has passed that check."""
    current = (seen for seen in results if standing_of(seen, digest) == "current")
    latest = {_question(p): p for seen in current for p in seen.result.probes if is_verdict(p)}

    # The first release kept no command's text, and let each command replace the one before.
    unnamed = [
        p for seen in results for p in seen.result.probes if is_verdict(p) and _is_unnamed(p)
    ]

    def is_mended(probe: ProbeResult) -> bool:
        if unnamed and _is_unnamed(probe) and probe.version != unnamed[-1].version:
            return True
        now = latest.get(_question(probe), probe)
        moved_on = now.outcome == "pass" and now.project not in ("", probe.project)
        return probe.outcome in FAILURES and moved_on

    return with_only(lambda probe: not is_mended(probe), results)


def _question(probe: ProbeResult) -> tuple[str, str]:
    # Two configs may share a cell, and give one name to different commands.
    return (probe.name, probe.version) if probe.is_named_command else probe.check


def with_only(
    counts: Callable[[ProbeResult], bool], results: Iterable[Recorded]
) -> Iterator[Recorded]:
    """The results as they would be had only these probes run."""
    for seen in results:
        kept = tuple(filter(counts, seen.result.probes))
        if len(kept) == len(seen.result.probes):
            yield seen
        elif kept:
            verdict = verdict_of(kept)
            findings = seen.result.findings if verdict == "fail" else ()
            result = replace(seen.result, probes=kept, verdict=verdict, findings=findings)
            yield seen._replace(result=result)


def _is_unnamed(probe: ProbeResult) -> bool:
    return probe.name == COMMAND and not probe.project


def _observation(
    standing: Standing, results: list[Recorded], versions: Mapping[str, str]
) -> Observation:
    attempts = defaultdict(list)
    for seen in results:
        for probe in seen.result.probes:
            attempts[_question(probe)].append(probe)
    merged = [_merge(probes, versions) for probes in attempts.values()]
    probes = [probe for probe, _ in merged]
    failures = [probe for probe in probes if probe.outcome in FAILURES]
    decided = [seen for seen in results if seen.result.verdict != "untested"]
    # Shards or reruns may each hold some of the probes, and be complete only together.
    passed = evidence_of(probes) != "locked" and (
        any(seen.result.verdict == "pass" for seen in results)
        or all(probe.outcome != "error" for probe in probes)
    )
    latest = (decided or results)[-1]
    # Another release may see a fault where today's rule sees none; its run is not made a pass.
    passed &= latest.result.verdict in ("pass", verdict_of(latest.result.probes))
    return Observation(
        standing,
        latest.host,
        latest.result.lock_digest,
        latest.day,
        "fail" if failures else "pass" if passed else "untested",
        evidence_of(probes),
        tuple(check for _, check in merged),
        _findings(results, latest, failures),
        latest.result.note,
        not_run=_not_run({probe.name for probe in probes}, versions),
    )


def _not_run(tried: set[str], versions: Mapping[str, str]) -> tuple[str, ...]:
    # The exchange is about other cells, and has a grid of its own.
    due = (name for name in versions if name != EXCHANGE and not BUILT_IN[name].on_request)
    return tuple(name for name in due if name not in tried)


def _merge(attempts: list[ProbeResult], versions: Mapping[str, str]) -> tuple[ProbeResult, Check]:
    """The attempt that stands, among those of the latest version of a probe.

    A failure does, since the lock may fail so again. But a project changes: there the latest does.
    A defect outranks a pass, which may be of a version that didn't look for it.
    """
    measured = [probe for probe in attempts if is_measured(probe)]
    alike = [p for p in measured if p.version == measured[-1].version and is_verdict(p)]
    defects = [defect] if (defect := standing_defect(attempts)) else []
    of_project = alike and (alike[-1].project or alike[-1].name == COMMAND)
    failures = [] if of_project else [probe for probe in alike if probe.outcome in FAILURES]
    shaky = [probe for probe in alike if probe.first_try]
    probe = (failures or defects or shaky or alike or attempts)[-1]
    repeats = [other for other in alike if is_repeat(other, probe)]
    counts = Counter[Outcome]()
    for other in (other for other in repeats if not other.reused):
        counts[other.outcome] += 1 + other.repeats
    # A copy adds nothing, unless the run that it was copied from is gone.
    counts.update({other.outcome for other in repeats} - set(counts))
    went_wrong = probe.outcome not in ("pass", "skipped") or probe.first_try
    return (
        probe,
        Check(
            probe.name,
            probe.outcome,
            hide_secrets(probe.reason) if went_wrong else probe.reason,  # an old run may hold one
            probe.gpus_used,
            dict(sorted(counts.items())) if len(counts) > 1 else {},
            hide_secrets(probe.log)[-MAX_LOG_CHARACTERS:] if went_wrong else "",
            probe.command,
            earlier_version=probe.version not in ("", versions.get(probe.name, probe.version)),
            defect=probe.defect,
            passes=passes_of(probe),
            first_try=probe.first_try,
            one_card=probe.details.get("transport") == "sockets",
        ),
    )


def _findings(
    results: list[Recorded], latest: Recorded, failures: list[ProbeResult]
) -> tuple[Finding, ...]:
    """Those of the latest result, and of each result whose failure still stands."""
    sources = [
        seen
        for seen in results
        if seen is latest or any(p is failure for p in seen.result.probes for failure in failures)
    ]
    found = {(f.id, f.summary): f for seen in sources for f in seen.result.findings}
    return tuple(replace(f, evidence=hide_secrets(f.evidence)) for f in found.values())
