"""Answers a conflict by loosening what nobody chose. A person's own pins stay, and it is told."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._knowledge.companions import paired_packages
from torchproof._model.lock import Lock
from torchproof._project.entries import Draft, Want
from torchproof._project.fitting import Lookup
from torchproof._project.ranges import anchor, exact_version, from_conda
from torchproof._resolve.demands import BY_ADDRESS, Demand
from torchproof._resolve.nearest import nearest_above
from torchproof._resolve.problem import ConflictError, Needs

Result = TypeVar("Result")

MAX_ATTEMPTS = 80


def settle(draft: Draft, base: Needs, attempt: Callable[[Needs], Result], lookup: Lookup) -> Result:
    """The first attempt that meets no conflict. `draft` ends as it was then."""
    attempts = 1
    while True:
        try:
            return attempt(needs_of(draft, base))
        except ConflictError as conflict:
            attempts += 1
            if attempts > MAX_ATTEMPTS or not _relax(draft, conflict, lookup):
                raise _with_places(conflict, draft) from None


def tighten(
    draft: Draft,
    base: Needs,
    attempt: Callable[[Needs], Lock],
    lookup: Lookup,
    lock: Lock,
    staying: Collection[str] = (),
) -> Lock:
    """Takes each loosened pin back from the newest release that fits to the nearest."""
    for place, want in enumerate(list(draft.wants)):
        pinned, locked = anchor(want.loosened), lock.packages.get(want.name)
        if not (pinned and locked) or want.by_conda or want.name in staying:
            continue

        def within(specifier: str, place: int = place, want: Want = want) -> Lock:
            draft.wants[place] = replace(want, specifier=specifier)
            return attempt(needs_of(draft, base))

        releases = lookup(want.name)
        is_usable = releases.has_wheel if releases.has_wheel(Version(locked)) else releases.installs
        lock = nearest_above(
            want.name, pinned, lock, filter(is_usable, releases.matching()), within
        )
        # The packages after it must not push it on again.
        draft.wants[place] = replace(want, specifier=f"=={lock.packages[want.name]}")
    return lock


def note_outcome(draft: Draft, versions: Mapping[str, str]) -> None:
    """What only the finished lock can tell."""
    for want, reason in draft.uncompiled:
        if want.name in versions:
            own = want.name, want.line.place
            draft.omitted = [note for note in draft.omitted if (note.package, note.place) != own]
            change = f"{versions[want.name]} is locked all the same, since another package needs it"
            draft.notes.append(want.line.note(f"{reason}; {change}"))
    for want in draft.wants:
        version = versions.get(want.name, "")
        if want.loosened and version and version not in SpecifierSet(want.loosened):
            change = f"loosened, and locked at {version}: {want.clash}"
            draft.notes.append(want.line.note(change))


def needs_of(draft: Draft, base: Needs) -> Needs:
    def of_role(role: str) -> tuple[str, ...]:
        return tuple(w.requirement for w in draft.wants if w.role == role and not w.by_conda)

    for_conda = (f"{want.name} {want.specifier}".strip() for want in draft.wants if want.by_conda)
    return replace(
        base,
        requirements=(*base.requirements, *of_role("require")),
        constraints=(*base.constraints, *of_role("constrain")),
        overrides=(*base.overrides, *of_role("override")),
        conda_requirements=(*base.conda_requirements, *for_conda),
        extra_indexes=(*base.extra_indexes, *draft.extra_indexes),
        find_links=(*base.find_links, *draft.find_links),
    )


def demands_of(draft: Draft) -> tuple[Demand, ...]:
    """The same as `needs_of`, with the line that each is from."""

    def demand(want: Want) -> Demand:
        role = {"require": "", "constrain": " (constraint)", "override": " (override)"}[want.role]
        is_as_written = want.specifier.lstrip("=") in want.line.text.replace(" ", "")
        fitted = "" if is_as_written else f", here taken as {want.name} {want.specifier}"
        told = f"{want.line.note('')}{fitted}"
        specifier = BY_ADDRESS if want.url else want.specifier
        return Demand(want.name, want.line.file + role, specifier, told, "user", want.by_conda)

    return tuple(map(demand, draft.wants))


def _named(draft: Draft, conflict: ConflictError) -> list[Want]:
    """The wants that a conflict names, in its order: from a package to what it depends on."""
    required = [want for want in draft.wants if want.role == "require"]
    return [w for name in conflict.packages for w in required if canonicalize_name(w.name) == name]


def _relax(draft: Draft, conflict: ConflictError, lookup: Lookup) -> bool:
    named = [want for want in _named(draft, conflict) if want.name not in paired_packages()]
    free = [want for want in named if want.exported or want.moved]
    if slip := next((want for want in _named(draft, conflict) if want.fallback), None):
        change = f"moved to {slip.fallback}, since this release doesn't resolve with that torch"
        draft.notes.append(slip.line.note(change))
        moved = replace(slip, specifier=f"=={slip.fallback}", fallback="")
        draft.wants[draft.wants.index(slip)] = moved
    elif named and (missing := _missing(draft, conflict, lookup)):
        _omit(draft, named[0], f"it needs {missing}, which has no build for this cell")
    elif _does_not_build(conflict, named, lookup):
        reason = "it has no wheel, and its source doesn't build here"
        _omit(draft, named[0], reason, install=named[0].requirement)
    elif pinned := [want for want in free if want.specifier]:
        _loosen(draft, pinned[-1], conflict)
    elif _is_unusable_alone(conflict, draft, lookup):
        _loosen(draft, named[0], conflict)
    elif unchosen := [want for want in free if want.exported]:
        _omit(draft, unchosen[0], f"no release of it fits: {conflict.steps[0]}")
    else:
        return False
    return True


def _does_not_build(conflict: ConflictError, named: list[Want], lookup: Lookup) -> bool:
    # Such as an extension whose setup.py imports torch.
    if not named or named[0].by_conda or conflict.packages != (named[0].name,):
        return False
    releases = lookup(named[0].name)
    allowed = releases.matching(named[0].specifier)
    return (
        bool(allowed) and releases.has_source(allowed[-1]) and not releases.has_wheel(allowed[-1])
    )


def _is_unusable_alone(conflict: ConflictError, draft: Draft, lookup: Lookup) -> bool:
    """A pin that exists and meets no other package, such as one with broken metadata."""
    own = [want for want in draft.wants if (want.name,) == conflict.packages]
    if len(own) != 1 or own[0].role != "require" or own[0].name in paired_packages():
        return False
    is_pin = own[0].specifier.startswith("==") and not own[0].by_conda
    return is_pin and bool(lookup(own[0].name).matching(own[0].specifier))


def _missing(draft: Draft, conflict: ConflictError, lookup: Lookup) -> str:
    """A dependency that nothing could supply, whatever else gave way."""
    asked = {want.name for want in draft.wants if want.role == "require"}
    barred = {w.name: w.specifier for w in draft.wants if w.name in paired_packages()}
    if any(want.by_conda for want in draft.wants):
        return ""
    for name in conflict.packages:
        if name not in (*asked, "torch", "python"):
            releases = lookup(name)
            allowed = releases.matching(barred.get(name, ""))
            if releases.matching() and not any(map(releases.installs, reversed(allowed))):
                return name
    return ""


def _loosen(draft: Draft, want: Want, conflict: ConflictError) -> None:
    """Widens a want: first to its own minor series, then to its major one, then to any release."""
    current = (from_conda(want.specifier) or "") if want.by_conda else want.specifier
    around = anchor(current)
    numbers = around.release[: 2 if exact_version(current) else 1] if around else ()
    series = f"=={'.'.join(map(str, numbers))}.*" if numbers else ""
    wider = "" if series == current or not current.startswith("==") else series
    others = [name for name in conflict.packages if name != canonicalize_name(want.name)]
    reason = f"it conflicts with {', '.join(others[:3])}" if others else conflict.cause
    draft.wants[draft.wants.index(want)] = replace(
        want,
        specifier=wider.removeprefix("==") if want.by_conda else wider,
        loosened=want.loosened or current,
        clash=want.clash or reason,
    )


def _omit(draft: Draft, want: Want, reason: str, install: str = "") -> None:
    draft.wants = [w for w in draft.wants if (w.name, w.role) != (want.name, "require")]
    draft.omit(want, reason, install)


def _with_places(conflict: ConflictError, draft: Draft) -> ConflictError:
    lines = [w.line.note("") for name in conflict.packages for w in draft.wants if w.name == name]
    return conflict.retold(*conflict.steps, *list(dict.fromkeys(lines))[:6])
