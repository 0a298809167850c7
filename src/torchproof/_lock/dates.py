"""Finds out whether a lock's as-of date is what stands in the way, and says how to lift it."""

from collections.abc import Callable

from msgspec.structs import replace

from torchproof._errors import TorchproofError
from torchproof._model.config import Config
from torchproof._model.lock import Lock, Note, warning
from torchproof._resolve.problem import ConflictError, LockJob

_MOST_NAMED = 3


def how_to_lift(config: Config, *, by_flag: bool) -> str:
    if by_flag:
        # --no-as-of is refused beside a config's own date.
        return f"Give a later --as-of{'' if config.as_of else ', or --no-as-of in its place'}."
    if config.as_of:
        return (
            f"Set a later `as-of` in {config.path.name}, or remove it there and lock with "
            "--no-as-of."
        )
    return "Lock with --no-as-of to lift it; the other pins stay."


def blame_for_conflict(
    conflict: ConflictError, job: LockJob, attempt: Callable[[LockJob], Lock]
) -> str:
    """Advice about the date. There is none where the conflict stands without it."""
    lock = _undated(job, attempt)
    if lock is None or any(note.package in conflict.packages for note in lock.omitted):
        return ""
    old = job.previous.packages if job.previous else {}
    new = [
        f"{name} {version}"
        for name in conflict.packages
        if (version := lock.packages.get(name)) and version != old.get(name)
    ]
    having = f", with {', '.join(new[:_MOST_NAMED])}" if new else ""
    return (
        f"The cause is the lock's as-of date, {job.as_of}, which hides later releases: without "
        f"it this resolves{having}.\n{job.lift}"
    )


def blame_for_omissions(lock: Lock, job: LockJob, attempt: Callable[[LockJob], Lock]) -> list[Note]:
    """A project's files give way where a config's requirements would conflict."""
    lacking = {note.package for note in lock.omitted if note.package}
    undated = _undated(job, attempt) if lacking else None
    if undated is None:
        return []
    found = (lacking & undated.packages.keys()) - {note.package for note in undated.omitted}
    cause = f"the as-of date, {job.as_of}, is what keeps out {', '.join(sorted(found))}"
    return [warning(f"{cause}. {job.lift}")] if found else []


def _undated(job: LockJob, attempt: Callable[[LockJob], Lock]) -> Lock | None:
    if not (job.as_of and job.lift):
        return None
    try:
        return attempt(replace(job, as_of=None, upgrade=()))
    except TorchproofError:
        return None
