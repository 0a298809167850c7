"""Text with its layout taken out.

Pasted logs are wrapped in mid-word, or have lost their line breaks. In lower case, with no white
space, frames or Markdown marks, every such copy of a message reads the same.
"""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from string import ascii_lowercase, ascii_uppercase

# "?" stands for every character outside ASCII.
_DROPPED = bytes(range(33)) + b"\x7f?`*>|"
_FOLDED = bytes.maketrans(f'{ascii_uppercase}"\\'.encode(), f"{ascii_lowercase}'/".encode())
_DIGITS_TO_SPACES = bytes.maketrans(b"0123456789", b" " * 10)
_STRIDE = 128

_LONGEST_QUOTE = 400
_MESSAGE_START = re.compile(r"[A-Za-z_.]{0,60}(?:Error|Warning|Exception): |NCCL WARN|ERROR: ")
_MESSAGE_END = re.compile(r"Traceback \(most|During handling|File \"| \(Triggered internally")


def squeeze(text: str) -> str:
    return text.encode("ascii", "replace").translate(_FOLDED, _DROPPED).decode()


def words_between_digits(squeezed: str) -> list[str]:
    return squeezed.encode().translate(_DIGITS_TO_SPACES).decode().split()


class Squeezed:
    """A squeezed text to search. Positions count in `text`; the methods lead to `original`."""

    def __init__(self, original: str) -> None:
        self.original = original
        self.text = squeeze(original)

    @cached_property
    def vocabulary(self) -> str:
        """Every digit-free stretch, once. Logs repeat themselves, so this is quick to search."""
        return " ".join(set(words_between_digits(self.text)))

    def as_written(self, start: int, end: int) -> str:
        """A name or path, mended where a line break fell inside it."""
        written = self.original[self._place(start) : self._place(end - 1) + 1]
        return re.sub(r"\s*\n\s*|[`*]", "", written)

    def ends_word(self, end: int) -> bool:
        after = self._place(end - 1) + 1
        return not re.match(r"[a-z_-]", self.original[after : after + 1])

    def quote(self, start: int, end: int) -> str:
        """The lines that hold this span; of a very long one, only the message."""
        text, first, last = self.original, self._place(start), self._place(end - 1) + 1
        left = text.rfind("\n", 0, first) + 1
        right = text.find("\n", last)
        right = len(text) if right < 0 else right
        if right - left > _LONGEST_QUOTE:
            left = max(left, first - _LONGEST_QUOTE * 2 // 3)
            starts = [found.start() for found in _MESSAGE_START.finditer(text, left, last)]
            left = starts[-1] if starts and starts[-1] <= first else max(left, first - 100)
            stop = _MESSAGE_END.search(text, last, min(right, last + _LONGEST_QUOTE))
            right = min(stop.start() if stop else right, max(left + _LONGEST_QUOTE, last))
        return " ".join(text[left:right].split())[: _LONGEST_QUOTE * 2]

    @cached_property
    def _kept_before(self) -> list[int]:
        starts = range(0, len(self.original), _STRIDE)
        return [0, *accumulate(len(squeeze(self.original[at : at + _STRIDE])) for at in starts)]

    def _place(self, position: int) -> int:
        stride = bisect_right(self._kept_before, position) - 1
        stretch = self.original[stride * _STRIDE : (stride + 1) * _STRIDE]
        kept = [
            at for at, byte in enumerate(stretch.encode("ascii", "replace")) if byte not in _DROPPED
        ]
        return stride * _STRIDE + kept[position - self._kept_before[stride]]
