"""One pass over a text: its signs, its environment, and the causes that they add up to."""

from collections.abc import Iterable
from itertools import chain, pairwise

from torchproof._explain.logs.causes import causes
from torchproof._explain.logs.cleaning import clean_pieces, decode
from torchproof._explain.logs.facts import Described, Facts
from torchproof._explain.logs.joins import joined_findings, with_commands
from torchproof._explain.logs.scanning import Scanner
from torchproof._model.result import Finding


def explain_text(text: str) -> tuple[Finding, ...]:
    return _explain([text])[1]


def explain_stream(chunks: Iterable[bytes]) -> tuple[Described, tuple[Finding, ...]]:
    """Memory does not grow with the length of the text."""
    return _explain(decode(chunks))


def _explain(texts: Iterable[str]) -> tuple[Described, tuple[Finding, ...]]:
    scanner, facts = Scanner(), Facts()
    for piece, following in pairwise(chain(clean_pieces(texts), [None])):
        facts.read(scanner.feed(piece or "", last=following is None))
    findings = causes(scanner.sightings(), joined_findings(facts, scanner.marks))
    return facts.described(), with_commands(findings, facts)
