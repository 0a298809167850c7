"""Markdown in which other people's text stays text."""

import re
from collections.abc import Iterable, Sequence

_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    """One line, with no markup, HTML or control codes left active."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return _SPECIAL.sub(r"\\\g<0>", line).translate(_ENTITIES)


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int | None = None) -> str:
    """A table of escaped texts. The columns after the first `labels` are centred."""
    left = len(header) if labels is None else labels
    rule = ["---"] * left + [":-:"] * (len(header) - left)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
