"""Turns what the files say into what one target can use. Nothing is changed without a note."""

import re
from collections import defaultdict

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._knowledge.companions import paired_packages
from torchproof._knowledge.names import drop_rule, listed_projects, name_on_conda_forge, names
from torchproof._model.wheels import Target
from torchproof._project.document import public
from torchproof._project.entries import CondaSpec, Draft, Line, Project, Unlockable, Want
from torchproof._project.ranges import from_conda, without_local_tags
from torchproof._project.wishes import applies, applying

Conditional = CondaSpec | Want | Unlockable


def draft_for(project: Project, target: Target, *, conda_cell: bool = False) -> Draft:
    """Drafts all that a target needs but Python and torch, which the cell settles."""
    draft = Draft(notes=list(project.notes), os=target.platform.os)
    entries: list[Conditional] = [*project.conda, *project.wants, *project.unlockable]
    for entry in entries:
        if not applies(entry.marker, entry.line, target):
            where = f"Python {target.python} on {target.platform}"
            draft.drop(entry.line, f"its condition is false for {where}")
    for want in applying(project.wants, target):
        _add_from_pip(draft, want, target)
    specs = [spec for spec in applying(project.conda, target) if not _is_the_cell(spec.name)]
    for spec in specs:
        (_add_for_conda if conda_cell else _add_from_conda)(draft, spec, target)
    for entry in project.unlockable:
        if applies(entry.marker, entry.line, target):
            draft.omit(entry, entry.reason, public(entry.target))
    kept = {want.line for want in draft.wants}
    built = [s for s in project.conda if s.build and (s.line in kept or _is_the_cell(s.name))]
    note_together(draft, [spec.line for spec in built], "build string dropped: it fits one OS only")
    draft.wants.sort(key=lambda want: (want.name, want.role, want.requirement))
    return draft


def note_together(draft: Draft, lines: list[Line], change: str) -> None:
    """One note a file for a change that is the same on many lines."""
    by_file = defaultdict(list)
    for line in sorted(lines, key=lambda line: line.number):
        by_file[line.file].append(line)
    for first, *others in by_file.values():
        listed = ", ".join(f"{line.text} (line {line.number})" for line in others)
        draft.notes.append(first.note(f"{change}; likewise {listed}" if others else change))


def _is_the_cell(name: str) -> bool:
    return name == "python" or name in names().torch


def _add_from_pip(draft: Draft, want: Want, target: Target) -> None:
    if meant := names().mistaken.get(want.name):
        change = f"read as {meant}, which is that project's name on PyPI"
        draft.notes.append(want.line.note(change))
        placeholder = want.specifier.startswith("==0.0")  # sklearn's own versions
        want = replace(want, name=meant, specifier="" if placeholder else want.specifier)
    if want.name in ("python", "torch"):
        return
    conda_only = want.name in ("cudatoolkit", "cudnn", "pytorch-cuda", "cpuonly")
    if _dropped(draft, want, target, conda=conda_only):
        return
    if want.name in paired_packages():
        want = replace(want, specifier=without_local_tags(want.specifier))
    draft.wants.append(want)


def _add_from_conda(draft: Draft, spec: CondaSpec, target: Target) -> None:
    name = canonicalize_name(spec.name)
    specifier = from_conda(spec.version)
    want = Want(spec.line, name, specifier or "", exported=spec.exported)
    renamed = next(iter(listed_projects(name)), None)
    python_build = bool(re.search(r"(?<![a-z])py|\dpy", spec.build))
    if _dropped(draft, want, target, conda=not (name == "brotli" and python_build)):
        return
    if meant := names().metapackages.get(name):
        draft.notes.append(spec.line.note(f"a metapackage, read as {meant}"))
        whole = Requirement(meant)
        draft.wants.append(replace(want, name=whole.name, extras=tuple(whole.extras)))
        return
    if spec.build and "*" not in spec.build and not (python_build or renamed):
        _leave(draft, want, "by its build string it is not a Python package")
        return
    if renamed and renamed != name:
        draft.notes.append(spec.line.note(f"on PyPI its name is {renamed}"))
    if specifier is None:
        draft.notes.append(spec.line.note("version dropped: PyPI has none that is written so"))
    if renamed or name in paired_packages():
        _merge(draft, replace(want, name=renamed or name))
    else:
        _merge(draft, replace(want, borrowed="python" if python_build else "unknown"))


def _add_for_conda(draft: Draft, spec: CondaSpec, target: Target) -> None:
    name = canonicalize_name(spec.name)
    rule = drop_rule(name, target.platform.os, conda=True, exported=spec.exported)
    chosen_by_cell = name in (*names().cuda, "cpuonly", "pytorch-mutex", "libtorch")
    if chosen_by_cell or (rule and spec.exported and not rule.needed):
        draft.drop(spec.line, "conda's solver adds what this cell needs of it")
        return
    renamed = name_on_conda_forge(spec.name)
    if renamed != spec.name:
        draft.notes.append(spec.line.note(f"on conda-forge its name is {renamed}"))
    want = Want(spec.line, renamed, spec.version, exported=spec.exported, by_conda=True)
    draft.wants.append(want)


def _dropped(draft: Draft, want: Want, target: Target, *, conda: bool) -> bool:
    since = names().backports.get(want.name)
    if since and Version(target.python) >= Version(since):
        draft.drop(want.line, f"it is part of Python {target.python}")
        return True
    rule = drop_rule(want.name, target.platform.os, conda=conda, exported=want.exported)
    if rule and rule.needed:
        _leave(draft, want, rule.reason)
    elif rule:
        draft.drop(want.line, rule.reason)
    return rule is not None


def _leave(draft: Draft, want: Want, reason: str) -> None:
    """Leaves out what PyPI can't hold. In an export, that came with conda's other packages."""
    if want.exported:
        draft.drop(want.line, reason)
    else:
        draft.omit(want, f"{reason}; install it yourself, or use --source conda-forge")


def _merge(draft: Draft, want: Want) -> None:
    """Adds a conda package, unless an earlier line pins it: pip's lines are added first."""
    same = (other for other in draft.wants if (other.name, other.role) == (want.name, "require"))
    if pinned := next((other for other in same if other.url or "==" in other.specifier), None):
        draft.drop(want.line, f"{pinned.line} asks for the same package")
    else:
        draft.wants.append(want)
