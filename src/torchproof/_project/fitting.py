"""Fits each wanted package to the releases that exist for the target."""

import re
import sys
from collections.abc import Callable
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._knowledge.companions import (
    companion_version,
    companions,
    is_stable,
    paired_packages,
    torch_versions_for,
)
from torchproof._knowledge.limits import limits_for
from torchproof._model.cell import Cell
from torchproof._model.variant import VARIANT
from torchproof._model.wheels import DistFile, Target
from torchproof._project.declared import goes_with
from torchproof._project.document import public
from torchproof._project.drafting import draft_for, note_together
from torchproof._project.entries import Draft, Project, Want
from torchproof._project.ranges import anchor, exact_version, from_conda, without_local_tags
from torchproof._project.releases import Indexes, Releases, by_nearness, shared_numbers
from torchproof._project.wishes import wishes_of
from torchproof._resolve.problem import LockJob

Lookup = Callable[[str], Releases]

_SAME_PROJECT_NUMBERS = {"": 0, "python": 1, "unknown": 2}


def fitted_draft(project: Project, job: LockJob, indexes: Indexes) -> Draft:
    """What the files ask for, as this cell can have it."""
    cell, target = job.cell, Target(job.cell.python, job.cell.platform)
    draft = draft_for(project, target, conda_cell=cell.source == "conda-forge")
    lookup = indexes.lookup(target)
    fit_to_cell(
        draft, cell, lookup, dated=job.as_of is not None, torch=wishes_of(project, target).torch
    )
    indexes.connect(draft, target)
    fit_to_index(draft, target, lookup)
    if job.limits:
        apply_limits(draft, cell)
    return draft


def fit_to_index(draft: Draft, target: Target, lookup: Lookup) -> None:
    wanted, draft.wants = draft.wants, []
    for want in wanted:
        settled = want.role != "require" or want.by_conda or want.name in paired_packages()
        if settled or want.url or want.firm:
            draft.wants.append(want)
        elif whole := _part_of(want, wanted, lookup(want.name)):
            draft.drop(
                want.line, f"it only serves conda's {whole}, and PyPI has no package like it"
            )
        elif fitted := _fit(draft, want, target, lookup(want.name)):
            draft.wants.append(fitted)
    guessed = [w for w in draft.wants if w.borrowed == "unknown" and "==" not in w.specifier]
    change = "taken to be the PyPI project of the same name"
    note_together(draft, [want.line for want in guessed], change)


def _part_of(want: Want, wanted: list[Want], releases: Releases) -> str:
    """The listed package that this conda name is a namespace, a split or a metapackage of."""
    pinned = anchor(want.specifier)
    if not (want.borrowed and pinned) or releases.matching(f"=={pinned.major}.{pinned.minor}.*"):
        return ""
    for other in wanted:
        holds_it = other.name.startswith(f"{want.name}-")
        is_split = want.name.startswith(f"{other.name}-") and other.specifier == want.specifier
        is_namespace = holds_it and pinned in (Version("1.0"), Version("1.1"))
        if is_namespace or (is_split and want.exported):
            return other.name
    return ""


def lacks_wheel(want: Want, releases: Releases) -> bool:
    """Whether this want would have to move, or to be compiled."""
    matching = releases.matching(without_local_tags(want.specifier))
    if any(map(releases.has_wheel, reversed(matching))):
        return False
    return any(releases.is_compiled(v) or not releases.has_source(v) for v in matching)


def overrides_pair(want: Want, torch: str) -> bool:
    """Whether a person's pin of a companion goes with no torch that their files allow."""
    if want.exported or want.by_conda or not want.specifier:
        return False
    allowed = SpecifierSet(torch).filter(companions().pairs[want.name])
    return not any(goes_with(want.name, want.specifier, Version(each)) for each in allowed)


def fit_to_cell(draft: Draft, cell: Cell, lookup: Lookup, *, dated: bool, torch: str = "") -> None:
    """Matches torch's companions to the cell's torch, and checks wheels named by address.

    `torch` is what the files allow of it.
    """
    wanted, draft.wants = draft.wants, []
    is_their_torch = SpecifierSet(torch).contains(cell.torch, prereleases=True)
    for want in wanted:
        is_paired = want.name in paired_packages()
        if is_paired and is_their_torch and not want.moved and overrides_pair(want, torch):
            paired, pinned = companion_version(want.name, cell.torch), exact_version(want.specifier)
            is_slip = paired and pinned and shared_numbers(pinned, Version(paired)) >= 2
            draft.wants.append(replace(want, fallback=paired or "") if is_slip else want)
        elif is_paired:
            _match_companion(draft, want, cell, lookup, dated=dated)
        elif want.url and (reason := _unsuitable(want, cell)):
            draft.omit(want, f"{reason}; find the wheel of {want.name} for this cell")
        else:
            draft.wants.append(want)


def apply_limits(draft: Draft, cell: Cell) -> None:
    """A person's pin overrides a limit of torch's. An exported one was never meant to."""
    for limit in limits_for(cell, {want.name for want in draft.wants}):
        for place, want in enumerate(draft.wants):
            if want.name != limit.package or want.by_conda:
                continue
            pinned = exact_version(want.specifier)
            if want.exported and pinned and not limit.admits(str(pinned)):
                draft.wants[place] = replace(want, specifier=limit.specifier)
                draft.notes.append(want.line.note(f"moved to {limit.specifier}: {limit.reason}"))


