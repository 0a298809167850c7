"""Examines another tool's lock on each platform, and says what will install and not work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from packaging.version import Version

from torchproof._audit.checks import Machine, check
from torchproof._audit.findings import Audited, Seen, described, findings_of
from torchproof._audit.installs import Install, installs_on
from torchproof._audit.remarks import Fault, Remark, Unchecked
from torchproof._audit.wheels import Wheels
from torchproof._errors import InputError
from torchproof._knowledge.companions import is_part_of_torch
from torchproof._knowledge.faults import finding
from torchproof._knowledge.listing import python_ranges, pythons_in
from torchproof._knowledge.pypi_builds import pypi_builds
from torchproof._knowledge.suited import MISFITS
from torchproof._model.platform import LINUX, MACOS, WINDOWS, Platform
from torchproof._model.variant import CPU
from torchproof._model.wheels import Target, wheel_pythons
from torchproof._project.foreign.formats import read_foreign_lock
from torchproof._project.foreign.lock import ForeignLock, Package, Tool
from torchproof._system.redact import hide_secrets

USUAL_PLATFORMS = (LINUX, WINDOWS, MACOS)


class Examined(Struct, frozen=True):
    platform: str
    pythons: tuple[str, ...]
    options: tuple[str, ...]
    torch: str
    variant: str | None


class Audit(Struct, frozen=True):
    tool: Tool
    examined: tuple[Examined, ...]
    findings: tuple[Audited, ...]
    notes: tuple[str, ...]
    not_checked: tuple[str, ...]
    complete: bool  # False where a wheel that a check needed could not be read


def audit(path: Path, platforms: Sequence[Platform], python: str | None, machine: Machine) -> Audit:
    """With no platforms, the usual ones that the lock is for."""
    lock, wheels = read_foreign_lock(path), Wheels()
    targets = _targets(lock, platforms, python)
    installs = [install for target in targets for install in installs_on(lock, target)]
    usable = [each for each in installs if each.has_torch and not each.unsettled]
    usable = [each for each in usable if each.torch.installs_on(each.target)]
    said = [(each, remark) for each in usable for remark in check(each, machine, wheels)]
    said += _gaps(installs, is_asked_for=bool(platforms) or not usable)
    said = list(_with_alternatives(_once(said), usable))
    faults = [Seen(install, fault) for install, fault in said if isinstance(fault, Fault)]
    unchecked = [(each, remark) for each, remark in said if isinstance(remark, Unchecked)]
    not_checked = _placed((each, remark.text) for each, remark in unchecked)
    if usable and not machine.has_gpu:
        not_checked.append("the fit to a GPU and its driver, since --gpu and --driver name none")
    elif any(each.target.platform.os == "macos" for each in usable):
        not_checked.append("the GPU on macOS, since no build for it uses NVIDIA's")
    return Audit(
        lock.tool,
        tuple(_examined(usable)),
        tuple(findings_of(lock, faults, usable, machine)),
        (*lock.notes, *_placed((each, note) for each, note in said if isinstance(note, str))),
        tuple(not_checked),
        not any(remark.failed for _, remark in unchecked),
    )


def _targets(lock: ForeignLock, platforms: Sequence[Platform], python: str | None) -> list[Target]:
    # An open range ends at the newest Python that anything is known to be built for.
    known = {each for build in pypi_builds(LINUX).values() for each in pythons_in(build.pythons)}
    known.update(*(wheel_pythons(f) for p in lock.packages if p.name == "torch" for f in p.files))
    covered = [t for t in lock.targets if t.python == python or (not python and t.python in known)]
    if not covered:
        asked = f"Python {python}" if python else "any Python and platform that torchproof knows"
        remedy = f"It is for Python {lock.requires_python}." if lock.requires_python else ""
        raise InputError(f"this lock is not for {asked}", where=lock.path, remedy=remedy)
    offered = list(dict.fromkeys(target.platform for target in covered))
    if absent := [platform for platform in platforms if platform not in offered]:
        remedy = f"It is for {', '.join(map(str, offered))}."
        raise InputError(f"this lock is not for {absent[0]}", where=lock.path, remedy=remedy)
    wanted = platforms or [each for each in USUAL_PLATFORMS if each in offered] or offered
    return [t for platform in dict.fromkeys(wanted) for t in covered if t.platform == platform]


def _gaps(installs: Sequence[Install], *, is_asked_for: bool) -> Iterator[tuple[Install, Remark]]:
    """Where torch isn't installed, or can't be. That is a fault on a platform that was named."""
    groups = defaultdict(list)
    for install in installs:
        groups[install.target.platform, install.options].append(install)
    with_torch = {install.target.platform for install in installs if "torch" in install.packages}
    for (platform, _), group in groups.items():
        nowhere = all(_without_wheel(install) for install in group)
        for install in group:
            if platform not in with_torch:
                yield install, Unchecked("anything, since the lock installs no torch")
            elif install.unsettled:
                names = ", ".join(install.unsettled)
                yield (
                    install,
                    Unchecked(f"anything, since the lock leaves open which {names} it is"),
                )
            elif "torch" in install.packages and not install.has_torch:
                yield install, Unchecked("anything, since the lock gives no version of torch")
            elif (package := _without_wheel(install)) and nowhere and is_asked_for:
                yield install, _no_wheel(package)
            elif package:
                yield install, f"the lock can't be installed, since it has no wheel of {package}"


def _without_wheel(install: Install) -> Package | None:
    if not install.has_torch:
        return None
    parts = [package for name, package in install.packages.items() if is_part_of_torch(name)]
    packages = [install.torch, *install.companions, *parts]
    return next((each for each in packages if not each.installs_on(install.target)), None)


def _no_wheel(package: Package) -> Fault:
    tags = sorted({file.filename.rpartition("-")[2].partition(".")[0] for file in package.files})
    pythons = python_ranges(python for file in package.files for python in wheel_pythons(file))
    found = finding(
        "no-matching-wheel",
        f"its wheels (line {package.line}) are for {', '.join(tags)}"
        + (f", and for Python {pythons}" if pythons else ""),
        summary=f"The lock has no wheel of {package}, so it can't be installed.",
        remedy="Limit that package or its index to the platforms that it is built for, with a "
        "marker. `torchproof pick` lists the builds for this one.",
    )
    return Fault(found)


def _once(said: Iterable[tuple[Install, Remark]]) -> Iterator[tuple[Install, Remark]]:
    """Leaves out what was said of the same target with fewer options."""
    options: dict[tuple[Target, object], list[set[str]]] = defaultdict(list)
    for install, remark in said:
        gist = remark.finding.summary if isinstance(remark, Fault) else remark
        earlier = options[install.target, (install.packages.get("torch"), gist)]
        if not any(each <= set(install.options) for each in earlier):
            earlier.append(set(install.options))
            yield install, remark


def _with_alternatives(
    said: Iterable[tuple[Install, Remark]], usable: Sequence[Install]
) -> Iterator[tuple[Install, Remark]]:
    """A build that doesn't suit the machine is no fault where an option gives one that does."""
    said = list(said)
    doubted = {(each.target, each.torch) for each, remark in said if _doubts_fit(remark)}
    for install, remark in said:
        kind = remark.finding.id if isinstance(remark, Fault) else ""
        others = [each for each in usable if each.target == install.target and kind in MISFITS]
        suited = [each for each in others if (each.target, each.torch) not in doubted]
        with_cuda = [each for each in others if (each.variant(each.torch) or CPU).cuda]
        if suited:
            how = " and ".join(suited[0].options) or "no option"
            yield install, f"{install.torch} doesn't suit this machine; with {how}, torch does"
        elif with_cuda and kind == "cpu-only-build":  # their own findings say what to change
            how = " and ".join(with_cuda[0].options) or "no option"
            yield install, f"{install.torch} has no CUDA; with {how}, torch has"
        else:
            yield install, remark


def _doubts_fit(remark: Remark) -> bool:
    if isinstance(remark, Fault):
        return remark.finding.id in MISFITS
    return isinstance(remark, Unchecked) and remark.about_fit


def _placed(texts: Iterable[tuple[Install, str]]) -> list[str]:
    places = defaultdict(list)
    for install, text in texts:
        places[text].append(install)
    return [hide_secrets(f"{described(where)}: {text}") for text, where in places.items()]


def _examined(installs: Iterable[Install]) -> Iterator[Examined]:
    pythons = defaultdict(list)
    for each in installs:
        variant = each.variant(each.torch)
        build = each.torch.version, str(variant) if variant else None
        pythons[str(each.target.platform), each.options, build].append(each.target.python)
    for (platform, options, build), own in pythons.items():
        yield Examined(platform, tuple(sorted(own, key=Version)), options, *build)
