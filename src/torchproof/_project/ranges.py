"""Poetry's and conda's version ranges, as PEP 440 specifiers."""

import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version


def from_poetry(constraint: str) -> str:
    """Poetry's constraint in PEP 440. The rest is passed on, for the caller's parser to refuse."""
    choices = [
        ",".join(map(_poetry_clause, re.findall(r"[<>=!~^]*\s*[^\s,<>=!~^]+", choice)))
        for choice in re.split(r"\|\|?", constraint)
    ]
    return _span([choice.strip(",") for choice in choices])


def from_conda(version: str) -> str | None:
    """conda's version in PEP 440; None where PyPI has no such numbering, as with `1.1.1k`."""
    choices = [
        ",".join(_conda_clause(clause) for clause in choice.strip("() ").split(",") if clause)
        for choice in version.split("|")
    ]
    try:
        return str(SpecifierSet(_span(choices)))
    except InvalidSpecifier:
        return None


def exact_version(specifier: str) -> Version | None:
    """The one release that a specifier names, with its local tag."""
    for clause in SpecifierSet(specifier):
        if clause.operator in ("==", "===") and (version := _version(clause.version)):
            return version
    return None


def anchor(specifier: str) -> Version | None:
    """The version that a specifier is written around: its pin, or else its highest bound."""
    clauses = [clause for clause in SpecifierSet(specifier) if clause.operator != "!="]
    bounds = filter(None, (_version(clause.version.removesuffix(".*")) for clause in clauses))
    return exact_version(specifier) or max(bounds, default=None)


def without_local_tags(specifier: str) -> str:
    return re.sub(r"\+[\w.-]+", "", specifier)


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _poetry_clause(clause: str) -> str:
    text = clause.lstrip("<>=!~^ ")
    operator = clause.removesuffix(text).strip()
    version = _version(text.removesuffix(".*"))
    if text == "*":
        return ""
    if operator in ("^", "~") and version:
        release = version.release
        first_nonzero = next((n for n, part in enumerate(release) if part), len(release) - 1)
        place = first_nonzero if operator == "^" else min(1, len(release) - 1)
        ceiling = ".".join(map(str, [*release[:place], release[place] + 1]))
        return f"=={version}" if version.local else f">={version},<{ceiling}"
    return f"{'==' if operator in ('', '=') else operator}{text}"


def _conda_clause(clause: str) -> str:
    clause = clause.strip("() ")
    if not clause[:1].isdigit():
        return clause
    # conda's `=1.2` is any 1.2.x. From three numbers on, people mean that very release.
    whole = clause.removesuffix(".*")
    return f"=={clause}" if re.fullmatch(r"\d+(?:\.\d+)?", whole) else f"=={whole}"


def _span(choices: Sequence[str]) -> str:
    """The narrowest range that holds all the alternatives, since PEP 440 has no "or"."""
    if len(choices) == 1:
        return choices[0]
    try:
        bounds = [_bounds(choice) for choice in choices]
    except (InvalidSpecifier, InvalidVersion):
        return "|".join(choices)
    lows, highs = [low for low, _ in bounds if low], [high for _, high in bounds if high]
    kept = [min(lows)[1]] if len(lows) == len(bounds) else []
    return ",".join([*kept, *([max(highs)[1]] if len(highs) == len(bounds) else [])])


_Bound = tuple[Version, str] | None


def _bounds(specifier: str) -> tuple[_Bound, _Bound]:
    low = high = None
    for clause in SpecifierSet(specifier):
        version = Version(clause.version.removesuffix(".*"))
        if clause.operator in (">", ">=", "==", "~="):
            low = version, f"{'>' if clause.operator == '>' else '>='}{version}"
        if clause.operator == "~=" or clause.version.endswith(".*"):
            *start, last = version.release[: -1 if clause.operator == "~=" else None]
            ceiling = Version(".".join(map(str, [*start, last + 1])))
            high = (ceiling, f"<{ceiling}") if clause.operator != "!=" else high
        elif clause.operator in ("<", "<=", "=="):
            high = version, f"{'<' if clause.operator == '<' else '<='}{version}"
    return low, high
