"""What commands print on stdout."""

import json
from typing import Any

import msgspec

JSON_FORMAT = 1


def print_json(content: Any) -> None:
    """`content` is a dict or a model value. ASCII only, so that any console carries it."""
    fields = msgspec.to_builtins(content, enc_hook=str)
    print(json.dumps({"format": JSON_FORMAT, **fields}, indent=2))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
