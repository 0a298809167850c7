"""Brings a folder to a lock, changing only what differs. It ends up owing the cache nothing."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from torchproof._model.host import Environment
from torchproof._model.lock import Lock, Move, SourcePin, package_moves
from torchproof._resolve.source.build_needs import COMPILED_SOURCES
from torchproof._store import copies, holds, install_wheels, packages
from torchproof._store.install_conda import install_conda_pins
from torchproof._store.pythons import fetch_interpreter, installed_interpreter
from torchproof._store.store import Store, build_order, environment_at
from torchproof._sync.target import (
    Marker,
    emptied,
    installed_from,
    read_marker,
    whole_packages,
    write_marker,
)
from torchproof._system import disk, process, trees

log = logging.getLogger(__name__)


class Filling:
    def __init__(self, root: Path, lock: Lock, store: Store) -> None:
        self._root, self._lock, self._store = root, lock, store
        self._builder = store.builder(lock)
        self._marker = Marker()
        self.environment: Environment = environment_at(root, conda=bool(lock.conda_pins))
        self.is_new = False
        self.changes: list[Move] = []
        self.extra: list[str] = []  # what the user installed beside the lock

    def fill(self) -> None:
        name = "sync-" + hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16]
        with holds.gate(name), disk.explained():
            self._marker = read_marker(self._root)
            self.is_new = not self._can_stay()
            with emptied(self._root) if self.is_new else contextlib.nullcontext():
                if self.is_new:
                    self._start()
                self._install_pins()
            # A build that fails leaves an environment in which to find out why.
            self._install_sources()
        ours = ["pip", "setuptools"] if self._lock.cell.python == "3.6" else ["pip"]
        known = {*self._marker.installed, *ours}
        self.extra = (
            [] if self._lock.conda_pins else sorted(whole_packages(self._root).keys() - known)
        )

    def _can_stay(self) -> bool:
        marker, lock, python = self._marker, self._lock, self.environment.python
        was = marker.root, marker.python, bool(marker.conda)
        is_alike = was == (str(self._root), lock.cell.python, bool(lock.conda_pins))
        return is_alike and python.exists() and process.run([python, "-I", "-S", "-c", ""]).ok

    def _start(self) -> None:
        version, mirrors = self._lock.cell.python, self._store.mirrors
        self._marker = Marker(root=str(self._root), python=version)
        if not self._lock.conda_pins:
            python = installed_interpreter(version)
            python = python or fetch_interpreter(
                version, mirrors, self._root / "python", shared=False
            )
            install_wheels.create_venv(self._root, python)

    def _install_pins(self) -> None:
        lock, marker, python, mirrors = (
            self._lock,
            self._marker,
            self.environment.python,
            self._store.mirrors,
        )
        wanted = {pin.name for pin in lock.pins} | {source.name for source in self._sources}
        if gone := sorted(marker.installed.keys() - wanted):
            install_wheels.uninstall(python, gone)
            self.changes += [Move(name, marker.installed.pop(name)[1], None) for name in gone]
        conda = sorted(pin.filename for pin in lock.conda_pins)
        if conda != marker.conda:
            self._install_conda(conda)
        present = whole_packages(self._root)
        if due := [
            p
            for p in lock.pins
            if marker.installed.get(p.name) != (p.hashes[0], present.get(p.name))
        ]:
            log.info("installing %s", due[0].name if len(due) == 1 else f"{len(due)} packages")
            if any(pin.name == "torch" for pin in due):
                self._store.space.make_room(lock)
            with packages.installing():
                install_wheels.install_pins(python, lock.cell.python, due, mirrors, shared=False)
            self._note({pin.name: pin.hashes[0] for pin in due}, present)
        copies.add_pip(self.environment, mirrors)
        marker.cell, marker.gpus = lock.cell.id, list(self._store.gpus)
        write_marker(self._root, marker)

    def _install_conda(self, files: list[str]) -> None:
        with packages.installing():
            install_conda_pins(self._root, self._lock.conda_pins, self._store.mirrors, shared=False)
        (self._root / "conda-meta" / "history").touch()  # by which conda knows an environment
        old, new = ({f.rsplit("-", 2)[0]: f for f in each} for each in (self._marker.conda, files))
        for move in package_moves(old, new):
            self.changes.append(
                Move(move.name, *(f and f.rsplit("-", 2)[1] for f in (move.old, move.new)))
            )
        self._marker.conda = files

    def _install_sources(self) -> None:
        present = whole_packages(self._root) if self._sources else {}
        for source in self._sources:
            in_place = source.kind == "folder" and (source.editable or source is self._lock.project)
            recipe = self._builder.recipe(
                source, self._unseen_by_editable(source) if in_place else None
            )
            recipe += " editable" * (in_place or source.editable)
            expected = f"{recipe} {installed_from(self._root, source.name)}"
            if self._marker.installed.get(source.name) != (expected, present.get(source.name)):
                install = self._builder.install_in_place if in_place else self._builder.install
                install(source, self.environment)
                made = f"{recipe} {installed_from(self._root, source.name)}"
                self._note({source.name: made}, present)
                write_marker(self._root, self._marker)

    @property
    def _sources(self) -> list[SourcePin]:
        return [*build_order(self._lock), *filter(None, [self._lock.project])]

    def _unseen_by_editable(self, source: SourcePin) -> str:
        """The state of the files whose edits count only after another install."""
        origins = self._store.origins
        folder = origins.folder(source)
        files = [folder / name for name in (*trees.PACKAGE_FILES, "setup.cfg")]
        if source.compiles:
            compiled = (*COMPILED_SOURCES, ".h", ".hpp", ".cuh")
            files += [p for p in trees.own_files(folder, origins.outputs) if p.suffix in compiled]
        return f"{folder} {source.declares} {trees.state_of(folder, files)}"

    def _note(self, made_from: dict[str, str], before: dict[str, str]) -> None:
        after = whole_packages(self._root)
        for name, origin in made_from.items():
            self._marker.installed[name] = origin, after.get(name, "")
            self.changes.append(Move(name, before.get(name), after.get(name, "")))
