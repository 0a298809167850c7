"""The pip-tools locker. It gives versions only: hashing by pip-compile downloads every wheel."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._errors import InputError, NetworkError, ToolError
from torchproof._index import private, settings
from torchproof._index.index import Index, pypi_index
from torchproof._model.config import Mirrors
from torchproof._model.platform import host_platform
from torchproof._model.wheels import file_version
from torchproof._resolve.problem import ConflictError, Problem, Solution, without_stand_in_paths
from torchproof._resolve.source.archives import Archives
from torchproof._resolve.uv import end_of, read_solution
from torchproof._store.install_wheels import tool_python
from torchproof._store.pythons import find_interpreter
from torchproof._system import process
from torchproof._system.redact import hide_secrets

# pip-tools imports pip's internals, so each release works with only a few of pip's.
_TOOLS = {
    "3.6": ("pip-tools==6.4.0", "pip==21.3.1"),
    "3.7": ("pip-tools==6.14.0", "pip==23.1.2"),
    "3.8": ("pip-tools==7.5.2", "pip==25.0.1"),
}
_CURRENT_TOOLS = ("pip-tools>=7.6.2,<7.8", "pip>=26,<26.4")

# pip-tools 6.4 merges requirements in no fixed order, and keeps only the first one's address.
_ADDRESSES_FIRST = """
import runpy
from piptools import resolver
combine = resolver.combine_install_requirements
resolver.combine_install_requirements = lambda repository, wanted: combine(
    repository, sorted(wanted, key=lambda each: each.original_link is None)
)
runpy.run_module("piptools", run_name="__main__")
"""

_USE_UV = "Use the default locker, uv, which can."
_KEPT = ("PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES", "PIP_KEYRING_PROVIDER")
_DROPPED = ("PIP_", "PYTHONPATH", "PYTHONHOME")
_MOST_ROUNDS = 5
_MOST_LINES = 6

_NETWORK_TROUBLE = re.compile(
    r"(?:Could not fetch URL \S+ (?!404|410)|HTTP error \d+ while getting|HASHES|"
    r"\w*(?:Connection|Timeout|Protocol|SSL|Retry|IncompleteDownload)Error: |"
    r"User for \S+:|fatal: unable to access).*"
)
_WHO_WANTS = re.compile(r"^\s*(The user requested .*|\S+ \d\S* depends on .*)", re.MULTILINE)
_NO_VERSION = re.compile(
    r"(?:No matching distribution found for|Could not find a version that matches) "
    r"(([\w.-]+)\S*)(.*)"
)
_WRONG_PYTHON = re.compile(r"Package '([\w.-]+)' requires a different Python.*")


class PipToolsLocker:
    def __init__(self, mirrors: Mirrors) -> None:
        self._mirrors = mirrors

    def solve(self, problem: Problem) -> Solution:
        _refuse_what_pip_cannot_do(problem)
        self._refuse_builds_in_the_cell(problem)
        python = tool_python(
            _TOOLS.get(problem.python, _CURRENT_TOOLS),
            self._mirrors,
            interpreter=find_interpreter(problem.python, self._mirrors),
        )
        indexes = (*settings.pypi_urls(self._mirrors), *problem.needs.extra_indexes)
        try:
            return _compile_in_order(python, problem, indexes)
        except ConflictError as conflict:
            if problem.python == "3.6":
                conflict.remedy = "On Python 3.6, pip-tools can't backtrack; uv may find an answer."
            raise

    def _refuse_builds_in_the_cell(self, problem: Problem) -> None:
        archives = Archives(problem, pypi_index(self._mirrors), self._mirrors)
        archives.describe_the_wanted()
        if archives.described:
            names = ", ".join(name for name, _ in archives.described)
            raise InputError(
                f"pip-tools can't lock what is built against the cell: {names}", remedy=_USE_UV
            )


def _refuse_what_pip_cannot_do(problem: Problem) -> None:
    if problem.platform != host_platform():
        cause = f"lock for {problem.platform} on {host_platform()}"
    elif problem.needs.overrides:
        cause = f"override what packages declare ({', '.join(problem.needs.overrides)})"
    elif problem.as_of and problem.python in _TOOLS:
        cause = f"lock as of a date for Python {problem.python}"
    else:
        return
    raise InputError(f"pip-tools can't {cause}", remedy=_USE_UV)


def _compile_in_order(python: Path, problem: Problem, indexes: tuple[str, ...]) -> Solution:
    """Solves with the first index that knows each project, where pip takes the highest of any."""
    try:
        return _compile(python, problem, indexes[:1], [])
    except ConflictError as conflict:
        first, later = Index(indexes[:1]), Index(indexes[1:])
        if not any(later.files(name) and not first.files(name) for name in conflict.packages):
            raise
    barred: list[str] = []
    for _ in range(_MOST_ROUNDS):
        solution = _compile(python, problem, indexes, barred)
        if not (shadowing := list(_from_later_indexes(solution, indexes))):
            return solution
        barred += shadowing
    raise InputError("pip-tools can't keep to the order of your indexes", remedy=_USE_UV)


def _from_later_indexes(solution: Solution, indexes: tuple[str, ...]) -> Iterator[str]:
    """Constraints that bar each version which would shadow an earlier index."""
    readers = [Index([url]) for url in indexes]
    for name in solution.versions:
        offered = ({v for f in index.files(name) if (v := file_version(f))} for index in readers)
        first = next(filter(None, offered), set())
        unlisted = first and Version(solution.versions[name]) not in first
        if unlisted and (later := set().union(*offered) - first):
            yield name + ",".join(f"!={version}" for version in sorted(later))


def _compile(
    python: Path, problem: Problem, indexes: tuple[str, ...], barred: list[str]
) -> Solution:
    constraints = [Requirement(text) for text in problem.needs.constraints]
    # pip-tools takes an address only in a requirement. Verification drops what nothing needs.
    addresses = [str(constraint) for constraint in constraints if constraint.url]
    bounds = [_without_extras(constraint) for constraint in constraints if not constraint.url]
    entry = ("-c", _ADDRESSES_FIRST) if problem.python == "3.6" else ("-m", "piptools")
    with tempfile.TemporaryDirectory(prefix="torchproof-") as temporary:
        folder = Path(temporary)
        inputs = {
            "requirements.in": ["-c constraints.txt", *addresses, *problem.needs.requirements],
            "constraints.txt": [*bounds, *barred],
            # pip-compile keeps the pins of its output file wherever it can.
            "requirements.txt": [f"{name}=={v}" for name, v in problem.preferred.items()],
        }
        for name, lines in inputs.items():
            (folder / name).write_text("\n".join([*lines, ""]), encoding="utf-8")
        done = process.run(
            [python, *entry, "compile", *_options(problem), "requirements.in"],
            env=_environment(indexes, problem.needs.find_links, folder),
            cwd=folder,
            merge_stderr=True,
        )
        if not done.ok:
            raise _failure(without_stand_in_paths(hide_secrets(done.stdout)), indexes)
        return read_solution((folder / "requirements.txt").read_text(encoding="utf-8"))


def _without_extras(constraint: Requirement) -> str:
    marker = f"; {constraint.marker}" if constraint.marker else ""
    return f"{constraint.name}{constraint.specifier}{marker}"


def _options(problem: Problem) -> list[str]:
    options = ["--verbose", "--allow-unsafe", "--strip-extras", "--no-header"]
    options += ["--no-emit-options", "--output-file", "requirements.txt"]
    if problem.python == "3.7":  # later ones backtrack by default, and 3.6's can't
        options.append("--resolver=backtracking")
    if problem.as_of:
        options.append(f"--uploaded-prior-to={end_of(problem.as_of)}")
    if problem.wheels_only:
        options.append(f"--pip-args=--only-binary={','.join(problem.wheels_only)}")
    return options


def _environment(indexes: tuple[str, ...], links: tuple[str, ...], folder: Path) -> dict[str, str]:
    """Only the user's connection settings: their constraints would change the lock unseen."""
    env = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_DROPPED)}
    connection = settings.connection()
    chosen = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": indexes[0],
        "PIP_EXTRA_INDEX_URL": " ".join(indexes[1:]),
        "PIP_FIND_LINKS": " ".join(links),  # arguments are public, and these may hold a login
        "PIP_CERT": connection.ca_bundle,
        "PIP_CLIENT_CERT": connection.client_cert,
        "PIP_PROXY": connection.proxy,
        "PIP_TRUSTED_HOST": " ".join(connection.trusted_hosts),
        "PIP_CACHE_DIR": str(private.cache_for("pip", private.has_token(indexes + links))),
        "PIP_TOOLS_CACHE_DIR": str(folder / "cache"),  # by version alone, whatever the index
        "PIP_NO_INPUT": "1",
        "PIP_PROGRESS_BAR": "off",
        "PYTHONUTF8": "1",
    }
    return env | {name: value for name, value in chosen.items() if value}


