"""Requirements files, `pip freeze` output, and the pip section of a conda file."""

import re
from collections.abc import Iterable, Iterator

from torchproof._errors import suggest
from torchproof._project.document import Document, mark_exported
from torchproof._project.entries import Line, Role, Unlockable
from torchproof._project.requirement import add_index, add_requirement

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_INCLUDES: dict[str, Role | None] = {"--requirement": None, "--constraint": "constrain"}
_INDEXES = ("--index-url", "--extra-index-url", "--find-links")
_IGNORED = {
    "--no-binary": "a lock takes a wheel wherever there is one",
    "--only-binary": "a lock takes a wheel wherever there is one",
    "--prefer-binary": "a lock takes a wheel wherever there is one",
    "--no-index": "a lock needs an index",
    "--pre": "pre-releases are locked only where a version asks for one",
    "--trusted-host": "only your own pip or uv settings can turn certificate checks off",
    "--no-deps": "a lock holds every dependency",
    "--require-hashes": "a lock always has hashes",
} | dict.fromkeys(
    (
        *("--use-feature", "--use-deprecated", "--config-settings", "--global-option"),
        *("--install-option", "--no-build-isolation", "--no-cache-dir", "--upgrade", "-U"),
        *("--force-reinstall", "--index-strategy", "--user", "--use-pep517", "--no-use-pep517"),
    ),
    "it doesn't change what is locked",
)
_OPTION = re.compile(r"(?:^|\s+)(--[a-z][\w-]*|(?<![^\s])-[rceifU](?=[\s=])|^-[rceif]|-U$)[\s=]*")
_TABLE_RULE = re.compile(r"(?m)^-{3,}(?: +-{3,})+ *$")


def read_requirements(document: Document) -> None:
    lines = list(logical_lines(document.text))
    if _TABLE_RULE.search(document.text):
        lines = list(_pip_list_rows(lines))
    read_pip_lines(document, lines)


def read_pip_lines(
    document: Document, lines: Iterable[tuple[int, str]], *, exported: bool = False
) -> None:
    first = len(document.project.wants)
    for number, text in lines:
        read_pip_line(document, number, text)
    mark_exported(document, first, certain=exported)


def read_pip_line(document: Document, number: int, text: str, *, marker: str = "") -> None:
    text = re.sub(r"\s+--hash[=\s]+\S+", "", text)
    line = document.line(number, text)
    requirement, *options = _OPTION.split(text)
    if requirement:
        add_requirement(document, line, requirement, marker=marker)
    for option, value in zip(options[::2], options[1::2], strict=True):
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        _read_option(document, line, _SHORT.get(option, option), value, marker)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their first number, joined at backslashes and free of comments."""
    start, joined = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        line = re.sub(r"(?:^|\s)#.*|(?<=[\w*])#(?:\s.*|$)", "", line).rstrip()
        start = start if joined else number
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield start, " ".join(joined.split())
            joined = ""


def _pip_list_rows(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    below_rule = False
    for number, text in lines:
        name, version, *_ = [*text.split(), ""]
        if below_rule and version[:1].isdigit():
            yield number, f"{name}=={version}"
        below_rule = below_rule or bool(_TABLE_RULE.match(text))


def _read_option(document: Document, line: Line, option: str, value: str, marker: str) -> None:
    if option in _IGNORED:
        document.project.notes.append(line.note(f"{option} ignored: {_IGNORED[option]}"))
    elif option not in (known := (*_INCLUDES, *_INDEXES, "--editable")):
        remedy = suggest(option, (*known, *_IGNORED))
        raise document.error(line, f"a requirements file has no option {option}", remedy)
    elif not value:
        raise document.error(line, f"{option} has no value", "Put it on the same line.")
    elif option == "--editable":
        is_bare_folder = re.fullmatch(r"\w[\w.-]*(?:\[.*\])?", value)
        add_requirement(
            document, line, f"./{value}" if is_bare_folder else value, marker=marker, editable=True
        )
    elif option in _INDEXES:
        add_index(document, line, value, links=option == "--find-links", marker=marker)
    elif re.match(r"https?://", value):
        reason = "remote files are not read; save it beside this one and include that"
        document.project.unlockable.append(Unlockable(line, f"--requirement={value}", reason))
    else:
        path = document.path.parent / re.sub(r"^file:(?://)?", "", value).replace("\\", "/")
        document.follow.include(path, line, _INCLUDES[option] or document.role)
