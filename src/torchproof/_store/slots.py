"""Folders that are built once, checked before each use, and removed only when nobody holds them.

`<key>.json` is written last and names the one complete folder, `<key>-<token>`. Each attempt has
its own token, so an installer that outlived a killed run can't write into the next attempt.
"""

import atexit
import contextlib
import hashlib
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchproof._store import holds
from torchproof._system import disk
from torchproof._system.files import store_dir, write_atomic

# Fills an empty folder, and returns the interpreter outside it that it depends on, if any.
Builder = Callable[[Path], Path | None]

ENVIRONMENTS, TOOLS, PYTHONS, WHEELS = "envs", "tools", "pythons", "built"

_KEY_LENGTH = 16
_OURS = re.compile(rf"([0-9a-f]{{{_KEY_LENGTH}}})(?:-[0-9a-f]{{6}}|\.json)")

log = logging.getLogger(__name__)

# Holds that last until this process ends, for callers that are handed a bare path.
until_exit = contextlib.ExitStack()
atexit.register(until_exit.close)


class Marker(msgspec.Struct, frozen=True):
    label: str
    root: str
    fingerprint: str
    size: int  # bytes, shared files included
    interpreter: str
    interpreter_stamp: str


@dataclass(frozen=True)
class Slot:
    shelf: str
    key: str

    @classmethod
    def named(cls, shelf: str, *parts: object) -> "Slot":
        return cls(shelf, hashlib.sha256(repr(parts).encode()).hexdigest()[:_KEY_LENGTH])

    @classmethod
    def holding(cls, root: Path) -> "Slot":
        return cls(root.parent.name, root.name[:_KEY_LENGTH])

    @property
    def marker(self) -> Marker | None:
        try:
            return msgspec.json.decode(self._marker_path.read_bytes(), type=Marker)
        except (OSError, msgspec.DecodeError):
            return None

    @property
    def last_used(self) -> float:
        try:
            return self._marker_path.stat().st_mtime
        except OSError:
            return 0.0

    def complete(self) -> Path | None:
        """The folder, unless the cache has moved or the interpreter has changed under it."""
        if not (marker := self.marker):
            return None
        root = self._marker_path.with_name(Path(marker.root).name)
        with contextlib.suppress(OSError):
            if root.samefile(marker.root) and stamp(marker.interpreter) == marker.interpreter_stamp:
                return root
        return None

    def intact(self) -> Path | None:
        marker, root = self.marker, self.complete()
        return root if marker and root and disk.fingerprint(root) == marker.fingerprint else None

    @contextlib.contextmanager
    def use(self, label: str, build: Builder) -> Iterator[Path]:
        with contextlib.ExitStack() as stack:
            with disk.explained():
                try:
                    root = self._hold(stack, label, build)
                except _CannotHoldError as error:
                    # Nobody with our rights can remove things from a cache that we can't write to.
                    if not (found := self.intact()):
                        raise error.reason from None
                    root = found
            try:
                yield root
            finally:
                self._touch()

    def folders(self) -> list[Path]:
        found = self._marker_path.parent.glob(f"{self.key}-*")
        return [path for path in found if _OURS.fullmatch(path.name)]

    def new_folder(self) -> Path:
        # For one who holds this slot. Left behind, it is removed once nobody does.
        folder = self._marker_path.with_name(f"{self.key}-{secrets.token_hex(3)}")
        folder.mkdir(parents=True)
        return folder

    def in_use(self) -> bool:
        with holds.alone(self.key) as free:
            return not free

    def remove(self) -> int | None:
        """The bytes freed, or None if it is in use."""
        with holds.alone(self.key) as free:
            if not free:
                return None
            self._marker_path.unlink(missing_ok=True)
            return self._remove_leftovers()

    def tidy(self) -> int:
        """Remove what killed runs left, and return the bytes freed."""
        if not self._leftovers():
            return 0
        with holds.alone(self.key) as free:
            return self._remove_leftovers() if free else 0

    @property
    def _marker_path(self) -> Path:
        return store_dir() / self.shelf / f"{self.key}.json"

    def _hold(self, stack: contextlib.ExitStack, label: str, build: Builder) -> Path:
        with contextlib.ExitStack() as gate:
            try:
                gate.enter_context(holds.gate(self.key))
                others = holds.is_held(self.key)
                stack.enter_context(holds.hold(self.key))
            except OSError as error:
                raise _CannotHoldError(error) from error
            if not (root := self.intact()):
                if self.complete():
                    log.warning("%s was altered after it was built, so it is built again", label)
                self._marker_path.unlink(missing_ok=True)
            if not others:
                self._remove_leftovers()
            self._touch()
            return root or self._build(label, build)

    def _build(self, label: str, build: Builder) -> Path:
        root = self.new_folder()
        try:
            interpreter = str(build(root) or "")
            facts = (disk.fingerprint(root), disk.usage([root]), interpreter, stamp(interpreter))
            write_atomic(self._marker_path, msgspec.json.encode(Marker(label, str(root), *facts)))
        except BaseException:
            disk.remove_tree(root)
            raise
        return root

    def _touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._marker_path)

    def _leftovers(self) -> list[Path]:
        kept = self.complete()
        return [folder for folder in self.folders() if folder != kept]

    def _remove_leftovers(self) -> int:
        return sum(map(disk.remove_tree, self._leftovers()))


class _CannotHoldError(Exception):
    def __init__(self, reason: OSError) -> None:
        self.reason = reason


def slots(shelf: str) -> list[Slot]:
    """Those that are not complete, and then the least recently used first."""
    names = (_OURS.fullmatch(path.name) for path in disk.children(store_dir() / shelf))
    found = {Slot(shelf, name[1]) for name in names if name}
    return sorted(found, key=lambda slot: (slot.last_used, slot.key))


def stamp(program: str | Path) -> str:
    """A text that changes when the program is replaced or removed."""
    try:
        status = os.stat(program)
    except OSError:
        return ""
    return f"{status.st_size} {int(status.st_mtime)}"
