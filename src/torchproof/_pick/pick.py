"""The best builds for a machine. The site's pick.js takes the same steps over the same fits."""

from collections.abc import Iterable

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from torchproof._knowledge.hardware import is_older
from torchproof._knowledge.suited import Gpus, offer, suited_builds
from torchproof._model.cell import Cell, Source
from torchproof._model.platform import Platform
from torchproof._model.result import Evidence, strength
from torchproof._model.table import Entry, Table
from torchproof._pick.fit import (
    NO_GPU,
    NOTHING_MATCHES,
    Fit,
    Objection,
    TableFacts,
    assess,
    candidates,
)


class Machine(Struct, frozen=True):
    """The machine to pick for. None is a part that isn't known, or a choice left open."""

    platform: Platform
    capabilities: tuple[str, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    python: str | None = None
    torch: SpecifierSet | None = None
    source: Source | None = None
    latest: bool = False  # only the newest torch that the other choices leave


class Choice(Struct, frozen=True):
    entry: Entry
    evidence: Evidence
    basis: str
    caveats: tuple[str, ...]
    ran_on_gpus: bool  # its build passed on each kind of GPU, if only under an earlier lock


class Rejection(Struct, frozen=True):
    entry: Entry
    objection: Objection


class Picked(Struct, frozen=True):
    choices: tuple[Choice, ...]  # best first
    rejected: tuple[Rejection, ...]  # newest first

    @property
    def advice(self) -> list[str]:
        """What to try where nothing fits."""
        if self.choices:
            return []
        if not self.rejected:
            return [NOTHING_MATCHES]
        return list(dict.fromkeys(filter(None, (each.objection.advice for each in self.rejected))))


def pick(table: Table, machine: Machine) -> Picked:
    choices, rejected, record = [], [], TableFacts(table)
    entries = candidates(entry for entry in table.cells if _wanted(entry.cell, machine))
    if machine.latest:
        entries = [entry for entry in entries if entry.cell.torch == entries[0].cell.torch]
    for entry in entries:
        fits = [assess(entry, each, record) for each in machine.capabilities or [NO_GPU]]
        objections = [objection for fit in fits for objection in fit.objections]
        if fatal := [each for each in objections if each.fatal and _holds(each, machine)]:
            rejected.append(Rejection(entry, fatal[0]))
        else:
            choices.append(_choice(entry, fits, _caveats(objections, machine)))
    choices.sort(key=lambda choice: (not choice.ran_on_gpus, -strength(choice.evidence)))
    return Picked(tuple(choices), tuple(rejected))


def listed_advice(machine: Machine) -> list[str]:
    """The newest build beyond the table that should suit. The page's picker offers none."""
    if not machine.capabilities or machine.source not in (None, "pytorch"):
        return []
    gpus = Gpus(machine.capabilities, machine.driver)
    suited = suited_builds(machine.platform, machine.python, gpus)
    best = next((b for b in suited if _is_asked_for(f"{b.torch}+{b.variant}", machine)), None)
    return [offer(best)] if best else []


def _is_asked_for(build: str, machine: Machine) -> bool:
    # "2.1.2" asks for every variant, "2.1.2+cu121" for one.
    return machine.torch is None or machine.torch.contains(build, prereleases=True)


def _wanted(cell: Cell, machine: Machine) -> bool:
    return (
        cell.platform == machine.platform
        and machine.python in (None, cell.python)
        and machine.source in (None, cell.source)
        and _is_asked_for(f"{cell.torch}+{cell.variant}", machine)
    )


def _choice(entry: Entry, fits: list[Fit], caveats: tuple[str, ...]) -> Choice:
    weakest = min((fit.evidence for fit in fits), key=strength)
    basis = " and ".join(dict.fromkeys(fit.basis for fit in fits if fit.evidence == weakest))
    # Passes across the cards of each model say nothing about the links between models.
    evidence: Evidence = "gpu" if weakest == "multi-gpu" and len(fits) > 1 else weakest
    ran_on_gpus = all(fit.support in ("passed", "passed-earlier") for fit in fits)
    return Choice(entry, evidence, basis, caveats, ran_on_gpus)


def _caveats(objections: Iterable[Objection], machine: Machine) -> tuple[str, ...]:
    """What holds and is not fatal, and what would be fatal but couldn't be checked."""
    unchecked = {"glibc": not machine.glibc, "driver": machine.capabilities and not machine.driver}
    texts = (
        each.text
        for each in objections
        if _holds(each, machine) or (each.fatal and each.part and unchecked[each.part])
    )
    return tuple(dict.fromkeys(texts))


def _holds(objection: Objection, machine: Machine) -> bool:
    if not objection.part:
        return True
    version = machine.driver if objection.part == "driver" else machine.glibc
    return is_older(version, objection.minimum)
