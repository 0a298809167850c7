"""Works out a config's cells, from the stored plan where it can and from the indexes otherwise."""

import fnmatch
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from msgspec.structs import replace

from torchproof._catalog.selection import is_excluded
from torchproof._errors import InputError, ToolError, TorchproofError
from torchproof._model.cell import Absent, Answer, Cell
from torchproof._model.config import Config, OwnProject, Request
from torchproof._records.plans import read_plan, write_plan
from torchproof._system.files import shown
from torchproof._system.process import each

if TYPE_CHECKING:
    from torchproof._knowledge.suited import Gpus
    from torchproof._lock.sources import Sources

_MOST_REASONS = 8


@dataclass
class Plan:
    config: Config
    cells: dict[Cell, Request] = field(default_factory=dict)
    absent: list[Absent] = field(default_factory=list)
    unanswered: list[Request] = field(default_factory=list)  # never planned, and we were offline
    failures: list[TorchproofError] = field(default_factory=list)
    successors: dict[Cell, Cell] = field(default_factory=dict)  # new cell -> the one it replaces
    answers: dict[str, Answer] = field(default_factory=dict)
    gpus: "Gpus | None" = None  # that it was fitted to; never stored

    @property
    def asked_for(self) -> list[Answer]:
        """The answers to this config's requests; `answers` also keeps other platforms'."""
        keys = (_key(request, self.config) for request in self.config.requests)
        return [self.answers[key] for key in keys if key in self.answers]

    def absences(self) -> list[str]:
        """Why combinations have no build, each reason once."""
        return list(dict.fromkeys(absent.reason for absent in self.absent))

    def brief_absences(self, most: int) -> list[str]:
        """The reasons, or only a count where there are more than `most`."""
        if len(reasons := self.absences()) <= most:
            return reasons
        return [f"{len(self.absent)} combinations; `torchproof plan` lists them"]

    def save(self) -> None:
        write_plan(self.config.envs, self.config.path, self.answers)


def stored_plan(config: Config) -> Plan:
    """What was planned before. Touches no network."""
    return _assemble(Plan(config, answers=_stored_answers(config)))


def make_plan(
    config: Config, *, anew: bool = False, as_of: date | None = None, only: Sequence[str] = ()
) -> Plan:
    # Ranges and "latest" stay as stored unless `anew`. A source that fails keeps what it had.
    before = _stored_answers(config)
    plan = Plan(config, answers=dict(before))
    open_requests = {
        key: request
        for request in config.requests
        if (key := _key(request, config)) not in before or anew
    }
    if open_requests:
        from torchproof._lock.sources import Sources  # slow to import; reruns don't need it

        sources = Sources(config, as_of=as_of or config.as_of, refresh=anew)
        replies = each(functools.partial(_ask, sources), open_requests.values())
        for key, reply in zip(open_requests, replies, strict=True):
            if isinstance(reply, Answer):
                partly = only and key in before
                plan.answers[key] = _changed_within(only, before[key], reply) if partly else reply
                plan.successors |= _successors(before.get(key, Answer()), reply)
            elif all(str(reply) != str(known) for known in plan.failures):
                plan.failures.append(reply)
    _assemble(plan)
    if not plan.cells:
        raise plan.failures[0] if plan.failures else _empty_plan_error(plan)
    return plan


def replan(plan: Plan, request: Request, answer: Answer, *, anew: bool) -> None:
    """Gives a request another answer. Unless `anew`, stored cells stay: other machines use them."""
    key, stored = _key(request, plan.config), _stored_answers(plan.config)
    before = stored.get(key, Answer())
    kept = () if anew else before.cells
    plan.answers[key] = Answer(tuple(dict.fromkeys([*kept, *answer.cells])))
    plan.successors |= _successors(before, plan.answers[key])
    plan.cells, plan.unanswered = {}, []
    _assemble(plan)


@functools.cache
def describe_files(request: Request) -> str:
    """What a request's own dependency files mean, as canonical text."""
    if not request.from_files:
        return ""
    from torchproof._project.reading import describe_inputs

    return describe_inputs(request)


@functools.cache
def _describe_project(own: OwnProject) -> str:
    from torchproof._project.declared import describe_ranges

    return describe_ranges(own)


def _ask(sources: "Sources", request: Request) -> Answer | TorchproofError:
    try:
        return sources.answer(request)
    except InputError:
        raise
    except TorchproofError as error:
        return error


