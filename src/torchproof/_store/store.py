"""Hands out the environment of a lock."""

import contextlib
import functools
import logging
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchproof._errors import ToolError
from torchproof._model.config import Mirrors
from torchproof._model.host import Environment
from torchproof._model.lock import Lock, SourcePin
from torchproof._model.spelling import format_size
from torchproof._store import copies, holds, install_wheels, inventory, packages, slots
from torchproof._store.install_conda import conda_python, install_conda_pins
from torchproof._store.pythons import still_starts, use_interpreter
from torchproof._store.source.building import Builder, SourceBuildError
from torchproof._store.source.origins import Origins
from torchproof._store.space import Space
from torchproof._system import disk
from torchproof._system.files import store_dir, write_atomic

log = logging.getLogger(__name__)


class Store:
    """The cache of environments. Threads may share it, and other processes may use the same one."""

    def __init__(
        self,
        mirrors: Mirrors,
        *,
        disk_budget: int | None = None,
        origins: Origins | None = None,
        gpus: Sequence[str] = (),
    ) -> None:
        # `gpus` are the compute capabilities that extensions are compiled for.
        self.mirrors, self.space, self.gpus = mirrors, Space(disk_budget), gpus
        self.origins = origins or Origins(
            mirrors, Path("envs").absolute(), Path("reports").absolute()
        )

    def builder(self, lock: Lock) -> Builder:
        return Builder(lock, self.mirrors, self.origins, self.gpus)

    def recipes(self, lock: Lock) -> list[str]:
        """What its environment depends on beside the lock: folders, and builds' settings."""
        return list(map(self.builder(lock).recipe, lock.sources))

    @functools.cached_property
    def origin(self) -> str:
        """A random name for this cache. One that can't be written to has a new name each time."""
        path, token = store_dir() / "origin", secrets.token_hex(8)
        with contextlib.suppress(OSError):
            return path.read_text(errors="replace")
        with contextlib.suppress(OSError), holds.gate("origin"):
            if not path.exists():
                write_atomic(path, token)
            return path.read_text(errors="replace")
        return token

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Keeps `cache prune` from a run's index replies and work files. The whole run holds it."""
        return inventory.in_use()

    def has(self, lock: Lock) -> bool:
        """Whether it is built. Only `lease` looks for files that were altered since."""
        with contextlib.suppress(ToolError):  # a folder is gone, which `lease` will say
            return self._slot(lock).complete() is not None
        return False

    def fits_beside(self, lock: Lock) -> bool:
        """Whether it can be built now, without the space of the environments that are in use."""
        return self.has(lock) or self.space.could_fit(lock)

    @contextlib.contextmanager
    def lease(self, lock: Lock) -> Iterator[Environment]:
        """Builds it if need be. It is shared, so users' code gets a `private_copy`."""
        with contextlib.ExitStack() as held:

            def build(root: Path) -> Path | None:
                download = f" ({format_size(lock.size)} of files)" if lock.size else ""
                log.info("building %s%s", lock.cell.id, download)
                python = use_interpreter(lock.cell.python, self.mirrors)
                interpreter = None if lock.conda_pins else held.enter_context(python)
                self._build(lock, root, interpreter)
                return interpreter

            slot = self._slot(lock)
            if (
                (made := slot.marker)
                and made.interpreter
                and not still_starts(Path(made.interpreter))
            ):
                slot.remove()
            root = held.enter_context(slot.use(lock.cell.id, build))
            yield environment_at(root, conda=bool(lock.conda_pins))
        self.space.keep_to_budget()

    def discard(self, lock: Lock) -> None:
        """Removes its environment, unless that is in use."""
        self._slot(lock).remove()

    def is_intact(self, environment: Environment) -> bool:
        """Whether it is unaltered, after users' code ran in another that may share its files."""
        return slots.Slot.holding(environment.root).intact() == environment.root

    @contextlib.contextmanager
    def private_copy(self, environment: Environment) -> Iterator[Environment]:
        """A throwaway copy, with pip, of an environment that is leased meanwhile."""
        slot = slots.Slot.holding(environment.root)
        with disk.explained():
            self.space.make_room_for_copy(copies.copy_size(environment.root))
            root = slot.new_folder()
        copy = environment_at(root, conda=environment.kind == "conda")
        try:
            with disk.explained():
                copies.copy_environment(environment.root, root)
                copies.add_pip(copy, self.mirrors)
            yield copy
        except Exception:  # Ctrl-C doesn't wait for this; the next lease or prune does it
            disk.remove_tree(root)
            raise
        disk.remove_tree(root)

    @contextlib.contextmanager
    def copy_with_project(self, lock: Lock, environment: Environment) -> Iterator["Copy"]:
        with self.private_copy(environment) as copy:
            failure = None
            try:
                if lock.project:
                    self.builder(lock).install(lock.project, copy)
            except SourceBuildError as error:
                failure = Unbuilt(error.cause, error.output, error.log_file)
            yield Copy(copy, failure)

    def _slot(self, lock: Lock) -> slots.Slot:
        parts = lock.digest, lock.cell.python, lock.cell.platform, *self.recipes(lock)
        return slots.Slot.named(slots.ENVIRONMENTS, *parts)

    def _build(self, lock: Lock, root: Path, interpreter: Path | None) -> None:
        self.space.make_room(lock)
        try:
            self._install(lock, root, interpreter)
        except (disk.DiskFullError, _SpoiledError) as error:
            if isinstance(error, disk.DiskFullError) and not self.space.free_all(lock):
                raise
            log.info("%s; building %s again", error.cause, lock.cell.id)
            disk.remove_tree(root)
            root.mkdir(exist_ok=True)
            self._install(lock, root, interpreter)
        with disk.explained():
            for source in build_order(lock):
                self.builder(lock).install(source, environment_at(root, conda=not interpreter))
        self.space.keep_to_budget()

    def _install(self, lock: Lock, root: Path, interpreter: Path | None) -> None:
        python = environment_at(root, conda=not interpreter).python
        with disk.explained(), packages.installing():
            if interpreter:
                install_wheels.create_venv(root, interpreter)
            else:
                install_conda_pins(root, lock.conda_pins, self.mirrors)
            if not python.exists():
                raise ToolError(f"the lock of {lock.cell.id} gave an environment with no Python")
            if lock.pins:
                install_wheels.install_pins(python, lock.cell.python, lock.pins, self.mirrors)
            # A user's command may be running in another cell that links to the same packages.
            if packages.drop_altered(packages.cached_for(lock)):
                raise _SpoiledError("a cached package was written to during the build")


class _SpoiledError(ToolError):
    pass


class Unbuilt(NamedTuple):
    reason: str
    output: str
    log_file: Path


class Copy(NamedTuple):
    """An environment for a user's check."""

    environment: Environment
    unbuilt: Unbuilt | None = None  # why it lacks the project


def build_order(lock: Lock) -> list[SourcePin]:
    """A build in the cell may import another source, so those that are needed come first."""
    return sorted(
        lock.sources,
        key=lambda s: -sum(v.package == s.name and v.by in lock.packages for v in lock.via),
    )


def environment_at(root: Path, *, conda: bool) -> Environment:
    if conda:
        return Environment(root, conda_python(root), "conda")
    return Environment(root, install_wheels.venv_python(root))
