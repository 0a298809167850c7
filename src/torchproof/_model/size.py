"""Amounts of disk, as people write them."""

import re
from decimal import Decimal

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)
_PREFIXES = "kmgt"


def parse_size(text: str) -> int:
    """Bytes in "20GB" (powers of 1000), "1.5 GiB" (powers of 1024) or a bare number."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f'{text!r} is no size; write it as "20GB" or "500MB"')
    number, prefix, binary = match.groups("")
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def format_size(count: int) -> str:
    size, unit = float(count), "B"
    for larger in ("kB", "MB", "GB", "TB"):
        if round(size) < 1000:
            break
        size, unit = size / 1000, larger
    return f"{size:.1f} {unit}" if unit != "B" and size < 100 else f"{size:.0f} {unit}"
