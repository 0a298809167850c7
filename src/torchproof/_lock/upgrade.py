"""Checks the names given to `--upgrade-package`, and finds them in a lock."""

import difflib
from collections.abc import Iterable, Sequence

from packaging.utils import InvalidName, canonicalize_name

from torchproof._errors import InputError, suggest
from torchproof._knowledge.companions import TORCH_NAMES
from torchproof._knowledge.names import names, pypi_names
from torchproof._model.lock import Lock

_FLAG = "--upgrade-package"
_MOST_LISTED = 20


def named_in(lock: Lock | None, asked: Iterable[str]) -> tuple[str, ...]:
    """The lock's own names for these packages. conda's go by their PyPI names too."""
    if lock is None:
        return ()
    wanted = set(map(canonicalize_name, asked))
    found = {pin.name for pin in lock.pins} | {source.name for source in lock.sources}
    found &= wanted
    for pin in lock.conda_pins:
        if wanted & {canonicalize_name(pin.name), *pypi_names(pin.name)}:
            found.add(pin.name)
    return tuple(sorted(found))


def refuse_unmovable(asked: Iterable[str]) -> None:
    for name in asked:
        try:
            # Only conda's names start with an underscore.
            plain = canonicalize_name(name.lstrip("_"), validate=True)
        except InvalidName:
            remedy = (
                "Give one name to each flag. To choose a version, pin it in your requirements "
                "and run `torchproof lock`."
            )
            raise InputError(
                f'"{name}" is not a package name', where=_FLAG, remedy=remedy
            ) from None
        if plain in (*TORCH_NAMES, *names().torch, "python"):
            key = "python" if plain == "python" else "torch"
            remedy = f"Change `{key}` in your config or dependency file, and run `torchproof lock`."
            if key == "torch":
                remedy += " Where it is a range or `latest`, `torchproof lock --upgrade` moves it."
            cause = f"another {key} is another cell, with a lock of its own"
            raise InputError(cause, where=f"{_FLAG} {name}", remedy=remedy)


def refuse_unknown(asked: Iterable[str], locks: Sequence[Lock], *, all_current: bool) -> None:
    for name in asked:
        if any(named_in(lock, [name]) for lock in locks):
            continue
        known = {package for lock in locks for package in lock.packages}
        remedies = []
        if known:
            # With no close name, `suggest` lists them all, and a lock may hold hundreds.
            hint = suggest(canonicalize_name(name), known)
            is_close = difflib.get_close_matches(canonicalize_name(name), known)
            is_short = len(known) <= _MOST_LISTED
            remedies.append(
                hint if is_close or is_short else "To add it, put it in your requirements."
            )
        if not all_current:
            remedies.append("If it is not locked yet, first lock without this flag.")
        raise InputError(f'no lock holds "{name}"', where=_FLAG, remedy=" ".join(remedies))
