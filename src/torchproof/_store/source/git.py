"""Keeps a copy of each git repository in the cache, names its commits and checks them out."""

import base64
import contextlib
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from torchproof._errors import InputError, NetworkError, ToolError
from torchproof._store import holds
from torchproof._store.uv import DISK_FULL, shorten
from torchproof._system import disk, process
from torchproof._system.files import shown, work_dir
from torchproof._system.redact import (
    hide_secrets,
    learn,
    with_tokens,
    without_credentials,
    without_query_token,
)

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# git sets these for its hooks, and they would turn every command on the user's own repository.
_OF_A_HOOK = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_BUILT = re.compile(r"\?\? (?:.*/)?(?:build/|\.eggs/|__pycache__/|.*\.(?:egg-info/|so|pyd|pyc))")
_NO_SUCH_REF = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|invalid refspec"
)

log = logging.getLogger(__name__)


class GitAddress(NamedTuple):
    url: str  # as written, with any login
    ref: str = ""
    subdirectory: str = ""

    @property
    def location(self) -> str:
        """The address as a lock keeps it. A `${NAME}` stays, for pip too to fill in."""
        if re.match(r"ssh://[\w.-]+@|\w+://(?:[\w.-]+:|\$\{\w+\}:)?\$\{\w+\}@", self.url):
            return self.url
        return without_query_token(without_credentials(learn(self.url, index=False)))


def git_address(text: str) -> GitAddress | None:
    """Reads pip's `git+URL@REF#subdirectory=DIR`. None for any other address."""
    if not re.match(r"git[+@]|git://", text):
        return None
    address, _, fragment = text.removeprefix("git+").partition("#")
    if "://" not in address:  # as scp has it, or a bare path
        scp = re.fullmatch(r"([\w.-]+@[\w.-]+):(.*)", address)
        address = f"ssh://{scp[1]}/{scp[2]}" if scp else f"file://{address.removeprefix('file:')}"
    server, path = re.split(
        r"(?<![:/])(?=/)|(?<=://)(?=/)|$", learn(address, index=False), maxsplit=1
    )
    repository, ref = path.rsplit("@", 1) if "@" in path else (path, "")
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0].strip("/")
    # Encoding a login spoils a variable in it.
    server = re.sub(r"%24%7B(\w+)%7D", r"${\1}", server)
    return GitAddress(server + repository, unquote(ref), subdirectory)


