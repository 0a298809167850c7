"""Where a runner can get this torchproof. Never a bare name, which anyone could register."""

import contextlib
from importlib import metadata
from pathlib import Path

import msgspec
from msgspec import Struct

from torchproof._system.files import read_text
from torchproof._system.redact import hide_secrets, without_credentials


class _Vcs(Struct):
    vcs: str
    commit_id: str


class _Archive(Struct):
    hashes: dict[str, str] = {}


class _DirectUrl(Struct):
    """PEP 610's record of where a package was installed from."""

    url: str
    vcs_info: _Vcs | None = None
    archive_info: _Archive = msgspec.field(default_factory=_Archive)
    subdirectory: str = ""


def install_source(repository: Path) -> str | None:
    """An argument for `pip install`, or None if this copy came from where no runner can reach."""
    if _is_torchproof(repository / "pyproject.toml"):
        return "."
    with contextlib.suppress(metadata.PackageNotFoundError):
        return source_of(metadata.distribution("torchproof").read_text("direct_url.json") or "")
    return None


def source_of(direct_url: str) -> str | None:
    try:
        origin = msgspec.json.decode(direct_url, type=_DirectUrl)
    except msgspec.DecodeError:
        return None
    url = without_credentials(origin.url)
    if not url.startswith("https://") or hide_secrets(url) != url:
        return None
    if origin.vcs_info:
        url = f"{origin.vcs_info.vcs}+{url}@{origin.vcs_info.commit_id}"
    options = {"sha256": origin.archive_info.hashes.get("sha256")}
    options["subdirectory"] = origin.subdirectory
    fragment = "&".join(f"{key}={value}" for key, value in options.items() if value)
    return f"{url}#{fragment}" if fragment else url


def _is_torchproof(pyproject: Path) -> bool:
    if not pyproject.is_file():
        return False
    try:
        return bool(msgspec.toml.decode(read_text(pyproject))["project"]["name"] == "torchproof")
    except (msgspec.DecodeError, LookupError, TypeError):
        return False
