"""What the build of a local folder sees: a copy for it to litter, and a digest of it all."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from torchproof._system import disk, trees

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt")
_CLIMBS = re.compile(r"\.parent\.parent|\.parents\[|dirname\([^\n]*dirname\(|os\.pardir")
_CODE = (".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh")


def copy_for_a_build(folder: Path, without: Sequence[Path], scratch: Path) -> Path:
    """The rest of its repository is linked round the copy, for builds that read `..` or ask git."""
    top = _top(folder)
    copy = scratch / (top.name or "top") / folder.relative_to(top)
    copy.mkdir(parents=True)
    files = _copied(folder, without)
    for path in files:
        target = copy / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        is_huge = path.is_file() and path.stat().st_size > 50 * trees.LARGEST_SOURCE
        if path.is_file() and not (is_huge and trees.link(path, target)):
            shutil.copy(path, target)
    for real, copied in zip(folder.parents, copy.parents, strict=False):
        for entry in disk.children(real) if real.is_relative_to(top) else ():
            trees.link(entry, copied / entry.name)
    for entry in [*folder.glob(".git"), *_linked_folders(folder, files)]:
        trees.link(entry, copy / entry.relative_to(folder))
    return copy


def state_for_a_build(folder: Path, without: Sequence[Path]) -> str:
    """Changes with the folder's files, and with those that it links to or its build names."""
    files, top = _copied(folder, without), _top(folder)
    linked = (each.resolve() for each in _linked_folders(folder, files))
    beyond = [each for each in linked if any(p.suffix in _CODE for p in disk.children(each))]
    named = (Path(os.path.normpath(folder / w)) for w in named_paths(folder) if ".." in w)
    beyond += [path for path in named if path.is_relative_to(top)]
    beyond += [top] if _CLIMBS.search(_build_text(folder)) else []
    for place in beyond:
        files += _copied(place, without) if place.is_dir() else [place]
    return trees.state_of(folder, sorted(set(files)))


def named_paths(folder: Path) -> set[str]:
    """Each word of its build's files that could be a relative path."""
    return set(re.findall(r"(?<![\w./-])[\w.-][\w./-]*", _build_text(folder)))


def _build_text(folder: Path) -> str:
    paths = filter(os.path.isfile, (folder / name for name in _BUILD_FILES))
    return "\n".join(path.read_text("utf-8", "replace") for path in paths)


def _top(folder: Path) -> Path:
    repositories = (above for above in (folder, *folder.parents) if (above / ".git").exists())
    return next(repositories, folder.parent)


def _copied(folder: Path, without: Sequence[Path]) -> list[Path]:
    """Its own files, with the modules that git ignores since a tool wrote them."""
    own = trees.own_files(folder, without)
    packages = {path.parent for path in own if path.name == "__init__.py"} - {folder}
    beside = (p for home in {p.parent for p in own if p.suffix == ".py"} for p in home.glob("*.py"))
    within = (p for each in packages if each.parent not in packages for p in each.rglob("*.py"))
    return sorted({*own, *beside, *islice(within, trees.MOST_FILES)})


def _linked_folders(folder: Path, files: Sequence[Path]) -> Iterator[Path]:
    homes = {folder, *(above for path in files for above in path.parents)}
    for home in sorted(home for home in homes if home.is_relative_to(folder)):
        yield from (each for each in disk.children(home) if each.is_symlink() and each.is_dir())
