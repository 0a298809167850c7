"""Runs uv with torchproof's cache and the user's connection settings, and reads its errors."""

import dataclasses
import os
import re
import sysconfig
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from torchproof._errors import NetworkError, ToolError
from torchproof._index import settings
from torchproof._system import process
from torchproof._system.disk import UNWRITABLE_REMEDY, DiskFullError
from torchproof._system.files import work_dir
from torchproof._system.redact import hide_secrets

# Other UV_* variables change what is resolved or where it goes, so a lock would not be repeatable.
_KEPT = ("UV_HTTP_", "UV_CONCURRENT_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_KEYRING_PROVIDER")
_DROPPED = ("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "FORCE_COLOR")

# Before Python 3.12 the first call fills a table in place, and a second thread, looking for uv
# meanwhile, reads it half empty. So it is filled here, before any thread starts.
sysconfig.get_config_vars()

DISK_FULL = re.compile(r"No space left on device|quota exceeded|not enough space on the disk", re.I)

_NETWORK = re.compile(
    r"Failed to fetch|error sending request|HTTP status|Request failed|network timeout"
    r"|error (?:decoding|reading a) (?:response )?body|end of file before message"
    r"|could not be queried|lack of valid authentication|Unauthorized|Forbidden"
    r"|Could not fetch URL"
)
_OWN_DOWNLOAD = re.compile(
    r"urlopen error|Download error on|ConnectionError|Could not resolve host"
)
_UNWRITABLE = re.compile(r"Read-only file system|\(os error 13\)")
# Not error 2: a build that lacks one of its tools ends in "no such file".
_HOST = re.compile(
    r"\(os error (?!2\))\d+\)|signal: \d+|MemoryError|Killed signal|Cannot allocate memory"
)
_BUILD = re.compile(r"Failed to (?:download and )?build `(([\w.-]+)[^`]*)`")
_UNFIT = re.compile(
    r"no wheels with a matching|has no usable wheels|does not satisfy Python|requires Python"
    r"|is not compatible with|incompatible with the current|The wheel is invalid|invalid package"
)
_MISSING = re.compile(r"was not found in the (?:package registry|cache)|there is no version of")
_LAST_WORDS = re.compile(r"^\s*((?:[\w.]*(?:Error|Exception)|.*\berror): .+)$", re.MULTILINE)
_LONGEST_CAUSE = 600


def run_uv(
    arguments: Sequence[str | Path],
    *,
    indexes: Sequence[str] = (),
    cwd: Path | None = None,
    variables: dict[str, str] | None = None,
    doing: str = "uv",
    listener: process.OnOutput | None = None,
) -> process.Finished:
    # `indexes` are in order of priority. They go by variable, since arguments are public.
    env = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not name.startswith(_DROPPED)
    }
    env |= {"UV_CACHE_DIR": str(work_dir("uv")), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    env |= {"UV_NO_CONFIG": "1", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
    if indexes:
        env["UV_DEFAULT_INDEX"] = indexes[-1]
    if indexes[:-1]:
        env["UV_INDEX"] = " ".join(indexes[:-1])
    connection = settings.connection()
    optional = {
        "SSL_CERT_FILE": connection.ca_bundle,
        "SSL_CLIENT_CERT": connection.client_cert,
        "HTTP_PROXY": connection.proxy,
        "HTTPS_PROXY": connection.proxy,
        "UV_INSECURE_HOST": " ".join(connection.trusted_hosts),
    }
    env |= {name: value for name, value in optional.items() if value}
    run = partial(process.run, [find_uv_bin(), *arguments], env=env | (variables or {}), cwd=cwd)
    if listener:  # it shows that uv is at work
        done = run(merge_stderr=True, on_output=listener)
        return dataclasses.replace(done, stderr=done.stdout)
    with process.waiting_for(doing):
        return run()


class UninstallableError(ToolError):
    """The lock's own files don't install on this host, as when an sdist fails to build."""


class BuildError(UninstallableError):
    """A source archive's own build failed."""

    def __init__(self, release: str, last_words: str, chain: tuple[str, ...]) -> None:
        super().__init__(f"{release} failed to build from source: {last_words}")
        self.release, self.last_words = release, last_words
        self.chain = chain  # its name, then those of the packages that brought it in


class NotOnIndexError(ToolError):
    """The index lacks a locked release, which says nothing about the cell."""


class HashMismatchError(ToolError):
    def __init__(self, file: str, expected: str, got: str) -> None:
        super().__init__(
            f"the hash of {file} does not match the lock: expected {expected}, got {got}",
            remedy="The file was not installed. Check the index or mirror; if the file was "
            "replaced on purpose, run `torchproof lock --upgrade`.",
        )


def uv_failure(finished: process.Finished, *, installing: bool = True) -> ToolError:
    """Says whose failure it was. What is not recognised is ours, so it never becomes a verdict.

    A source that can't fetch what it needs built when it was locked, so in an install the network
    or the index has failed. While locking, its address may have been dead for years.
    """
    output = hide_secrets(finished.stderr)
    report = re.split(r"(?m)^(?=error: |\s*\u00d7 )", output, maxsplit=1)[-1]
    cause = shorten(report) or f"it exited with {finished.returncode}"
    if DISK_FULL.search(report):
        return DiskFullError()
    if _UNWRITABLE.search(report):
        return ToolError(f"uv could not write its files: {cause}", remedy=UNWRITABLE_REMEDY)
    if found := re.search(r"(?s)Hash mismatch for `(.+?)`.*?(sha256:\w+).*(sha256:\w+)", report):
        return HashMismatchError(*found.groups())
    if _NETWORK.search(report) or (installing and _OWN_DOWNLOAD.search(report)):
        remedy = "Check the network and your index, login, proxy and certificates, then retry."
        return NetworkError(f"the index could not be read: {cause}", remedy=remedy)
    if _HOST.search(report):
        return ToolError(f"uv failed: {cause}")
    if (build := _BUILD.search(report)) and not (installing and _MISSING.search(report)):
        return _build_error(build, report)
    if _MISSING.search(report):
        remedy = "Check that this is the index that the lock came from."
        return NotOnIndexError(cause, remedy=remedy)
    if _UNFIT.search(report):
        return UninstallableError(cause)
    return ToolError(f"uv failed: {cause}")


def _build_error(build: re.Match[str], report: str) -> BuildError:
    parents = re.findall(r"`([\w.-]+)", report.partition("was included because")[2].split("\n")[0])
    chain = dict.fromkeys(map(canonicalize_name, [build[2], *parents]))
    return BuildError(build[1], last_words(report[build.end() :]), tuple(chain))


def last_words(output: str) -> str:
    """Why a build failed: a compiler's first error, or else the script's last."""
    output = output.partition("hint: ")[0]
    said = [line for line in _LAST_WORDS.findall(output) if not line.startswith("error: Failed to")]
    compilers = [line for line in said if re.search(r"[:(]\d+\)?: (?:fatal )?error", line)]
    compilers += re.findall(r"\bld(?:\.\w+)?: cannot find .+", output)
    return shorten(compilers[0] if compilers else [output, *said][-1])


def shorten(report: str) -> str:
    """One line, without the frame that uv draws round its errors."""
    text = re.sub(r"(?m)^\s*(?:[\u2500-\u25b6]+|Caused by:|cause:)", ";", hide_secrets(report))
    text = " ".join(text.split()).replace(" ;", ";").lstrip("\u00d7 ;").removeprefix("error: ")
    half = _LONGEST_CAUSE // 2
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:half]} ... {text[-half:]}"
