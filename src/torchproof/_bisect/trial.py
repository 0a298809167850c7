"""What a bisection asks, and what it finds."""

from collections.abc import Callable
from datetime import date

from msgspec import Struct

from torchproof._bisect.search import Mark
from torchproof._model.lock import Lock

TORCH_NAMES = ("torch", "pytorch")  # to pip, and to conda


class Point(Struct, frozen=True):
    """One environment to try. What is left out is as the config has it."""

    torch: str | None = None
    day: date | None = None
    holds: tuple[tuple[str, str], ...] = ()  # a package and its specifier

    @property
    def pins(self) -> list[str]:
        return [name + specifier for name, specifier in self.holds]

    def __str__(self) -> str:
        held = f" with {', '.join(self.pins)}" if self.holds else ""
        return f"{self.day or f'torch {self.torch}'}{held}"


class Trial(Struct, frozen=True):
    point: Point
    mark: Mark
    reason: str = ""  # why it is bad, or was skipped
    lock: Lock | None = None  # None where there could be none
    log: str = ""  # what the command printed, where it failed
    reused: bool = False  # an earlier trial installed the same files, so nothing ran


Tester = Callable[[Point], Trial]


class Change(Struct, frozen=True):
    package: str
    old: str | None  # None: not installed
    new: str | None


class Conclusion(Struct, frozen=True):
    summary: str
    last_good: str | None = None  # a version or an ISO date, seen to pass
    first_bad: str | None = None  # None unless the command was seen to pass before it
    skipped: tuple[str, ...] = ()  # between those two: any may be the true first bad one
    changes: tuple[Change, ...] = ()  # from the last good lock to the first bad one
    package: str | None = None
    pin: str | None = None  # only ever one that made the command pass
    failure: Trial | None = None


def installed_files(lock: Lock) -> dict[str, str]:
    """Each package's file. A lock's digest also moves with files that are not installed."""
    files = {pin.name: pin.sha256 for pin in lock.conda_pins}
    return files | {pin.name: pin.hashes[0] for pin in lock.pins}


def changes_between(good: Trial, bad: Trial) -> tuple[Change, ...]:
    if not (good.lock and bad.lock):
        return ()
    old_files, new_files = installed_files(good.lock), installed_files(bad.lock)
    old, new = good.lock.packages, bad.lock.packages
    return tuple(
        Change(name, old.get(name), new.get(name))
        for name in sorted({*old, *new})
        if old_files.get(name) != new_files.get(name)
    )
