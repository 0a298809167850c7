"""Keeps secrets and private paths out of what is printed, stored or published.

A secret is found by its place in an address, or by its value once `learn` has seen it.
"""

import base64
import contextlib
import functools
import html
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, unquote_to_bytes

_DOTTED = r"(?:(?:[\w-]+\.)+[A-Za-z][\w-]+|\d+(?:\.\d+){3}|localhost|\[[\dA-Fa-f:]+\])(?::\d+)?"
_END = r"(?=$|[/?#\s]|[^\w@][^@/\s]*(?:$|[/\s]))"
# People paste passwords without encoding them, so a login ends where a server's name starts.
_LOGIN = (
    rf"(?<=://)(?<!file://)(?!git@|[\w-]+:\d{{2,5}}/|{_DOTTED}(?:$|[/?#\s'\"]))(?:"
    rf"(?:{{user}}:{{any}}*?|{{user}})@(?=(?:{_DOTTED}|[\w-]+:\d+){_END})"
    r"|{user}:(?!\d+(?:[/?#\s'\"]|$))(?:{any}*?@(?=[\w-]+(?:/|$))|[^/\s]*@)"  # a plain name
    r"|[^/\s'\"]+@)"
).replace("{user}", r"[^/\s:,\[\"]*")
_LOGIN_IN_TEXT = re.compile(_LOGIN.replace("{any}", r"(?:(?!://)\S)"))
_LOGIN_IN_SETTING = re.compile(_LOGIN.replace("{any}", r"(?:(?!://).)"))
_ADDRESS = re.compile(r"://(?:([^/\s]*)@)?([^/?#\s]+)([^?#\s]*)(\S*)")

_URL_TOKENS = re.compile(
    r"(?i)(?<=[?&])([\w-]{0,40}(?:token|signature|sig|key|secret|password|credential)=)[^&\s'\"#]+"
)
_CONDA_TOKEN = re.compile(r"(?<=/t/)[\w-]{16,}(?=/)")
_KNOWN_TOKENS = re.compile(r"\b(?:gh[pousr]_|github_pat_|hf_|glpat-|pypi-AgE)[\w-]{20,}")
_SECRET_NAME = re.compile(r"(?i)token|secret|passw|api_?key|credential")
_INDEX_VARIABLE = re.compile(r"(?:PIP|UV|CONDA|MAMBA)_\w*(?:INDEX|LINKS|CHANNEL)")
_SHORTEST_SECRET = 8  # shorter values, such as "true", would blank ordinary words
_SHORTEST_TOKEN = 10
_UNMISTAKABLE = 16  # a value this long is hidden even inside a longer word
# What the names of folders are made of.
_WORD = re.compile(
    r"(?!.{16})(?:[a-z]*|(?:[A-Z][a-z]+){0,3}[A-Z]{0,8})\d{0,4}|.{,4}|\d{,8}"  # cu118, MyFeed, k8s
    r"|(?:Py|[A-Z]{2,3}|[a-z]{2,8})?(?:[A-Z](?=[a-z]{,2}[aeiouy])[a-z]{3,10})+"  # MLPlatform
    r"|(?!.{10})[a-z]+\d{1,4}(?:[a-z]+|[A-Z])|(?:(?:cu|torch|py|rocm)\d+)+"  # ppc64le, cu118torch2
    r"|(?:20\d{6}|\d\d)T[\d:]{4,8}Z?|20\d{8,12}|1[5-9]\d{8}"  # times
)
# Where the layout of an index's address has a name, whatever it looks like.
_BEFORE_A_NAME = re.compile(
    r"/(?:api/pypi|api/conda|artifactory|repository|projects|groups|_packaging"
    r"|builds|commits?|snapshots?)$"
)
_AFTER_A_NAME = re.compile(r"(?:[^/]+/)?(?:_packaging|\+simple)(?:/|$)")
# A password like these can't be told from ordinary text, and is hidden only in an address.
_COMMON = re.compile(r".{,5}|[\w.+-]{,7}|[A-Za-z][a-z]{,8}|torch[a-z]*|\d+\.[\d.]+(?:\+\w+)?")
_PLACEHOLDER = re.compile(r"\$\{(TOKEN_\w+)\}")
_HANDED_ON = "TORCHPROOF_HIDE"

