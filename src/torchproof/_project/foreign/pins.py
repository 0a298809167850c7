"""Adds the pins of another tool's lock to a project, as an export's are added."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace
from packaging.markers import Marker

from torchproof._errors import InputError
from torchproof._index.settings import public_index
from torchproof._knowledge.companions import companions
from torchproof._model.wheels import Target
from torchproof._project.document import Document
from torchproof._project.entries import Want
from torchproof._project.foreign.lock import RELOCK, Choice, ForeignLock, Package
from torchproof._project.foreign.markers import marker_for
from torchproof._project.optional import python_hint
from torchproof._project.requirement import add_address, add_index, is_pytorch_index


def add_pins(document: Document, lock: ForeignLock) -> bool:
    """Whether the lock holds any package."""
    python_line = document.find("python-versions" if lock.tool == "poetry" else "requires-python")
    python_hint(document, python_line, lock.requires_python)
    start = document.line(1)
    document.project.notes += [start.note(note) for note in lock.notes]
    places: dict[Package, set[Target]] = defaultdict(set)
    choice = _choice(document, lock)
    for target in lock.targets:
        for name, (package, *rivals) in lock.installed(target, choice).items():
            if rivals:
                cause = f"it has several releases of {name} for {target.platform}"
                raise InputError(cause, where=f"{lock.path}:{rivals[0].line}", remedy=RELOCK)
            places[package].add(target)
    indexes = defaultdict(list)
    for package in filter(places.__contains__, lock.packages):
        marker = marker_for(places[package], lock.targets)
        want = _want(document, package, marker and str(Marker(marker)))
        if package.address.rstrip("/") == ".":
            change = 'the project itself; to install it too, set project = "." in a config'
            document.project.notes.append(want.line.note(change))
        elif package.address:
            sourced = replace(want, specifier="")
            add_address(document, sourced, package.address, editable=package.is_editable)
        else:
            document.project.wants.append(want)
            for index in _indexes(package):
                indexes[index].append(want)
    for index, wants in indexes.items():
        _add_index(document, index, wants)
    return bool(places)


def _choice(document: Document, lock: ForeignLock) -> Choice:
    """What the lock's tool installs unasked; where that lacks torch, with an option that has it."""

    def has_torch(*options: str) -> bool:
        return any("torch" in lock.installed(t, lock.choice_with(*options)) for t in lock.targets)

    added = [] if has_torch() else list(islice(filter(has_torch, lock.options), 1))
    for option in lock.options:
        change = (
            "locked too, since it has torch"
            if option in added
            else "not locked, since it is optional"
        )
        document.project.notes.append(document.line(1, option).note(change))
    return lock.choice_with(*added)


def _want(document: Document, package: Package, marker: str) -> Want:
    pin = f"=={package.version}" if package.version else ""
    line = document.line(package.line, package.name + pin)
    return Want(line, package.name, pin, marker=marker, role=document.role, exported=True)


def _indexes(package: Package) -> Iterator[str]:
    """A lock by pip names no index, and only the folder of its files tells of PyTorch's."""
    folders = (file.url.rpartition("/")[0] for file in package.files)
    yield from [package.index] if package.index else set(filter(is_pytorch_index, folders))


def _add_index(document: Document, url: str, wants: list[Want]) -> None:
    if is_pytorch_index(url):
        for want in wants:
            if want.name == "torch":
                add_index(document, want.line, url, links=False, marker=want.marker)
            elif want.name not in companions().on_pytorch_index:
                change = (
                    "taken from PyPI, since the PyTorch index is used for torch's own packages only"
                )
                document.project.notes.append(want.line.note(change))
    elif "://" not in url:
        folder = (document.path.parent / url).absolute()
        add_index(document, wants[0].line, folder.as_uri(), links=True)
    elif url.rstrip("/") != public_index().rstrip("/"):
        add_index(document, wants[0].line, url, links=url.endswith(".html"))
