"""Which conda package is which PyPI project."""

import functools
import re
from collections.abc import Iterable
from importlib.resources import files

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from rattler import RepoDataRecord

from torchproof._resolve.conda.view import View


def candidates(project: str) -> list[str]:
    """The names that the channel may know a project by."""
    name = canonicalize_name(project)
    if name in _renamed():
        return _renamed()[name]
    spellings = [project.lower(), name, name.replace("-", "_"), name.replace("-", ".")]
    return [found for found in dict.fromkeys(spellings) if name in _projects(found)]


def conda_name(project: str, view: View) -> str | None:
    """A namesake that doesn't use Python, such as the Redis server, is another thing."""
    known = (name for name in candidates(project) if any(map(_uses_python, view.named(name))))
    return next(known, None)


def pypi_name(name: str) -> str:
    return _projects(name)[0]


def provided(records: Iterable[RepoDataRecord]) -> dict[str, str]:
    """The PyPI projects that these packages install, with their versions."""
    versions: dict[str, str] = {}
    for record in filter(_uses_python, records):
        try:
            version = str(Version(str(record.version)))
        except InvalidVersion:
            continue
        versions |= dict.fromkeys(_projects(record.name.normalized), version)
    return dict(sorted(versions.items()))


def _uses_python(record: RepoDataRecord) -> bool:
    if record.name.normalized == "python_abi":
        return False
    return any(re.match(r"python(?![\w.-])", wanted) for wanted in record.depends)


def _projects(name: str) -> list[str]:
    listed = [project for project, names in _renamed().items() if name in names]
    return listed or [canonicalize_name(name)]


@functools.cache
def _renamed() -> dict[str, list[str]]:
    content = files(__package__).joinpath("names.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, list[str]])
