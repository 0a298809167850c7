"""Keeps secrets and private paths out of what is printed, stored or published."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/\s'\"]+@")
_URL_TOKENS = re.compile(
    r"(?i)(?<=[?&])([\w-]{0,40}(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"#]+"
)
_CONDA_TOKEN = re.compile(r"(?<=/t/)[\w-]{16,}(?=/)")
_KNOWN_TOKENS = re.compile(r"\b(?:gh[pousr]_|github_pat_|hf_|glpat-|pypi-AgE)[\w-]{20,}")
_SECRET_NAME = re.compile(r"(?i)token|secret|passw|api_?key|credential")
_SHORTEST_SECRET = 8  # shorter values, such as "true", would blank ordinary words


def without_credentials(url: str) -> str:
    """An address that is safe to store, and still usable where the user has a netrc file."""
    return _URL_CREDENTIALS.sub("", url)


def hide_secrets(text: str) -> str:
    text = _URL_CREDENTIALS.sub("***@", text)
    text = _URL_TOKENS.sub(r"\1***", text)
    text = _KNOWN_TOKENS.sub("***", _CONDA_TOKEN.sub("***", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name) and value in text:
            text = text.replace(value, "***")
    return text


def publishable(text: str, places: Mapping[Path, str] | None = None) -> str:
    """Text with no secrets, the given folders replaced by their labels and the home by `~`."""
    labels = {Path.home(): "~", **(places or {})}
    # The loader and Python report paths with their links resolved: on macOS /tmp is /private/tmp.
    labels = {**{Path(os.path.realpath(path)): labels[path] for path in labels}, **labels}
    for folder in sorted(labels, key=lambda folder: -len(str(folder))):
        if folder != folder.parent:
            whole_path = rf"(?<![\w.]){_spellings(str(folder))}(?![\w-])"
            text = re.sub(whole_path, labels[folder].replace("\\", r"\\"), text)
    return hide_secrets(text)


def _spellings(path: str) -> str:
    """Windows and macOS ignore case. Windows takes either slash, and `repr` doubles its own."""
    pattern = re.escape(path)
    if sys.platform == "win32":
        pattern = r"(?:\\\\?|/)".join(map(re.escape, path.split("\\")))
    return f"(?i:{pattern})" if sys.platform in ("win32", "darwin") else pattern