# Threads add to these, so they are read through a copy.
_values: set[str] = set(json.loads(os.environ.pop(_HANDED_ON, "[]")))
_tokens: dict[tuple[str, str], str] = {}  # (address, token) -> the variable that stands for it


def learn(setting: str, *, index: bool = True) -> str:
    """Notes the secrets of a setting's addresses, and encodes their logins as tools need them.

    Only in an index's path is a random name taken for a token: a file's may well hold a hash.
    """
    for written in _LOGIN_IN_SETTING.findall(setting):
        user, _, password = written[:-1].partition(":")
        if "${" not in written and unquote(password) not in _LOGIN_IN_SETTING.sub("", setting):
            learn_password(password)
        if password:
            _values.add(base64.b64encode(_bytes(written[:-1])).decode())  # as a header has it
        if user and _is_token(user):
            learn_password(user)
    setting = with_logins_encoded(setting)
    for _, server, path, query in _ADDRESS.findall(setting):
        for found in _URL_TOKENS.finditer(query):
            learn_password(found[0][len(found[1]) :])
        name = "TOKEN_" + re.sub(r"[^A-Z0-9]", "_", re.sub(r":\d+$", "", server).upper())
        tokens = () if os.environ.get(name) == "none" else _tokens_in(path, index)
        for number, token in enumerate(tokens, start=1):
            _tokens[server + path, token] = name if number == 1 else f"{name}_{number}"
            learn_password(token)
    return setting


def learn_password(password: str) -> None:
    if "${" not in password and not _COMMON.fullmatch(unquote(password)):
        _values.add(password)


def learn_assignment(word: str) -> None:
    """Notes the value of a `NAME=value`, if it would be hidden as a variable of our own."""
    name, _, value = word.partition("=")
    if name.isidentifier() and name.isupper() and _SECRET_NAME.search(name):
        _values.update([value] if len(value) >= _SHORTEST_SECRET else [])


def with_logins_encoded(setting: str) -> str:
    def encoded(login: re.Match[str]) -> str:
        parts = login[0][:-1].split(":", 1)
        return ":".join(quote(_bytes(part), safe="") for part in parts) + "@"

    return _LOGIN_IN_SETTING.sub(encoded, setting)


@contextlib.contextmanager
def secrets_handed_on() -> Iterator[None]:
    """Hands the secrets to a torchproof started elsewhere, as on a Slurm node, through no file."""
    os.environ[_HANDED_ON] = json.dumps(sorted(_values.copy()))
    try:
        yield
    finally:
        del os.environ[_HANDED_ON]


def path_tokens() -> set[str]:
    return {token for _, token in _tokens.copy()}


def without_credentials(url: str) -> str:
    """An address that is safe to store. A netrc file can supply its login.

    A token in its path becomes `${TOKEN_<SERVER>}`, which pip and uv fill in from the environment.
    """
    url = _LOGIN_IN_SETTING.sub("", url) if "@" in url else url
    for (_, token), name in sorted(_tokens.copy().items()):
        if token in url:
            url = re.sub(rf"(?<=[^/]/){re.escape(token)}(?![^/?#\s])", f"${{{name}}}", url)
    return url


def token_variables(text: str) -> list[str]:
    """The variables that stand for tokens in stored addresses."""
    return sorted(set(_PLACEHOLDER.findall(text)))


def with_tokens(url: str) -> str:
    """A stored address with its tokens put back. Never store it."""

    def nearness(known: tuple[str, str]) -> int:  # one server may have a token for each index
        pairs = zip(without_credentials(known[0]).split("/"), url.split("/")[2:])  # noqa: B905
        return sum(ours == its for ours, its in pairs)

    def token(found: re.Match[str]) -> str:
        known = [key for key, name in _tokens.copy().items() if name == found[1]]
        return max(known, key=nearness)[1] if known else os.environ.get(found[1], found[0])

    return _PLACEHOLDER.sub(token, url)


