"""Turns requirements of both kinds into what a conda solver can be asked."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from rattler import MatchSpec, RepoDataRecord
from rattler.exceptions import InvalidMatchSpecError, PackageNameMatcherParseError

from torchproof._errors import InputError
from torchproof._index.conda import CONDA_FORGE
from torchproof._knowledge.companions import companions
from torchproof._knowledge.names import conda_names, pypi_names
from torchproof._model.lock import Note
from torchproof._model.wheels import Target
from torchproof._resolve.conda.question import Ask
from torchproof._resolve.conda.view import View
from torchproof._resolve.problem import Problem
from torchproof._resolve.verify import applicable


@dataclass
class Asks:
    needed: list[Ask] = field(default_factory=list)
    optional: list[Ask] = field(default_factory=list)  # pip takes those that don't fit
    substitutes: list[Ask] = field(default_factory=list)  # for releases that the channel lacks
    for_pip: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    omitted: list[Note] = field(default_factory=list)


def names_to_fetch(problem: Problem) -> list[str]:
    wanted = [parse_spec(text).name.normalized for text in problem.needs.conda_requirements]
    for _, requirement in _applying(problem.needs.requirements, problem):
        wanted += conda_names(requirement.name)
    return ["python", *wanted]


def read_asks(problem: Problem, view: View, as_wheels: Collection[str]) -> Asks:
    python = f"python {problem.python}.*"
    asks = Asks([Ask(parse_spec(python), f"python {problem.python}")])
    for text in problem.needs.conda_requirements:
        _add_conda_requirement(asks, text, view)
    for text, requirement in _applying(problem.needs.requirements, problem):
        _add_requirement(asks, text, requirement, view, as_wheels)
    for text, constraint in _applying(problem.needs.constraints, problem):
        if name := _name_in(constraint.name, view):
            spec = spec_of(name, constraint.specifier)
            asks.needed.append(Ask(spec, f"{text} (a constraint)", installs=False))
    return asks


def _applying(texts: tuple[str, ...], problem: Problem) -> list[tuple[str, Requirement]]:
    target = Target(problem.python, problem.platform)
    return [(text, requirement) for text in texts for requirement in applicable([text], target)]


def _add_conda_requirement(asks: Asks, text: str, view: View) -> None:
    # Files exported from other channels name builds and packages that conda-forge never had.
    spec = parse_spec(text)
    name = spec.name.normalized
    if channel_of(text) not in ("", CONDA_FORGE):
        asks.notes.append(
            Note(f"{text}: looked for in conda-forge, the only channel of a cell", name)
        )
    if name not in ("python", "pytorch") and not view.named(name):
        asks.omitted.append(Note(f"{text}: conda-forge has no build of it for this cell", name))
    elif name in ("python", "pytorch") or view.matching(spec) or not is_pin(spec):
        asks.needed.append(Ask(spec, text))
    else:
        wider = next(filter(view.matching, loosened(spec)))
        lacks = f"{text}: conda-forge has no such build for this cell, so"
        if wider.version == "*" and spec.version not in (None, "*"):
            asks.substitutes.append(Ask(wider, text))
            asks.omitted.append(Note(f"{lacks} another release is locked if one fits", name))
        else:
            asks.needed.append(Ask(wider, str(wider)))
            asks.notes.append(Note(f"{lacks} it was loosened to {wider}", name))


def _add_requirement(
    asks: Asks, text: str, requirement: Requirement, view: View, as_wheels: Collection[str]
) -> None:
    name = _name_in(requirement.name, view)
    if name is None or requirement.url:
        asks.for_pip.append(text)
        return
    ask = Ask(spec_of(name, requirement.specifier), text)
    if name == "pytorch" or name in companions().needs_conda_build:
        asks.needed.append(ask)
        asks.for_pip += [text] if requirement.extras else []
        return
    # Where conda needs the package anyway, pip can't put another version over it.
    asks.needed.append(replace(ask, installs=False))
    if requirement.extras or canonicalize_name(requirement.name) in as_wheels:
        asks.for_pip.append(text)  # conda has no extras
    else:
        asks.optional.append(ask)


def parse_spec(text: str) -> MatchSpec:
    # Any channel that the text names is dropped: a cell has one.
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
    """A specifier as conda takes it: it has no local versions, and `==1.2.*` is an error."""
    clauses = []
    for clause in sorted(specifier, key=str):
        operator = "==" if clause.operator == "===" else clause.operator
        version = re.sub(r"^v|\+.*", "", clause.version.lower())
        prefix = operator == "==" and version.endswith(".*")
        clauses.append(version if prefix else operator + version)
    return parse_spec(f"{name} {','.join(clauses)}".strip())


def is_pin(spec: MatchSpec) -> bool:
    """Whether it is a pin, as exports write them, and not a range, which someone chose."""
    return not re.search(r"[<>~!|]", spec.version or "")


def loosened(spec: MatchSpec) -> list[MatchSpec]:
    """Ever wider forms: with no build string, of the same minor release, and of any version."""
    name, version = spec.name.normalized, spec.version or "*"
    minor = re.fullmatch(r"(?:==)?(\d+\.\d+)\.\d[\w.*]*", version)
    forms = [version, *([f"{minor[1]}.*"] if minor else []), "*"]
    return [MatchSpec(f"{name} {form}") for form in forms]


def _name_in(project: str, view: View) -> str | None:
    """A project's conda name. A namesake with no Python, such as the Redis server, is not it."""
    known = (name for name in conda_names(project) if any(map(_uses_python, view.named(name))))
    return next(known, None)


def projects_in(records: Iterable[RepoDataRecord]) -> dict[str, str]:
    """The PyPI projects that these packages install, with their versions."""
    versions: dict[str, str] = {}
    for record in filter(_uses_python, records):
        try:
            version = str(Version(str(record.version)))
        except InvalidVersion:
            continue
        versions |= dict.fromkeys(pypi_names(record.name.normalized), version)
    return dict(sorted(versions.items()))


def _uses_python(record: RepoDataRecord) -> bool:
    if record.name.normalized == "python_abi":
        return False
    return any(re.match(r"python(?![\w.-])", wanted) for wanted in record.depends)
