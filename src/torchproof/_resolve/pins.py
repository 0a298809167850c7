"""A verified release as a lock's line, and what a reader should know about it."""

from collections.abc import Iterator

from torchproof._errors import InputError
from torchproof._model.lock import Pin
from torchproof._resolve.compilers import needs_compiler
from torchproof._resolve.finder import Release
from torchproof._system.redact import hide_secrets


def pin_of(release: Release) -> Pin:
    files = release.files[:1] if release.by_address else release.files
    hashes = tuple(dict.fromkeys(release.index.sha256(file) for file in files))
    url = _storable(release.best.url) if release.by_address else ""
    return Pin(release.name, str(release.version), hashes, url)


def warnings_about(release: Release) -> Iterator[str]:
    name, file = release.name, release.best
    if not file.is_wheel and needs_compiler(release):
        lack = "has no wheel, and its source probably needs a compiler"
        yield f"warning: {name} {release.version} {lack}"
    if release.by_address and _storable(file.url) != file.url:
        lack = "was stored without the token in its query, and may not download"
        yield f"warning: the address of {name} {lack}"
    if file.yanked:
        yield f"warning: {name} {release.version} is yanked, but was pinned"


def _storable(url: str) -> str:
    """Locks are committed, so an address that holds a secret can't go in as it is."""
    for address in (url, url.partition("?")[0]):
        if hide_secrets(address) == address:
            return address
    raise InputError(
        "this address holds a secret, which the lock would publish",
        where=hide_secrets(url),
        remedy="Name its index in your own pip or uv settings; a lock then needs no address.",
    )