class Repository:
    def __init__(self, address: GitAddress) -> None:
        self._shown = hide_secrets(address.location)
        filled = urlsplit(learn(with_tokens(os.path.expandvars(address.url)), index=False))
        is_web = filled.scheme in ("http", "https")
        self._login, _, server = (
            filled.netloc.rpartition("@") if is_web else ("", "", filled.netloc)
        )
        self._url = filled._replace(netloc=server).geturl()
        self._key = f"git-{hashlib.sha256(address.location.encode()).hexdigest()[:16]}"
        self._mirror = work_dir("git") / self._key

    def commit_of(self, ref: str, day: date | None) -> str:
        """The commit that a branch, tag or hash names now, or that a branch had on that day."""
        with self._held():
            if _COMMIT.fullmatch(ref) and self._find(ref):
                return ref
            self._fetch(*_REFS, *([] if ref else ["+HEAD:refs/default"]))
            name = ref or "refs/default"
            if not (commit := self._find(name) or self._fetch_one(name)):
                raise InputError(
                    f'it has no branch, tag or commit "{ref}"',
                    where=self._shown,
                    remedy="Correct what follows the @.",
                )
            if not day or (ref and not self._find(f"refs/heads/{ref}")):
                return commit
            flags = ("-1", "--first-parent", f"--until={day}T23:59:59Z")
            if dated := self._git("rev-list", *flags, commit).stdout.strip():
                return dated
        cause = f"{ref or 'its default branch'} had no commit on {day}, the as-of date"
        raise InputError(cause, where=self._shown, remedy="Name a commit after the @.")

    def check_out(self, commit: str, folder: Path) -> None:
        with self._held():
            if not self._find(commit):
                self._fetch(*_REFS)
            if not (self._find(commit) or self._fetch_one(commit)):
                remedy = "Its history was rewritten. `torchproof lock --upgrade` takes today's."
                raise ToolError(f"it has no commit {commit}", where=self._shown, remedy=remedy)
            self._git("update-ref", f"refs/locked/{commit}", commit)  # keeps it from git's gc
            self._must(self._git("clone", "--no-checkout", "--", self._mirror, folder))
        # Relative submodules and large files are fetched from the origin.
        self._must(self._git("remote", "set-url", "--", "origin", self._url, cwd=folder))
        self._must(self._git("checkout", "--detach", commit, cwd=folder))
        self._git("update-ref", "refs/remotes/origin/locked", commit, cwd=folder)  # no local work
        if (folder / ".gitmodules").exists():
            local = ["-c", "protocol.file.allow=always"] if self._url.startswith("file:") else []
            update = ("submodule", "update", "--init", "--recursive")
            self._reached(self._git(*local, *update, cwd=folder))
        stored = without_query_token(without_credentials(self._url))
        self._git("remote", "set-url", "--", "origin", stored, cwd=folder)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        if not shutil.which("git"):
            raise ToolError(
                "it takes git, which is not on PATH", where=self._shown, remedy="Install git."
            )
        with holds.gate(self._key):
            self._mirror.mkdir(parents=True, exist_ok=True)
            for left in self._mirror.rglob("*.lock"):  # by a git that was killed
                left.unlink()
            self._must(self._git("init", "--bare", "."))
            yield

    def _find(self, name: str) -> str:
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return self._git(*verify).stdout.strip()

    def _fetch(self, *refs: str) -> None:
        log.info("fetching %s", self._shown)
        self._reached(
            self._git("fetch", "--prune", "--no-write-fetch-head", "--", self._url, *refs)
        )

    def _fetch_one(self, name: str) -> str:
        """What no branch or tag leads to, such as a pull request's commit."""
        done = self._git("fetch", "--no-write-fetch-head", "--", self._url, f"+{name}:refs/asked")
        if not done.ok and _NO_SUCH_REF.search(done.stderr):
            return ""
        self._reached(done)
        return self._find("refs/asked")

    def _git(self, *arguments: str | Path, cwd: Path | None = None) -> process.Finished:
        env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
        env = {"GIT_HTTP_LOW_SPEED_LIMIT": "200", "GIT_HTTP_LOW_SPEED_TIME": "70"} | env
        env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        settings = {"core.hooksPath": os.devnull, "safe.bareRepository": "all"}
        if self._login:  # by variable, since arguments are public
            pair = unquote(self._login if ":" in self._login else f"{self._login}:")
            server = urlsplit(self._url)._replace(path="/", query="").geturl()
            header = f"Authorization: Basic {base64.b64encode(pair.encode()).decode()}"
            settings[f"http.{server}.extraHeader"] = header
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(settings.items(), start=first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(first + len(settings))
        with process.waiting_for(self._shown):
            return process.run(["git", *arguments], env=env, cwd=cwd or self._mirror)

    def _reached(self, done: process.Finished) -> None:
        if not done.ok and not DISK_FULL.search(done.stderr):
            remedy = "Check the address, the network and git's login for it, then retry."
            cause = f"git can't fetch it: {_complaint(done)}"
            raise NetworkError(cause, where=self._shown, remedy=remedy)
        self._must(done)

    def _must(self, done: process.Finished) -> None:
        if DISK_FULL.search(done.stderr):
            raise disk.DiskFullError
        if not done.ok:
            raise ToolError(f"git failed: {_complaint(done)}", where=self._shown)


def refuse_to_lose_work(checkout: Path) -> None:
    """Before an editable checkout is replaced."""
    if not (checkout / ".git").exists():
        return
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    status = process.run(["git", "status", "--porcelain"], env=env, cwd=checkout)
    edits = [line for line in status.stdout.splitlines() if not _BUILT.fullmatch(line)]
    unpushed = ["git", "rev-list", "-1", "--all", "--not", "--remotes", "--tags"]
    if edits or not status.ok or process.run(unpushed, env=env, cwd=checkout).stdout:
        cause = "this checkout has edits or commits of yours, and would have to be replaced"
        remedy = "Push them or move the folder away, then try again."
        raise InputError(cause, where=shown(checkout), remedy=remedy)


def _complaint(done: process.Finished) -> str:
    lines = (line for line in done.stderr.splitlines() if not line.startswith(("Clon", "Submod")))
    return shorten(next(lines, "").removeprefix("fatal: ")) or f"exit code {done.returncode}"
