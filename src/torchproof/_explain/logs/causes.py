"""Finds the causes in a text in one pass: one finding for each kind, root causes first."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from msgspec.structs import replace

from torchproof._explain.logs.cleaning import clean_pieces, decode
from torchproof._explain.logs.facts import Described, Facts
from torchproof._explain.logs.joins import joined_findings, with_commands, with_listed_variants
from torchproof._explain.logs.rules import Relation, relations, rules
from torchproof._explain.logs.scanning import Scanner, Sighting
from torchproof._knowledge.faults import finding, kinds
from torchproof._model.result import Finding
from torchproof._system.redact import hide_secrets

_QUOTES_A_FINDING = 4


def explain_text(text: str) -> tuple[Finding, ...]:
    return _explain([text])[1]


def explain_stream(chunks: Iterable[bytes]) -> tuple[Described, tuple[Finding, ...]]:
    # Memory does not grow with the length of the text.
    return _explain(decode(chunks))


def _explain(texts: Iterable[str]) -> tuple[Described, tuple[Finding, ...]]:
    scanner, facts = Scanner(), Facts()
    for piece, following in pairwise(chain(clean_pieces(texts), [None])):
        facts.read(scanner.feed(piece or "", last=following is None))
    findings = causes(scanner.sightings(), joined_findings(facts, scanner.marks))
    return facts.described(), with_commands(with_listed_variants(findings, facts), facts)


def causes(sightings: Sequence[Sighting], joined: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings of a log. `joined` are those that follow from the environment alone."""
    by_kind: dict[str, list[Sighting]] = {}
    for sighting in sorted(sightings, key=lambda sighting: sighting.rule.minor):
        by_kind.setdefault(sighting.rule.kind, []).append(sighting)
    found = {kind: _from_sightings(seen) for kind, seen in by_kind.items()}
    for fact in joined:
        found[fact.id] = _confirmed(fact, found[fact.id]) if fact.id in found else fact
    # Only an error that was really printed can explain another one away.
    errors = [kind for kind, seen in by_kind.items() if not seen[0].rule.minor]
    kept = []
    for kind, cause in found.items():
        relation = relations().get(kind, Relation())
        if not set(relation.yields_to).intersection(errors):
            root = next((root for root in relation.follows if root in errors), "")
            kept.append(_following(replace(cause, evidence=hide_secrets(cause.evidence)), root))
    return tuple(sorted(kept, key=lambda cause: bool(cause.follows_from)))


def _from_sightings(seen: Sequence[Sighting]) -> Finding:
    best = min(seen, key=lambda sighting: (sighting.rule.minor, rules().index(sighting.rule)))
    rule = best.rule
    return finding(
        rule.kind,
        _distinct(sighting.quote for sighting in (best, *seen)),
        summary=rule.summary.format_map(best.values),
        remedy=rule.remedy.format_map(best.values),
        command=rule.command.format_map(best.values),
    )


def _confirmed(fact: Finding, printed: Finding) -> Finding:
    """Joins an error's finding with the environment's, which says it more exactly."""
    said = printed.summary != kinds()[printed.id].summary
    lines = f"{printed.evidence}\n{fact.evidence}".splitlines()
    return replace(
        printed,
        summary=f"{printed.summary} {fact.summary}" if said else fact.summary,
        evidence="\n".join(dict.fromkeys(lines)),
        command=fact.command or printed.command,
    )


def _following(cause: Finding, root: str) -> Finding:
    if not root:
        return cause
    remedy = f"Fix {root} first. If this remains: {cause.remedy}"
    return replace(cause, follows_from=root, remedy=remedy)


def _distinct(quotes: Iterable[str]) -> list[str]:
    """The quotes that differ in more than numbers, since each rank prints the same message."""
    shapes: dict[str, str] = {}
    for quote in quotes:
        shape = re.sub(r"\d+", "", quote)
        if not any(shape in earlier for earlier in shapes):
            shapes[shape] = quote
    return list(shapes.values())[:_QUOTES_A_FINDING]