def _fit(draft: Draft, want: Want, target: Target, releases: Releases) -> Want | None:
    if want.built:
        want = _dated(draft, want, releases)
    if "+" in want.specifier and not releases.matching(want.specifier) and not draft.find_links:
        want = replace(want, specifier=without_local_tags(want.specifier))
        draft.notes.append(want.line.note("local tag dropped: the index has no such build"))
    matching = releases.matching(want.specifier)
    if draft.find_links or any(map(releases.has_wheel, reversed(matching))):
        return want
    if not releases.matching() and not matching:
        if want.name in sys.stdlib_module_names:
            draft.drop(want.line, "it is part of Python")
        else:
            draft.omit(want, releases.lack_of("package"))
        return None
    return _without_wheel(draft, want, target, releases)


def _without_wheel(draft: Draft, want: Want, target: Target, releases: Releases) -> Want | None:
    matching, everything = releases.matching(want.specifier), releases.matching()
    wanted = anchor(want.specifier) or max(everything or matching)
    near = by_nearness(wanted, everything or matching)
    if not matching and shared_numbers(wanted, near[0]) < _SAME_PROJECT_NUMBERS[want.borrowed]:
        draft.omit(want, "PyPI has no version like it, so that name may be another project")
        return None
    wheeled = next(filter(releases.has_wheel, near), None)
    compiled = any(map(releases.is_compiled, [*matching, *filter(None, [wheeled])]))
    buildable = any(map(releases.has_source, matching))
    if buildable and (not compiled or _was_always_built(want, target, releases, wheeled)):
        return want
    nearest = wheeled if compiled else next(filter(releases.installs, near), None)
    where = f"Python {target.python} on {target.platform}"
    if nearest is None:
        if buildable:
            reason = f"it has no wheel for {where}"
            draft.omit(want, reason, want.requirement)
            draft.uncompiled.append((want, reason))
        else:
            draft.omit(want, f"it has no build for {where}")
        return None
    is_pin = bool(re.search("==|~=|<", want.specifier))
    if not want.exported and (not is_pin or (wanted > max(near) and not want.borrowed)):
        return want  # the resolver tells this as the conflict that it is
    lack = (
        f"that has no wheel for {where}"
        if matching
        else releases.lack_of("release", want.specifier)
    )
    draft.notes.append(want.line.note(f"moved to {nearest}: {lack}"))
    return replace(want, specifier=f"=={nearest}", moved=True)


def _was_always_built(
    want: Want, target: Target, releases: Releases, wheeled: Version | None
) -> bool:
    """Whether everyone on this OS has compiled it, so that a compiler is to be expected."""
    if target.platform.os == "windows":
        return False
    shipped = any(map(releases.is_built_for_this_os, releases.matching(want.specifier)))
    return wheeled is None or not (shipped or want.exported or want.borrowed)


def _dated(draft: Draft, want: Want, releases: Releases) -> Want:
    version = releases.newest_on(want.built)
    change = f"read as {version}, the newest release when conda built it, on {want.built}"
    draft.notes.append(want.line.note(change if version else "it gives no version, so any will do"))
    return replace(want, specifier=f"=={version}" if version else "")


def _match_companion(draft: Draft, want: Want, cell: Cell, lookup: Lookup, *, dated: bool) -> None:
    specifier = (from_conda(want.specifier) or "") if want.by_conda else want.specifier
    paired, pinned = companion_version(want.name, cell.torch), exact_version(specifier)
    if paired is None:
        others = pinned and torch_versions_for(want.name, str(pinned))
        if others:
            draft.notes.append(want.line.note(f"version dropped: it is for torch {others[-1]}"))
        draft.wants.append(replace(want, specifier="") if others else want)
        return
    if pinned and pinned.base_version == paired:  # a post-release of it
        paired = str(pinned)
    if paired not in SpecifierSet(specifier):
        draft.notes.append(want.line.note(f"moved to {paired}, to match torch {cell.torch}"))
    elif dated and not pinned:  # the recorded release may be later than the date
        draft.wants.append(want)
        return
    # Several stable releases go with one torch, and another package may need one of the others.
    is_open = (
        is_stable(want.name, paired) and not want.by_conda and paired in SpecifierSet(specifier)
    )
    matched = want if is_open else replace(want, specifier=f"=={paired}")
    if cell.source == "pypi" and want.role == "require":
        releases = lookup(want.name)
        if not any(
            map(releases.has_wheel, releases.matching(f"=={Version(paired).base_version}.*"))
        ):
            lack = f"PyPI has no wheel of {paired}, the match for torch {cell.torch}"
            draft.omit(want, f"{lack}, for {cell.platform}; try --source pytorch")
            matched = replace(matched, role="constrain")  # or another package would bring a misfit
    draft.wants.append(matched)


def _unsuitable(want: Want, cell: Cell) -> str:
    address = unquote(want.url).partition("#")[0].partition("?")[0]
    wheel = DistFile(address.rpartition("/")[2], public(want.url))
    if not Target(cell.python, cell.platform).wheels([wheel]):
        return f"that wheel is not for Python {cell.python} on {cell.platform}"
    # "cu12" is a whole CUDA family, and a CPU wheel may well serve any torch.
    named = re.findall(rf"(?<![a-z])(?!cpu|cu\d\d\D|xpu[a-z_])({VARIANT})(?!\d)", address)
    if named and named[0] != cell.variant:
        return f"that wheel is for {named[0]}, and this torch is {cell.variant}"
    return ""
