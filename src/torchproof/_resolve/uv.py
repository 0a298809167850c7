"""The default locker. uv resolves for any OS and any past date."""

import re
import sys
import tempfile
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._errors import NetworkError, ToolError, TorchproofError
from torchproof._index import settings
from torchproof._model.config import Mirrors
from torchproof._model.wheels import BASELINES, Target
from torchproof._resolve.problem import ConflictError, Problem, Solution
from torchproof._store.uv import run_uv
from torchproof._system import process
from torchproof._system.redact import hide_secrets

_KNOWN_GLIBCS = ("2.17", "2.28", *(f"2.{minor}" for minor in range(31, 41)))
_NETWORK_TROUBLE = re.compile(
    r"Failed to (fetch|download)(?! and build)|Request failed|error sending request|HTTP status"
    r"|401 Unauthorized|403 Forbidden|could not be queried|Could not fetch URL"
)
_DISK_TROUBLE = re.compile(r"No space left|Read-only file system|quota exceeded|os error 13")
_BUILD_FAILURE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)([^`]*)`")
_NAMED = re.compile(
    r"(?:Because|and|only|on|of|require|that|for) `?([A-Za-z0-9][\w.-]*\w|\w)(?=[\[{<>=!~` ,.])"
)
_PROSE = frozenset(
    [
        "a",
        "all",
        "any",
        "are",
        "because",
        "can",
        "depends",
        "its",
        "no",
        "one",
        "only",
        "python",
        "requested",
        "that",
        "the",
        "there",
        "we",
        "wheels",
        "you",
        "your",
    ]
)
_MOST_LINES = 6
_LAST_DAY = date(9000, 1, 1)  # 9999-12-31, a common way to write "never", has no next day


class UvLocker:
    def __init__(self, mirrors: Mirrors, *, refresh: bool = False) -> None:
        self._mirrors, self._refresh = mirrors, refresh

    def solve(self, problem: Problem) -> Solution:
        with tempfile.TemporaryDirectory(prefix="torchproof-") as name:
            folder = Path(name)
            done = self._compile(problem, folder, Path(sys.executable))
            if _BUILD_FAILURE.search(done.stderr) and not _NETWORK_TROUBLE.search(done.stderr):
                # An old setup.py often runs only on a Python of its own time.
                from torchproof._store.pythons import find_interpreter

                interpreter = find_interpreter(problem.python, self._mirrors)
                done = self._compile(problem, folder, interpreter)
            if not done.ok:
                raise _failure(done.stderr, problem)
            return read_solution((folder / "pins.txt").read_text("utf-8"))

    def _compile(self, problem: Problem, folder: Path, builder: Path) -> process.Finished:
        needs, target = problem.needs, Target(problem.python, problem.platform)
        _write(folder / "wanted.in", needs.requirements)
        _write(folder / "constraints.in", needs.constraints)
        _write(folder / "overrides.in", needs.overrides)
        _write(folder / "pins.txt", (f"{n}=={v}" for n, v in problem.preferred.items()))
        system = problem.system or BASELINES[problem.platform.os]
        arguments: list[str | Path] = [
            *("pip", "compile", "wanted.in", "-c", "constraints.in", "--overrides", "overrides.in"),
            *("-o", "pins.txt", "--quiet", "--no-header", "--no-annotate", "--no-sources"),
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
        return run_uv(arguments, indexes=indexes, cwd=folder, variables=variables)


def end_of(day: date) -> str:
    return f"{min(day, _LAST_DAY) + timedelta(days=1)}T00:00:00Z"


def read_solution(text: str) -> Solution:
    """Reads the pins of a compiled requirements file."""
    versions, urls = {}, {}
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith(("#", "-")):
            requirement = Requirement(line)
            name = str(canonicalize_name(requirement.name))
            if requirement.url:
                urls[name] = requirement.url
            else:
                versions[name] = next(iter(requirement.specifier)).version
    return Solution(versions, urls)


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _triple(problem: Problem, system: str) -> str:
    arch = problem.platform.arch.replace("arm64", "aarch64")
    if problem.platform.os != "linux":
        vendor = "pc-windows-msvc" if problem.platform.os == "windows" else "apple-darwin"
        return f"{arch}-{vendor}"
    glibc = next((g for g in _KNOWN_GLIBCS if Version(g) >= Version(system)), _KNOWN_GLIBCS[-1])
    return f"{arch}-manylinux_{glibc.replace('.', '_')}"


def _failure(stderr: str, problem: Problem) -> TorchproofError:
    text = hide_secrets(stderr).replace(f">={problem.python}.99", problem.python)
    text = text.replace(f"{problem.python}.99", problem.python)
    if _DISK_TROUBLE.search(text):
        remedy = "Free some space, or set TORCHPROOF_CACHE to a folder you can write to."
        return ToolError(f"uv could not write its files: {_headlines(text)}", remedy=remedy)
    if _NETWORK_TROUBLE.search(text):
        remedy = "Check the network and your index settings, then retry."
        return NetworkError(f"the index could not be read: {_headlines(text)}", remedy=remedy)
    if build := _BUILD_FAILURE.search(text):
        said = [line.strip() for line in text.split("\nhint:")[0].splitlines() if line.strip()]
        last_words = next((line for line in reversed(said) if "Error" in line), said[-1])
        cause = f"{build[1]}{build[2]} has no wheel, and its source doesn't build: {last_words}"
        # uv's hint traces it back to the requirement that brought it in.
        chain = re.findall(r"`([\w.-]+)", text.partition("was included because")[2].split("\n")[0])
        names = dict.fromkeys(map(canonicalize_name, [build[1], *chain]))
        return ConflictError(cause, packages=tuple(names))
    if "No solution found" in text:
        return _conflict(text)
    return ToolError(f"uv failed: {_headlines(text)}")


def _conflict(text: str) -> ConflictError:
    body, *hints = text.partition("cause:")[2].split("\nhint:")
    # uv lists versions one a line; a sentence starts with "Because" or "And because".
    sentences = re.split(r"\s+(?=(?:And b|B)ecause )", " ".join(body.split()))
    names = (canonicalize_name(name) for name in _NAMED.findall(" ".join(sentences)))
    packages = tuple(dict.fromkeys(str(name) for name in names if name not in _PROSE))
    if len(sentences) > _MOST_LINES:
        sentences[1 : 2 - _MOST_LINES] = ["..."]
    lines = [line if len(line) < 400 else f"{line[:200]} ... {line[-180:]}" for line in sentences]
    lines += [hint.strip() for hint in hints if hint.strip().startswith("Wheels are available")][:2]
    return ConflictError("\n".join(lines), packages=packages)


def _headlines(text: str) -> str:
    lines = re.findall(r"^\s*(?:error|cause|hint): (.*)", text, re.MULTILINE) or [text.strip()]
    return "; ".join(dict.fromkeys([*lines[:2], lines[-1]]))
