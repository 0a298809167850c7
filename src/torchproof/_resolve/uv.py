"""The default locker. uv resolves for any OS and any past date."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._errors import NetworkError, TorchproofError
from torchproof._index import private, settings
from torchproof._index.index import pypi_index
from torchproof._model.config import Mirrors
from torchproof._model.spelling import name_of
from torchproof._model.wheels import NEWEST_SYSTEMS, Target
from torchproof._records.locks import asker_in
from torchproof._resolve.problem import ConflictError, Problem, Solution, without_stand_in_paths
from torchproof._resolve.source.archives import Archives
from torchproof._resolve.verify import applicable, parse_leniently
from torchproof._store.pythons import find_interpreter
from torchproof._store.uv import BuildError, run_uv, uv_failure
from torchproof._system import process
from torchproof._system.disk import DiskFullError
from torchproof._system.redact import hide_secrets

_KNOWN_GLIBCS = ("2.17", "2.28", *(f"2.{minor}" for minor in range(31, 41)))
_NAMED = re.compile(
    r"(?:Because|and|only|on|of|require|that|for) `?([A-Za-z0-9][\w.-]*\w|\w)(?=[\[{<>=!~` ,.])"
)
_PROSE = frozenset(
    "a abi all any are because can depends its no one only python requested that the there we"  # noqa: SIM905
    " wheels you your".split()
)
_NONE_OF = "there (?:is no version|are no versions) of"
_MOST_LINES = 6
_MOST_ARCHIVES = 40
_LAST_DAY = date(9000, 1, 1)  # 9999-12-31, a common way to write "never", has no next day


class UvLocker:
    def __init__(self, mirrors: Mirrors, *, refresh: bool = False) -> None:
        self._mirrors, self._refresh = mirrors, refresh
        self._index = pypi_index(mirrors, refresh=refresh)

    def solve(self, problem: Problem) -> Solution:
        archives = Archives(problem, self._index, self._mirrors)
        archives.describe_the_wanted()
        builder, tried_its_own = Path(sys.executable), False
        with tempfile.TemporaryDirectory(prefix="torchproof-") as name:
            folder = Path(name)
            while not (done := self._compile(problem, folder, builder, archives)).ok:
                error = uv_failure(done, installing=False)
                if not isinstance(error, BuildError):
                    raise _failure(done, problem)
                failed = applicable([error.release], Target(problem.python, problem.platform))
                if any(map(archives.describe, failed)) and len(archives.described) < _MOST_ARCHIVES:
                    continue
                if tried_its_own:
                    raise _failure(done, problem)
                # An old setup.py often runs only on a Python of its own time.
                builder, tried_its_own = find_interpreter(problem.python, self._mirrors), True
            return read_solution((folder / "pins.txt").read_text("utf-8"))

    def _compile(
        self, problem: Problem, folder: Path, builder: Path, archives: Archives
    ) -> process.Finished:
        needs, target = problem.needs, Target(problem.python, problem.platform)
        _write(folder / "wanted.in", needs.requirements)
        _write(folder / "constraints.in", needs.constraints)
        _write(folder / "overrides.in", needs.overrides)
        _write(folder / "pins.txt", (f"{n}=={v}" for n, v in problem.preferred.items()))
        _write(folder / "building.in", ["torch<0"])  # no setup.py is worth gigabytes of torch
        (folder / "uv.toml").write_text(_described(archives), encoding="utf-8")
        system = problem.system or NEWEST_SYSTEMS[problem.platform.os]
        arguments: list[str | Path] = [
            *("pip", "compile", "wanted.in", "-c", "constraints.in", "--overrides", "overrides.in"),
            *("-o", "pins.txt", "--quiet", "--no-header", "--no-sources"),
            *("--build-constraints", "building.in", "--config-file", "uv.toml"),
            *("--python", builder, "--python-version", target.full_python),
            *("--python-platform", _triple(problem, system)),
            *(f"--only-binary={name}" for name in problem.wheels_only),
            *(["--refresh"] if self._refresh else []),
        ]
        if problem.as_of:
            arguments.append(f"--exclude-newer={end_of(problem.as_of)}")
        variables = {"MACOSX_DEPLOYMENT_TARGET": system} if problem.platform.os == "macos" else {}
        if needs.find_links:
            variables["UV_FIND_LINKS"] = ",".join(needs.find_links)
        indexes = (*settings.pypi_urls(self._mirrors), *needs.extra_indexes)
        secret = private.has_token((*indexes, *needs.find_links, *needs.requirements))
        variables["UV_CACHE_DIR"] = str(private.cache_for("uv", secret))
        # Several of these run at once, and a burst of lookups makes resolvers drop some for 5 s.
        variables["UV_CONCURRENT_DOWNLOADS"] = os.environ.get("UV_CONCURRENT_DOWNLOADS", "8")
        return run_uv(arguments, indexes=indexes, cwd=folder, variables=variables)


def end_of(day: date) -> str:
    return f"{min(day, _LAST_DAY) + timedelta(days=1)}T00:00:00Z"


def read_solution(text: str) -> Solution:
    """Reads the pins of a compiled requirements file."""
    versions, urls = {}, {}
    askers: dict[str, list[str]] = {}
    name = ""
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith(("#", "-")):
            requirement = Requirement(line)
            name = str(canonicalize_name(requirement.name))
            if requirement.url:
                urls[name] = requirement.url
            else:
                versions[name] = next(iter(requirement.specifier)).version
        elif asker := asker_in(line):
            askers.setdefault(name, []).append(name_of(asker))
    return Solution(versions, urls, askers)


def _described(archives: Archives) -> str:
    entries = [
        {
            "name": name,
            "version": str(version),
            "requires-dist": [str(r) for text in metadata.requires if (r := parse_leniently(text))],
            "provides-extras": list(metadata.extras),
        }
        for (name, version), metadata in archives.described.items()
    ]
    return tomlkit.dumps({"dependency-metadata": entries})


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _triple(problem: Problem, system: str) -> str:
    arch = problem.platform.arch.replace("arm64", "aarch64")
    if problem.platform.os != "linux":
        vendor = "pc-windows-msvc" if problem.platform.os == "windows" else "apple-darwin"
        return f"{arch}-{vendor}"
    glibc = next((g for g in _KNOWN_GLIBCS if Version(g) >= Version(system)), _KNOWN_GLIBCS[-1])
    return f"{arch}-manylinux_{glibc.replace('.', '_')}"


def _failure(done: process.Finished, problem: Problem) -> TorchproofError:
    error = uv_failure(done, installing=False)
    if isinstance(error, BuildError):
        cause = f"{error.release} has no wheel, and its source doesn't build: {error.last_words}"
        return ConflictError(cause, packages=error.chain)
    if "No solution found" not in done.stderr or isinstance(error, NetworkError | DiskFullError):
        return error
    text = without_stand_in_paths(hide_secrets(done.stderr))
    return _conflict(
        re.sub(rf"(>=)?{re.escape(problem.python)}\.99", problem.python, text), problem
    )


def _conflict(text: str, problem: Problem) -> ConflictError:
    body, *hints = text.partition("cause:")[2].split("\nhint:")
    # uv lists versions one a line; a sentence starts with "Because" or "And because".
    sentences = re.split(r"\s+(?=(?:And b|B)ecause )", " ".join(body.split()))
    names = (canonicalize_name(name) for name in _NAMED.findall(" ".join(sentences)))
    packages = tuple(dict.fromkeys(str(name) for name in names if name not in _PROSE))
    if len(sentences) > _MOST_LINES:
        sentences[1 : 2 - _MOST_LINES] = ["..."]
    lines = [line if len(line) < 400 else f"{line[:200]} ... {line[-180:]}" for line in sentences]
    lines += [hint.strip() for hint in hints if hint.strip().startswith("Wheels are available")][:2]
    told = "\n".join(lines)
    return ConflictError(
        *(_with_stand_ins(line, problem) for line in lines),
        packages=packages,
        about_python="Python" in told,
        lacking=tuple(dict.fromkeys(map(name_of, re.findall(rf"{_NONE_OF} ([\w.-]*\w)", told)))),
    )


def _with_stand_ins(sentence: str, problem: Problem) -> str:
    """Rewords a sentence in which uv takes a stand-in for the only release that there is."""
    for name, version in problem.stand_ins.items():
        lacking = rf"{_NONE_OF} {name}[=<>!{{][^ ]*(?:, [<>][^ ]*)*"
        only = rf"only {name}[=<>][^ ]* is available"
        sentence = re.sub(f"{lacking}|{only}", f"this cell has {name} {version}", sentence)
    return sentence
