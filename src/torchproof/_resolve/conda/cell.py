"""Locks one conda-forge cell: what the channel has by conda, and the rest as wheels."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchproof._index.conda import CUDA_RUNTIMES, pin_of
from torchproof._knowledge.companions import companion_version
from torchproof._knowledge.limits import limits_for
from torchproof._model.cell import Cell
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock
from torchproof._resolve.conda import asks, names
from torchproof._resolve.conda.asks import COMPANIONS
from torchproof._resolve.conda.locker import CondaLocker, CondaSolution
from torchproof._resolve.conda.question import Ask, Records
from torchproof._resolve.problem import LockJob, Problem

LockWheels = Callable[[LockJob, Mapping[str, str]], Lock]

# conda adds it to every Python, and needs it to install the wheels of an exported lock.
_PIP = Ask(asks.parse_spec("pip"), "pip")


def lock_conda(job: LockJob, mirrors: Mirrors, lock_wheels: LockWheels) -> Lock:
    limits = list(_limits(job)) if job.limits else []
    runtimes = list(_runtimes(job.cell))
    were_wheels = {pin.name for pin in job.previous.pins} if job.previous else set()
    answer = CondaLocker(mirrors).resolve(_problem(job), [*limits, *runtimes, _PIP], were_wheels)
    records, provided = answer.records, names.provided(answer.records.values())
    wheels = Lock(job.cell)
    if answer.for_pip:
        rest = replace(job.needs, requirements=answer.for_pip, conda_requirements=())
        wheels = lock_wheels(replace(job, needs=rest, locker=None), provided)
    notes = [
        *answer.notes,
        *_limit_notes(limits, records),
        *_runtime_notes(job.cell, runtimes, records),
        *_wheel_notes(job, answer, provided, wheels),
        *wheels.notes,
    ]
    return Lock(
        job.cell,
        wheels.pins,
        tuple(sorted(map(pin_of, records.values()), key=lambda pin: pin.name)),
        locker="conda-lock",
        as_of=str(job.as_of or ""),
        size=sum(record.size or 0 for record in records.values()) + wheels.size,
        notes=tuple(dict.fromkeys(notes)),
        omitted=(*answer.omitted, *wheels.omitted),
    )


def _problem(job: LockJob) -> Problem:
    cell = job.cell
    conda_requirements = (f"pytorch =={cell.torch}", *job.needs.conda_requirements)
    preferred = {}
    for pin in job.previous.conda_pins if job.previous else ():
        build = pin.filename.rsplit("-", 1)[1].removesuffix(".conda").removesuffix(".tar.bz2")
        preferred[pin.name] = f"{pin.version} {build}"
    needs = replace(job.needs, conda_requirements=conda_requirements)
    return Problem(cell.python, cell.platform, needs, cell.variant, job.as_of, preferred)


def _limits(job: LockJob) -> Iterator[Ask]:
    cell, needs = job.cell, job.needs
    wanted = {canonicalize_name(Requirement(text).name) for text in needs.requirements}
    wanted |= {
        canonicalize_name(asks.parse_spec(t).name.normalized) for t in needs.conda_requirements
    }
    for limit in limits_for(cell):
        if not limit.only_with or limit.only_with in wanted:
            spec = asks.spec_of(names.candidates(limit.package)[0], SpecifierSet(limit.specifier))
            yield Ask(spec, limit.requirement, limit.required, limit.reason)
    # Old builds of these accept any pytorch. conda-forge pairs patch releases in its own way.
    for name in COMPANIONS:
        if paired := companion_version(name, cell.torch):
            text = f"{name} {'.'.join(paired.split('.')[:2])}.*"
            reason = f"that release is made for torch {cell.torch}"
            yield Ask(asks.parse_spec(text), text, installs=False, reason=reason)


def _runtimes(cell: Cell) -> Iterator[Ask]:
    """A build accepts any later runtime of its major version, which may need a later driver."""
    for name in CUDA_RUNTIMES if cell.cuda else ():
        text = f"{name} {cell.cuda}.*"
        yield Ask(asks.parse_spec(text), text, installs=False)


def _limit_notes(limits: list[Ask], records: Records) -> Iterator[str]:
    for limit in limits:
        if (record := records.get(limit.name)) is None:
            continue
        if limit.spec.matches(record):
            yield f"limit {limit.text}: {limit.reason}"
        else:
            locked = f"{limit.name} {record.version} is locked"
            yield f"warning: {locked}, as the requirements rule out {limit.text}: {limit.reason}"


def _runtime_notes(cell: Cell, runtimes: list[Ask], records: Records) -> Iterator[str]:
    for runtime in runtimes:
        if (record := records.get(runtime.name)) and not runtime.spec.matches(record):
            locked = f"{runtime.name} {record.version}"
            yield f"pytorch was built for CUDA {cell.cuda} and runs on {locked} here"
            return


def _wheel_notes(
    job: LockJob, answer: CondaSolution, provided: Mapping[str, str], wheels: Lock
) -> Iterator[str]:
    as_wheels = {pin.name for pin in wheels.pins}
    asked = {canonicalize_name(Requirement(text).name) for text in answer.for_pip}
    if taken := sorted(asked & as_wheels):
        yield f"installed by pip, over the conda packages: {', '.join(taken)}"
    for name in sorted(as_wheels.intersection(COMPANIONS)):
        yield f"warning: {name} is a wheel built for PyPI's torch, and may not load with conda's"
    for override in map(Requirement, job.needs.overrides):
        version = provided.get(canonicalize_name(override.name))
        if version and not override.specifier.contains(version, prereleases=True):
            yield f"the override {override} was not applied: conda installs {version}"