def _changed_within(only: Sequence[str], old: Answer, new: Answer) -> Answer:
    """Cells outside the patterns stay as planned, since no successor of theirs would be locked."""
    cells = (*old.cells, *new.cells)
    chosen = {cell for cell in cells if any(fnmatch.fnmatch(cell.id, glob) for glob in only)}
    if chosen.isdisjoint(new.cells):
        return old
    kept = (set(old.cells) - chosen) | (set(new.cells) & chosen)
    if kept == set(new.cells):
        return new
    return replace(new, cells=tuple(sorted(kept, key=lambda cell: (cell.sort_key, cell.id))))


def _key(request: Request, config: Config) -> str:
    parts: list[object] = [request.platform, request.python, request.torch, request.cuda]
    parts += [request.source, config.name, config.as_of]
    if request.from_files:
        inputs = "\n".join([describe_files(request), *sorted(request.requirements)])
        parts.append(hashlib.sha256(inputs.encode()).hexdigest()[:12])
    if request.project:
        parts.append(hashlib.sha256(_describe_project(request.project).encode()).hexdigest()[:10])
    if glibc := config.glibc_on(request.platform):
        parts.append(f"glibc{glibc}")
    return " ".join(str(part or "-") for part in parts).rstrip(" -")


def _stored_answers(config: Config) -> dict[str, Answer]:
    """The stored answers, other platforms' too, since a config that names no OS serves each."""
    keys = {_key(request, config) for request in config.requests}
    platforms = {str(request.platform) for request in config.requests}
    return {
        key: answer
        for key, answer in read_plan(config.envs, config.path).items()
        if key in keys or key.partition(" ")[0] not in platforms
    }


def _assemble(plan: Plan) -> Plan:
    config, cells = plan.config, plan.cells
    absent: dict[Absent, None] = {}
    for request in config.requests:
        answer = plan.answers.get(_key(request, config))
        if answer is None:
            plan.unanswered.append(request)
            continue
        for cell in answer.cells:
            if not is_excluded(cell, config.exclusions):
                cells[cell] = _merged(cell, cells.get(cell, request), request, config)
        absent |= dict.fromkeys(a for a in answer.absent if not is_excluded(a, config.exclusions))
    plan.cells = dict(sorted(cells.items(), key=lambda item: item[0].sort_key))
    plan.absent = list(absent)
    return plan


def _merged(cell: Cell, first: Request, second: Request, config: Config) -> Request:
    """One request for two that stand for the same cell: one lock, and the probes of both."""
    if len({(frozenset(r.requirements), r.from_files, r.project) for r in (first, second)}) > 1:
        raise InputError(
            f"{cell.id} is asked for twice, with different requirements",
            where=shown(config.path),
            remedy="Move one of them to a config of its own, with a `name`.",
        )
    if first.probes == second.probes:
        return first
    from torchproof._probing.standalone.built_in import (  # listing cells needs none
        BUILT_IN,
        PACKAGES,
    )

    usual = [name for name, entry in BUILT_IN.items() if not entry.on_request]
    usual += [PACKAGES] * first.has_requirements
    lists = (usual if request.probes is None else request.probes for request in (first, second))
    return replace(first, probes=tuple(dict.fromkeys(name for names in lists for name in names)))


def _successors(old: Answer, new: Answer) -> dict[Cell, Cell]:
    gone = sorted(set(old.cells) - set(new.cells), key=lambda cell: cell.sort_key)
    successors = {}
    for cell in set(new.cells) - set(old.cells):
        minor = cell.sort_key[0].release[:2]
        same_minor = [earlier for earlier in gone if earlier.sort_key[0].release[:2] == minor]
        if gone:
            successors[cell] = (same_minor or gone)[-1]
    return successors


def _empty_plan_error(plan: Plan) -> ToolError | InputError:
    reasons = plan.absences()
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS} more"]
    remedy = "Change `python`, `torch`, `cuda` or `os` to a combination that has a build"
    remedy += (
        ", and that the project allows." if any(r.project for r in plan.config.requests) else "."
    )
    if any(answer.cells for answer in plan.answers.values()) or not reasons:
        reasons.append("[[exclude]] drops every cell that has a build")
        remedy = "Narrow or remove an [[exclude]] entry."
    where = shown(plan.config.path) if plan.config.path.exists() else ""
    return InputError("\n".join(["the plan has no cells", *reasons]), where=where, remedy=remedy)
