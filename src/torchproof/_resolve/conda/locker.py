"""Solves with conda-lock, and checks the answer against the channel's own records."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rattler import MatchSpec, RepoDataRecord

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._index.conda import pin_of, python_of, variant_of
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin, Note
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._resolve.conda import asks
from torchproof._resolve.conda.asks import Asks, names_to_fetch, read_asks
from torchproof._resolve.conda.conflicts import conflict_of
from torchproof._resolve.conda.question import Ask, Question, Records, installed, systems
from torchproof._resolve.conda.tool import run_conda_lock
from torchproof._resolve.conda.view import View, fetch_view
from torchproof._resolve.problem import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CondaSolution:
    records: Records
    for_pip: tuple[str, ...]  # the requirements that the channel could not meet
    notes: tuple[Note, ...]
    omitted: tuple[Note, ...]
    question: Question  # that the records answer


class CondaLocker:
    """Solves with conda's packages. A `preferred` version may have a build string after a space."""

    def __init__(self, mirrors: Mirrors) -> None:
        self._mirrors = mirrors

    def resolve(
        self, problem: Problem, wishes: Sequence[Ask] = (), as_wheels: Collection[str] = ()
    ) -> CondaSolution:
        """As much as the channel can give. `wishes` yield to anything that is required."""
        view = self._view(problem, [wish.name for wish in wishes if wish.installs])
        asks = read_asks(problem, view, as_wheels)
        question = _with_optional(_on_oldest_system(problem, view, asks), asks)
        question = question.adding(*question.fitting([*asks.substitutes, *wishes]))
        allowed = _keeping(question, problem.preferred).narrowed(a.spec for a in question.asks)
        wanted = sorted({ask.name for ask in question.asks if ask.installs})
        log.info("Solving with conda-lock for Python %s on %s", problem.python, view.subdir)
        pins = run_conda_lock(allowed, wanted, question.system, self._mirrors)
        records = _verified(pins, question)
        return CondaSolution(
            records, tuple(asks.for_pip), tuple(asks.notes), tuple(asks.omitted), question
        )

    def _view(self, problem: Problem, more: list[str]) -> View:
        def suits(record: RepoDataRecord) -> bool:
            if record.name.normalized == "libtorch":
                return variant_of(record) == problem.variant
            return (variant_of(record), python_of(record)) == (problem.variant, problem.python)

        url, subdir = conda.channel_url(self._mirrors), CONDA_SUBDIRS[problem.platform]
        view = fetch_view(url, subdir, [*names_to_fetch(problem), *more], problem.as_of)
        return view.for_python(problem.python).where(("pytorch", "libtorch"), suits)


def _on_oldest_system(problem: Problem, view: View, asks: Asks) -> Question:
    choices = systems(problem.platform, problem.variant, problem.system)
    for system in choices:
        question = Question(view, system, tuple(asks.needed))
        if question.trial() is not None:
            if system is not choices[0]:
                asks.notes.append(Note(f"needs {system.release} or newer"))
            return question
    raise conflict_of(question, problem)


def _with_optional(question: Question, asks: Asks) -> Question:
    fitting = question.fitting(asks.optional)
    asks.for_pip += [ask.text for ask in asks.optional if not any(ask is a for a in fitting)]
    return question.adding(*fitting)


def _keeping(question: Question, preferred: dict[str, str]) -> View:
    """The view with no other choice for each preferred package that can stay."""
    held = {name: asks.parse_spec(f"{name} =={value}") for name, value in preferred.items()}
    records = [record for spec in held.values() for record in question.view.matching(spec)[-1:]]
    found = (question.trial(records) or {}) if records else {}
    return question.view.narrowed(
        spec for name, spec in held.items() if name not in found or spec.matches(found[name])
    )


def _verified(pins: Sequence[CondaPin], question: Question) -> Records:
    """The records of these pins. The view holds only files of the cell's platform and variant."""
    records, faults = {}, []
    for pin in pins:
        listed = [record for record in question.view.named(pin.name) if pin_of(record) == pin]
        if not listed:
            faults.append(f"{pin.filename} is not a file for this cell, or has another hash")
        elif pin.name in records:
            faults.append(f"{pin.name} is locked twice")
        else:
            records[pin.name] = listed[0]
    faults += _unmet(records, question)
    if faults:
        raise ToolError(
            "conda-lock's answer failed verification:\n" + "\n".join(f"  {f}" for f in faults[:5]),
            remedy="Update your conda, mamba or micromamba, then retry.",
        )
    return records


def _unmet(records: Records, question: Question) -> Iterator[str]:
    rules = [("you want", ask.spec, ask.installs) for ask in question.asks]
    for record in records.values():
        rules += [(f"{record.file_name} needs", MatchSpec(s), True) for s in record.depends]
        rules += [(f"{record.file_name} allows", MatchSpec(s), False) for s in record.constrains]
    present = installed(records, question)
    for who, spec, needed in rules:
        have = present.get(spec.name.normalized)
        if have is None and needed and not spec.condition:
            yield f"{who} {spec}, which is missing"
        elif have is not None and not spec.matches(have) and not spec.condition:
            yield f"{who} {spec}, not {have.version}"
