"""Requirements of both kinds, as conda match specs."""

import re

from packaging.specifiers import SpecifierSet
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError, PackageNameMatcherParseError

from torchproof._errors import InputError


def parse_spec(text: str) -> MatchSpec:
    """Any channel that the text names is dropped: a cell has one."""
    try:
        return MatchSpec(text.rpartition("::")[2])
    except (InvalidMatchSpecError, PackageNameMatcherParseError) as error:
        raise InputError(
            f"{text!r} is not a conda requirement ({error})",
            remedy='Write it as "numpy", "numpy=1.26" or "numpy>=1.24,<2".',
        ) from None


def channel_of(text: str) -> str:
    return text.rpartition("::")[0]


def spec_of(name: str, specifier: SpecifierSet) -> MatchSpec:
    """conda has no local versions, and reads `==1.2.*` as an error."""
    clauses = []
    for clause in sorted(specifier, key=str):
        operator = "==" if clause.operator == "===" else clause.operator
        version = re.sub(r"^v|\+.*", "", clause.version.lower())
        prefix = operator == "==" and version.endswith(".*")
        clauses.append(version if prefix else operator + version)
    return parse_spec(f"{name} {','.join(clauses)}".strip())


def is_pin(spec: MatchSpec) -> bool:
    """As exports write them, and unlike a range, which someone chose."""
    return not re.search(r"[<>~!|]", spec.version or "")


def loosened(spec: MatchSpec) -> list[MatchSpec]:
    """Ever wider forms: with no build string, of the same minor release, and of any version."""
    name, version = spec.name.normalized, spec.version or "*"
    minor = re.fullmatch(r"(?:==)?(\d+\.\d+)\.\d[\w.*]*", version)
    forms = [version, *([f"{minor[1]}.*"] if minor else []), "*"]
    return [MatchSpec(f"{name} {form}") for form in forms]
