"""Retells a resolver's conflict: the resolver doesn't know what torchproof added or hid."""

import re
from collections.abc import Iterable, Mapping

from torchproof._knowledge.limits import Limit
from torchproof._resolve.finder import Shelf
from torchproof._resolve.problem import ConflictError
from torchproof._resolve.verify import name_of

_NONE_OF = "there (?:is no version|are no versions) of"


def retold(
    conflict: ConflictError, limits: Iterable[Limit], fixed: Mapping[str, object], shelf: Shelf
) -> ConflictError:
    """`fixed` has the versions of the packages that the resolver saw only as stand-ins."""
    lines = [re.sub(r" @ file://\S+", "", conflict.cause)]
    lines += [
        f"{limit.requirement} is torchproof's limit: {limit.reason}. "
        f"Your own pin of {limit.package} would override it."
        for limit in limits
        if limit.specifier and limit.package in conflict.packages
    ]
    # uv takes a login or maintenance page for a package with no files. The shelf raises on one.
    missing = map(name_of, re.findall(rf"{_NONE_OF} ([\w.-]*\w)", conflict.cause))
    lines += [
        f"{name} is taken only from your own index, which has it too. "
        "For a file of the other index, give its address."
        for name in dict.fromkeys(missing)
        if shelf.shadowed(name)
    ]
    cause = "\n".join(lines)
    for name, version in fixed.items():
        lacking = rf"{_NONE_OF} {name}[=<>!{{][^ ]*(?:, [<>][^ ]*)*"
        only = rf"only {name}[=<>][^ ]* is available"
        cause = re.sub(f"{lacking}|{only}", f"this cell has {name} {version}", cause)
    return ConflictError(cause, packages=conflict.packages, remedy=conflict.remedy)