def _failure(output: str, indexes: tuple[str, ...]) -> Exception:
    if "does not provide upload-time" in output:
        return InputError(
            "pip-tools can't lock as of a date, as an index gives no upload times",
            remedy="Use an index that gives them, or leave the date out.",
        )
    if trouble := _NETWORK_TROUBLE.search(output):
        return NetworkError(
            f"pip-tools could not download what it needs: {trouble[0][:300]}",
            remedy="Check the network and your index, proxy and certificate settings, then retry.",
        )
    if not (conflict := _conflict(output)):
        last_lines = "\n".join(line[:300] for line in output.splitlines()[-_MOST_LINES:])
        return ToolError(f"pip-tools failed:\n{last_lines}", remedy="Try the default locker, uv.")
    # pip reports an index that it can't read as one with no versions; this raises for those.
    index = Index(indexes, refresh=True)
    for name in conflict.packages:
        index.files(name)
    return conflict


def _conflict(output: str) -> ConflictError | None:
    if wants := list(dict.fromkeys(_WHO_WANTS.findall(output))):
        wants = [line.replace("The user requested", "you want") for line in wants[-_MOST_LINES:]]
        named = r"(?:^(?!you )|(?:want|depends on) (?:\(constraint\) )?)([\w.-]+)"
        names = [canonicalize_name(name) for line in wants for name in re.findall(named, line)]
        steps = ["these can't all be met:", *(f"  {line}" for line in wants)]
        return ConflictError(*steps, packages=tuple(dict.fromkeys(names)))
    if found := _WRONG_PYTHON.search(output):
        return ConflictError(found[0], packages=(canonicalize_name(found[1]),), about_python=True)
    if found := _NO_VERSION.search(output):
        parent = re.search(r"from (\w\S*==\S+?)->", found[3])
        cause = f"no release meets {found[1]}" + (f", which {parent[1]} needs" if parent else "")
        return ConflictError(cause, packages=(canonicalize_name(found[2]),))
    return None
