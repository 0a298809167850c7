"""The user's pip and uv settings: indexes, proxy and certificates."""

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
import platformdirs

from torchproof._index.private import learn_settings
from torchproof._model.config import PYTORCH_INDEX, Mirrors
from torchproof._model.variant import VARIANT
from torchproof._system.files import decode_text
from torchproof._system.redact import learn, with_tokens


@dataclass(frozen=True)
class Connection:
    ca_bundle: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()


def connection() -> Connection:
    pip = _pip_settings()
    bundles = (os.environ.get("REQUESTS_CA_BUNDLE"), os.environ.get("SSL_CERT_FILE"))
    insecure = f"{pip.get('trusted-host', '')} {os.environ.get('UV_INSECURE_HOST', '')}"
    return Connection(
        ca_bundle=pip.get("cert") or next(filter(None, bundles), None),
        client_cert=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
        proxy=learn(pip.get("proxy", "")) or None,
        trusted_hosts=tuple(insecure.split()),
    )


def pypi_urls(mirrors: Mirrors) -> tuple[str, ...]:
    """Indexes in order: the first that knows a package is the only one used for it."""
    if mirrors.pypi:
        return (learn(mirrors.pypi).rstrip("/"),)
    pip, uv, env = _pip_settings(), _uv_settings(), os.environ
    named = [entry for entry in uv.get("index", []) if not entry.get("explicit")]
    defaults = (
        env.get("UV_DEFAULT_INDEX"),
        env.get("UV_INDEX_URL"),
        env.get("PIP_INDEX_URL"),
        *(entry.get("url") for entry in named if entry.get("default")),
        uv.get("index-url"),
        uv.get("pip", {}).get("index-url"),
        pip.get("index-url"),
    )
    # uv ranks its extra indexes above the default. pip ranks none, so its extras go last,
    # where they can't shadow a package.
    urls = [
        *learn(f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}").split(),
        *(entry["url"] for entry in named if "url" in entry and not entry.get("default")),
        *uv.get("extra-index-url", []),
        next(filter(None, defaults), None) or public_index(),
        *filterfalse(_is_missing_folder, learn(pip.get("extra-index-url", "")).split()),
    ]
    return tuple(dict.fromkeys(_as_url(url) for url in urls))


def pytorch_address(mirrors: Mirrors) -> str:
    """As the user gave it, which may be one variant's folder."""
    return learn(mirrors.pytorch or PYTORCH_INDEX).rstrip("/")


def pytorch_url(mirrors: Mirrors) -> str:
    """The folder that holds the variants."""
    return re.sub(rf"(?<!/)/(?:{VARIANT})$", "", pytorch_address(mirrors))


def with_credentials(url: str, indexes: Iterable[str]) -> str:
    """A stored address with its tokens, and its server's login among `indexes`. Never store it."""
    url = with_tokens(url)
    parts = urlsplit(url)
    for index in map(urlsplit, indexes):
        login, _, server = index.netloc.rpartition("@")
        if login and (index.scheme, server) == (parts.scheme, parts.netloc):
            return parts._replace(netloc=index.netloc).geturl()
    return url


def learn_secrets() -> None:
    learn_settings([_pip_settings(), _uv_settings()])


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def public_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import, and often not needed

    return PYPI_SIMPLE_ENDPOINT


def _is_missing_folder(url: str) -> bool:
    folder = local_path(_as_url(url))
    return folder is not None and not folder.is_dir()


def _as_url(location: str) -> str:
    name, _, rest = location.partition("=")
    if "://" in rest and "://" not in name:  # uv's `name=url`
        location = rest
    return learn(location).rstrip("/") if "://" in location else Path(location).absolute().as_uri()


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files():
        with contextlib.suppress(OSError, configparser.Error):
            parser.read_string(decode_text(path.read_bytes()))
    found = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    found += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in found if value}


def _pip_files() -> list[Path]:
    """pip's settings files, in its own order, in which later files win."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    windows = sys.platform == "win32"
    name = "pip.ini" if windows else "pip.conf"
    shared = platformdirs.site_config_dir("pip", appauthor=False, multipath=True)
    folders = [*map(Path, shared.split(os.pathsep)), Path("/etc")]
    if not (chosen and Path(chosen).exists()):
        folders += [Path.home() / ("pip" if windows else ".pip"), Path.home() / ".config/pip"]
        folders.append(platformdirs.user_config_path("pip", appauthor=False, roaming=True))
    files = [folder / name for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files


def _uv_settings() -> dict[str, Any]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        files = []
    else:
        user = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
        folders = (Path("/etc/uv"), Path(user or Path.home() / ".config", "uv"), Path.cwd())
        files = [folder / "uv.toml" for folder in folders]
    merged: dict[str, Any] = {}
    for path in files:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            merged |= msgspec.toml.decode(decode_text(path.read_bytes()))
    return merged
