"""Looks for the rules' phrases in a text of any length, and keeps a bounded record of them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

from msgspec import Struct

from torchproof._explain.logs.rules import Match, Rule, is_source_code, match_rule, rules_by_phrase
from torchproof._explain.logs.squeezed import Squeezed, squeeze, words_between_digits

# Pieces overlap by these many characters, so that no condition is cut off at a seam.
_KEPT_BEHIND = 8000
_HELD_BACK = 4000
# A message that differs from earlier ones only in its numbers is examined this often.
_SAME_SHAPE = 8
_SHAPE_CHARS = 120
_SHAPES_REMEMBERED = 50_000
_SIGHTINGS_A_RULE = 20
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Sighting(Struct, frozen=True):
    rule: Rule
    position: int  # rises through the text
    quote: str
    values: Mapping[str, str]


class Scanner:
    def __init__(self) -> None:
        self.marks: dict[str, str] = {}  # each with the words that set it
        self._rules = rules_by_phrase()
        self._keys = {phrase: max(words_between_digits(phrase), key=len) for phrase in self._rules}
        self._places: list[list[Sighting]] = []
        self._counts: Counter[tuple[Rule, ...]] = Counter()
        self._shapes: Counter[str] = Counter()
        self._behind = self._ahead = ""
        self._offset = 0

    def feed(self, piece: str, *, last: bool) -> Squeezed:
        fresh = self._ahead + piece
        cut = len(fresh) if last else max(len(fresh) - _HELD_BACK, 0)
        block = Squeezed(self._behind + fresh)
        start, end = len(squeeze(self._behind)), len(block.text) - len(squeeze(fresh[cut:]))
        for phrase, key in self._keys.items():
            if key in block.vocabulary:
                self._search(block, phrase, start, end)
        self._behind, self._ahead = (self._behind + fresh[:cut])[-_KEPT_BEHIND:], fresh[cut:]
        self._offset += len(block.text)
        return block

    def sightings(self) -> list[Sighting]:
        """At each place, the first rule whose demands on the whole text are met."""
        chosen = (next(filter(self._applies, place), None) for place in self._places)
        return sorted(filter(None, chosen), key=lambda sighting: sighting.position)

    def _applies(self, sighting: Sighting) -> bool:
        rule, marks = sighting.rule, self.marks.keys()
        return marks >= set(rule.needs) and marks.isdisjoint(rule.unless)

    def _search(self, block: Squeezed, phrase: str, start: int, end: int) -> None:
        rules = self._rules[phrase]
        if all(rule.mark in self.marks for rule in rules):
            return
        for at in _occurrences(block.text, phrase, start, end):
            if self._is_new(block.text, phrase, at) and not is_source_code(block.text, at):
                self._record(block, list(self._matches(rules, block, at, at + len(phrase))))

    def _is_new(self, text: str, phrase: str, at: int) -> bool:
        if len(self._shapes) > _SHAPES_REMEMBERED:
            self._shapes.clear()
        around = text[max(at - _SHAPE_CHARS, 0) : at + len(phrase) + _SHAPE_CHARS // 2]
        shape = phrase + around.translate(_NO_DIGITS)
        self._shapes[shape] += 1
        return self._shapes[shape] <= _SAME_SHAPE

    def _matches(self, rules: list[Rule], block: Squeezed, at: int, stop: int) -> Iterator[Match]:
        for rule in rules:
            if rule.mark in self.marks or not (match := match_rule(rule, block, at, stop)):
                continue
            if rule.mark:
                self.marks[rule.mark] = block.quote(match.start, match.end)
            else:
                yield match

    def _record(self, block: Squeezed, matches: list[Match]) -> None:
        rules = tuple(match.rule for match in matches)
        self._counts[rules] += 1
        if matches and self._counts[rules] <= _SIGHTINGS_A_RULE:
            self._places.append([self._sighting(block, match) for match in matches])

    def _sighting(self, block: Squeezed, match: Match) -> Sighting:
        values = {name: block.as_written(*span) for name, span in match.groups.items()}
        quote = block.quote(match.start, match.end)
        return Sighting(match.rule, self._offset + match.start, quote, values)


def _occurrences(text: str, phrase: str, start: int, end: int) -> list[int]:
    """Where the phrase starts, less the repeats of a line that is printed at every step."""
    gaps = text[start : end + len(phrase) - 1].split(phrase)
    if len(gaps) == 1:
        return []
    shapes = "\n".join(gaps).translate(_NO_DIGITS).split("\n")
    lengths = enumerate(accumulate(map(len, gaps[:-1])))
    first = dict(reversed(list(zip(pairwise(shapes), lengths, strict=True))))
    return sorted(start + length + count * len(phrase) for count, length in first.values())
