"""Finds what a user's check changed in its cell. If that was torch, the check proves nothing."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from torchproof._knowledge.companions import is_part_of_torch
from torchproof._model.host import SITE_PATTERNS
from torchproof._model.lock import package_moves
from torchproof._probing.standalone.attempt import Attempted
from torchproof._probing.standalone.judging import short_reason


def installed_versions(root: Path) -> dict[str, str]:
    # By the names of pip's and conda's records, which is quick and runs nothing.
    sites = [site for pattern in SITE_PATTERNS for site in root.glob(pattern)]
    records = [path.stem.rsplit("-", 2) for path in root.glob("conda-meta/*-*-*.json")]
    records += [path.stem.split("-") for site in sites for path in site.glob("*-*.*-info")]
    versions = defaultdict(set)
    for name, version, *_ in records:
        versions[str(canonicalize_name(name))].add(version)
    if not any((site / "torch" / "__init__.py").exists() for site in sites):
        versions.pop("torch", None)
    return {name: " and ".join(sorted(found)) for name, found in versions.items()}


def with_changes(seen: Attempted, before: Mapping[str, str], root: Path) -> Attempted:
    moves = package_moves(before, installed_versions(root))
    if own := [move for move in moves if is_part_of_torch(move.name) and move.old]:
        changed = ", ".join(map(str, own))
        reason = f"it changed torch or its libraries, so it didn't test this lock: {changed}"
        return seen._replace(outcome="error", reason=short_reason(reason))
    if not moves:
        return seen
    noted = "; ".join(filter(None, [seen.reason, f"it changed {', '.join(map(str, moves))}"]))
    return seen._replace(
        reason=short_reason(noted), details={**seen.details, "changed": msgspec.to_builtins(moves)}
    )
