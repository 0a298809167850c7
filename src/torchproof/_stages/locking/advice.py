"""Looks for the nearest combination that resolves, after a conflict."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from torchproof._errors import TorchproofError
from torchproof._model.limits import limits_for
from torchproof._model.resolution import ConflictError, Locker, LockJob, Problem
from torchproof._stages.locking.verify import name_of

_MOST_SUGGESTIONS = 3
_MOST_STEPS = 12

Solve = Callable[..., dict[str, str] | None]


def nearest_that_resolves(job: LockJob, conflict: ConflictError, locker: Locker) -> str:
    """One sentence, or nothing. Each suggestion was resolved, not guessed."""
    cell = job.cell

    def solve(
        torch: str = f"=={cell.torch}",
        python: str = cell.python,
        requirements: tuple[str, ...] = job.needs.requirements,
        constraints: tuple[str, ...] = (),
    ) -> dict[str, str] | None:
        needs = replace(
            job.needs,
            requirements=(f"torch{torch}", *requirements),
            constraints=(*job.needs.constraints, *constraints),
        )
        try:
            return locker.solve(Problem(python, cell.platform, needs, as_of=job.as_of)).versions
        except TorchproofError:
            return None

    limits = tuple(limit.requirement for limit in limits_for(cell) if limit.specifier)
    options = list(_other_pins(job, conflict, solve, limits if job.limits else ()))
    if "Python" in conflict.cause:
        options += _other_python(cell.python, solve)
    options += _other_torch(cell.torch, solve)
    return f"These resolve: {'; or '.join(options[:_MOST_SUGGESTIONS])}." if options else ""


def _other_pins(
    job: LockJob, conflict: ConflictError, solve: Solve, limits: tuple[str, ...]
) -> Iterator[str]:
    requirements = job.needs.requirements
    blamed = [r for r in requirements if name_of(r) in conflict.packages]
    for text in [r for r in blamed if Requirement(r).specifier][:_MOST_SUGGESTIONS]:
        name = name_of(text)
        loosened = tuple(name if r == text else r for r in requirements)
        versions = solve(requirements=loosened, constraints=limits) or solve(requirements=loosened)
        if versions and name in versions:
            yield f"{name}=={versions[name]} in place of {text}"


def _other_python(python: str, solve: Solve) -> list[str]:
    minor = Version(python).minor
    nearby = (minor + step * sign for step in (1, 2, 3) for sign in (-1, 1))
    found = next((m for m in nearby if m >= 6 and solve(python=f"3.{m}")), None)
    return [f"Python 3.{found}"] if found else []


def _other_torch(torch: str, solve: Solve) -> list[str]:
    # A resolver takes the newest, so the nearest above is found by closing in from the top.
    above = None
    for _ in range(_MOST_STEPS):
        versions = solve(f">{torch}" + (f",<{above}" if above else ""))
        if not versions:
            break
        above = versions["torch"]
    older = solve(f"<{torch}")
    return [f"torch {version}" for version in (above, older and older["torch"]) if version]
