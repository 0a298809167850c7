"""The secrets of private indexes: where the user keeps them, and where tools leave them."""

import atexit
import contextlib
import functools
import hashlib
import netrc
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchproof._system import redact
from torchproof._system.files import work_dir, write_atomic

# Where uv notes the address that a page or a file came from.
_UV_RECORDS = (
    *("simple-v*/**/*.rkyv", "flat-index-v*/**/*.msgpack", "wheels-v*/**/*.http"),
    *("wheels-v*/**/*.msgpack", "sdists-v*/**/*.http"),
)
# From the folder of the interpreter: POSIX, a Windows venv, conda on Windows.
_SITES = ("../lib/*/site-packages", "../Lib/site-packages", "Lib/site-packages")


def learn_settings(value: object) -> None:
    """Notes the secrets of every address in a tool's settings, used by torchproof or not."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            learn_settings(item)
    elif isinstance(value, str) and "://" in value:
        redact.learn(os.path.expandvars(value))


def learn_netrc() -> None:
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        for _, _, password in netrc.netrc(os.environ.get("NETRC")).hosts.values():
            redact.learn_password(password or "")


def cache_for(tool: str, private: bool) -> Path:
    """A tool's cache. It holds addresses, so that of a `private` one ends with the process."""
    return _passing_folder() / tool if private else work_dir(tool)


def has_token(urls: Iterable[str]) -> bool:
    """Whether a path or query has a token, which uv and pip don't guard as they do a login."""
    stored = (redact.without_credentials(url) for url in urls)
    return any(redact.token_variables(url) or redact.hide_secrets(url) != url for url in stored)


@contextlib.contextmanager
def uv_cache_unblotted(cache: Path) -> Iterator[None]:
    """Lets uv's cache of installs, which has to last, hold tokens only while uv runs.

    They are put back for that time, since uv downloads a file again if its address differs.
    """

    def records() -> Iterator[Path]:
        return (path for pattern in _UV_RECORDS for path in cache.glob(pattern))

    _replace(records(), {blot: token for token, blot in _blots().items()})
    try:
        yield
    finally:
        _replace(records(), _blots())


def blot_origins(python: Path) -> None:
    """Blots the tokens in the addresses that an installer notes as its packages' origins."""
    patterns = (f"{site}/*.dist-info/direct_url.json" for site in _SITES)
    _replace((path for pattern in patterns for path in python.parent.glob(pattern)), _blots())


def _blots() -> dict[bytes, bytes]:
    """Each token's stand-in. It has the token's length, which keeps a binary file readable."""
    tokens = [token.encode() for token in redact.path_tokens()]
    return {t: hashlib.shake_256(t).hexdigest(len(t))[: len(t)].encode() for t in tokens}


def _replace(paths: Iterable[Path], folders: dict[bytes, bytes]) -> None:
    for path in list(paths) if folders else ():
        with contextlib.suppress(OSError):  # another uv may be replacing it
            content = changed = path.read_bytes()
            for old, new in folders.items():
                changed = changed.replace(b"/%b/" % old, b"/%b/" % new)
            if changed != content:
                write_atomic(path, changed, durable=False)


@functools.cache
def _passing_folder() -> Path:
    """A folder that this user alone can read, and that is gone when the process ends."""
    folder = tempfile.mkdtemp(prefix="torchproof-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
