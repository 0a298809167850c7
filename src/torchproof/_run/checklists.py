"""Draws up what the `packages` probe checks in a cell: what was asked for, and what is imported."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from torchproof._probing.checklist import Use, Weight
from torchproof._project.imports import Import


def uses_of(imports: Sequence[Import]) -> tuple[Use, ...]:
    """Each module and name once, where it weighs the most."""
    counted = [each for each in imports if not each.optional and _is_in_use(each)]
    programs, users = set[str](), defaultdict[str, set[str]](set)
    for each in counted:
        if each.reach == "program":
            programs.add(each.file)
            users[each.module.partition(".")[0]] |= set() if each.lazy else {each.file}

    def weighed(each: Import) -> Iterator[Use]:
        # One program among several may be for a service that the project never meant to declare.
        is_apart = not each.project and users[each.module.partition(".")[0]] != programs
        later: Weight = "stray" if each.reach == "none" else "used"
        first = later
        if each.reach in ("program", "imported") and not each.lazy:
            first = "if-installed" if each.reach == "program" and is_apart else "needed"
        yield Use(each.module, "", first, f"{each.file}:{each.line}")
        for name, line in each.names.items():
            weight = first if name in each.at_once else later
            yield Use(each.module, name, weight, f"{each.file}:{line}")

    best: dict[tuple[str, str], Use] = {}
    uses = (use for each in counted for use in weighed(each))
    for use in sorted(uses, key=lambda use: get_args(Weight).index(use.weight)):
        best.setdefault((use.module, use.name), use)
    return tuple(best[key] for key in sorted(best))


def _is_in_use(each: Import) -> bool:
    return each.role != "aside" or each.reach != "none"