def without_query_token(url: str) -> str:
    """All of the query goes, since a signature is spread over several of its fields."""
    address, _, query = url.partition("?")
    return address if hide_secrets(f"?{query}") != f"?{query}" else url


def hide_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if "://" in value:
            _learn_once(value, bool(_INDEX_VARIABLE.match(name)))
    text = _pattern_of(frozenset(_values)).sub("***", text)
    for token in path_tokens():  # even one too short to be hidden by its value
        text = text.replace(f"/t/{token}/", "/t/***/")
    return hide_marked(_LOGIN_IN_TEXT.sub("***@", text))


def hide_marked(text: str) -> str:
    """Hides only what a name or a prefix marks as secret.

    Locks' `inputs` are hashed through this: a change would make them stale.
    """
    text = _URL_TOKENS.sub(r"\1***", text)
    text = _KNOWN_TOKENS.sub("***", _CONDA_TOKEN.sub("***", text))
    for value in _secret_variables():
        text = text.replace(value, "***")
    return text


def for_hashing(text: str, login: str = "") -> str:
    """What locks' `inputs` are hashed through. It misses some logins, and must stay as it is."""
    return re.sub(r"(?<=://)(?!git@)[^/\s'\"]+@", login, text)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _learn_once(setting: str, index: bool) -> None:
    learn(setting, index=index)


def _secret_variables() -> list[str]:
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value for value in named if len(value) >= _SHORTEST_SECRET]


def _tokens_in(path: str, index: bool) -> Iterator[str]:
    parts = path.split("/")
    for place, part in enumerate(parts):
        before, after = "/".join(parts[:place]), "/".join(parts[place + 1 :])
        if before == "/t":
            found = bool(part) and "${" not in part
        elif _BEFORE_A_NAME.search(before) or _AFTER_A_NAME.match(after):
            found = index and part in _secret_variables()
        else:
            found = index and _is_token(part)
        if found:
            yield part


def _is_token(part: str) -> bool:
    if part in _secret_variables():
        return True
    if len(part) < _SHORTEST_TOKEN or "${" in part:
        return False
    words = re.split(r"[-_.+~@/ ]", unquote(part))
    return not all(map(_WORD.fullmatch, words)) or bool({"token", "secret"} & set(words))


def _bytes(text: str) -> bytes:
    return unquote_to_bytes(text.encode(errors="backslashreplace"))


@functools.lru_cache(maxsize=1)
def _pattern_of(values: frozenset[str]) -> re.Pattern[str]:
    """Matches each value however a program is likely to print it."""
    forms = set(values)
    for plain in {*values, *map(unquote, values)}:
        raw = plain.encode(errors="backslashreplace")
        forms |= {plain, quote(raw), quote(raw, safe=""), quote_plus(raw), html.escape(plain)}
        forms |= {repr(plain)[1:-1], repr(f'"{plain}')[2:-1], repr(raw)[2:-1]}
        forms |= {json.dumps(plain)[1:-1], shlex.quote(f" {plain}")[2:-1]}
    patterns = [
        re.escape(form) if len(form) >= _UNMISTAKABLE else _as_a_whole(form)
        for form in sorted(forms, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns) or "(?!)")


def _as_a_whole(form: str) -> str:
    """A whole-word pattern, since letters and digits alone could be part of a hash or a name."""
    return rf"(?<![^\W_]){form}(?![^\W_])" if form.isalnum() else re.escape(form)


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
    """A pattern for a path as it may be printed.

    Windows and macOS ignore case. Windows takes either slash, and `repr` doubles its own.
    """
    pattern = re.escape(path)
    if sys.platform == "win32":
        pattern = r"(?:\\\\?|/)".join(map(re.escape, path.split("\\")))
    return f"(?i:{pattern})" if sys.platform in ("win32", "darwin") else pattern
