"""Words how each cell suits each GPU. `pick` and the site's picker only look these up."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from torchproof._knowledge import hardware
from torchproof._knowledge.gpu_fit import CudaBuild, Kernels, gpu_fit
from torchproof._model.cell import Cell, Source
from torchproof._model.config import PYTORCH_INDEX
from torchproof._model.host import Host
from torchproof._model.result import FAILURES, Evidence, strength
from torchproof._model.table import Entry, Observation, Table, describe_defect
from torchproof._table.builds import cuda_build, evidence_without_runs

NO_GPU = ""  # stands where a compute capability would
NOTHING_MATCHES = (
    "The table has no build for this OS, Python, torch version and source together. "
    "It may hold only the newest patch of each torch minor."
)

# Whether a build has kernels for a GPU, or what was seen when it ran on one.
Support = Literal["failed", "passed", "passed-earlier", Kernels]

_MOST_NAMED = 3
_NEWER_DRIVER = "A newer NVIDIA driver runs more builds."
_OTHER_INDEX = 'To add the PyTorch index\'s builds to a table, put "pytorch" in its `source`.'
_OTHER_CUDA = f"Another CUDA variant of the same torch may suit the GPU. {_OTHER_INDEX}"


class Objection(Struct, frozen=True, omit_defaults=True):
    """A reason against a cell. With a `part`, it holds only where that is older than `minimum`."""

    text: str
    advice: str = ""
    fatal: bool = True  # otherwise a caveat
    part: Literal["driver", "glibc"] | None = None
    minimum: str = ""


class Fit(Struct, frozen=True):
    """One build on one compute capability."""

    evidence: Evidence
    basis: str  # what the evidence amounts to, in words
    support: Support
    objections: tuple[Objection, ...]


class Guide(Struct, frozen=True):
    """Every locked cell's fit to every known GPU."""

    capabilities: tuple[str, ...]
    fits: tuple[Fit, ...]  # each once
    cells: tuple[tuple[str, tuple[int, ...]], ...]  # in pick's order: an id, and a fit a capability


class TableFacts:
    """What judging one cell needs to know of the rest of the table."""

    def __init__(self, table: Table) -> None:
        self.hosts = table.hosts
        self._failed = defaultdict(list)
        for entry in reversed(table.cells):
            if entry.state == "failed":
                self._failed[replace(entry.cell, python="")].append(entry.cell.python)

    def failed_pythons(self, cell: Cell) -> list[str]:
        return self._failed.get(replace(cell, python=""), [])


def guide(table: Table) -> Guide:
    record = TableFacts(table)
    seen = {gpu.capability for host in table.hosts.values() for gpu in host.gpus}
    known = {*hardware.known_gpus().values(), *(hardware.capability_of(c or "") for c in seen)}
    capabilities = (NO_GPU, *sorted(filter(None, known), key=Version))
    numbers: dict[Fit, int] = {}
    cells = []
    for entry in candidates(table.cells):
        fits = (assess(entry, capability, record) for capability in capabilities)
        cells.append((entry.id, tuple(numbers.setdefault(fit, len(numbers)) for fit in fits)))
    return Guide(capabilities, tuple(numbers), tuple(cells))


def candidates(entries: Iterable[Entry]) -> list[Entry]:
    """The locked cells, in the order in which those of equal evidence are offered."""

    def recency(entry: Entry) -> tuple[Version, int, Version, bool, Version, str]:
        cell = entry.cell
        source = -get_args(Source).index(cell.source)
        cuda, is_cpu = Version(cell.cuda or "0"), cell.accelerator.is_cpu
        return Version(cell.torch), source, Version(cell.python), is_cpu, cuda, entry.id

    return sorted((entry for entry in entries if entry.lock_digest), key=recency, reverse=True)


def assess(entry: Entry, capability: str, record: TableFacts) -> Fit:
    hosts, build = record.hosts, cuda_build(entry.cell, entry.build)
    earned, best = _best_pass(entry.current, capability, hosts)
    evidence = max(evidence_without_runs(entry.build), earned, key=strength)
    earned_before, earlier = _best_pass(entry.earlier_passes, capability, hosts)
    if _on_gpu(evidence) or not _on_gpu(earned_before):
        earlier = None
    support: Support = "none"
    if build and capability != NO_GPU:
        measured: Support = "passed-earlier" if earlier else "passed"
        support = measured if earlier or _on_gpu(evidence) else gpu_fit(build, capability).kernels
    objections = [
        *_failures(entry, build, capability, hosts),
        *_accelerator(entry, build, capability),
        *(_kernels(build, capability, support) if build and capability != NO_GPU else ()),
        *(_driver(build) if build else ()),
        *_driver_for_gpu(entry, capability),
        *_glibc(entry),
        *(Objection(f"its lock is partial: {reason}", fatal=False) for reason in entry.omitted),
        *_second_tries(entry),
        *(_defects(entry) if capability != NO_GPU else ()),
    ]
    if evidence in ("locked", "inspected") and (pythons := record.failed_pythons(entry.cell)):
        text = f"the same build failed under Python {', '.join(pythons)}"
        objections.append(Objection(text, fatal=False))
    failed_on = [
        hosts[o.host] for o in entry.current if o.verdict == "fail" and o.unsuited != "driver"
    ]
    if any(capability in _to_blame(host, build) for host in failed_on):
        support = "failed"
    return Fit(evidence, _basis(evidence, capability, best, earlier), support, tuple(objections))


def _on_gpu(evidence: Evidence) -> bool:
    return strength(evidence) >= strength("gpu")


def _best_pass(
    observations: Iterable[Observation], capability: str, hosts: Mapping[str, Host]
) -> tuple[Evidence, Observation | None]:
    """The pass that gives the most for this capability; of equals, the least outdated."""
    passes = [seen for seen in observations if seen.verdict == "pass"]
    return max(
        ((_earned(seen, capability, hosts[seen.host]), seen) for seen in passes),
        key=lambda pair: (strength(pair[0]), -len(_outdated(pair[1])), -len(pair[1].not_run)),
        default=("locked", None),
    )


def _outdated(passed: Observation) -> list[str]:
    return [c.name for c in passed.checks if c.outcome == "pass" and c.earlier_version]


def _earned(passed: Observation, capability: str, host: Host) -> Evidence:
    """The evidence that a pass gives for this capability: none of another architecture's."""
    alike = sum(gpu.capability == capability for gpu in host.gpus)
    # Among mixed cards, the record doesn't tell which ones this setting left to the probes.
    maybe_hidden = "CUDA_VISIBLE_DEVICES" in host.settings and alike < len(host.gpus)
    most: Evidence = "cpu" if maybe_hidden or not alike else "gpu" if alike == 1 else "multi-gpu"
    return min(passed.evidence, most, key=strength)


def _basis(
    evidence: Evidence, capability: str, best: Observation | None, earlier: Observation | None
) -> str:
    if _on_gpu(evidence):
        cards = "a GPU" if evidence == "gpu" else "several GPUs"
        return f"passed its probes on {cards} of compute capability {capability}{_age(best)}"
    ran = {
        "cpu": f"passed its probes on a CPU{_age(best)}",
        "inspected": "was locked and its files were read, with no probe passed yet",
        "locked": "was locked, with no probe passed yet",
    }[evidence]
    if capability == NO_GPU:
        return ran
    if earlier:
        return (
            f"{ran}; under an earlier lock, the same torch and libraries passed on a GPU of "
            f"compute capability {capability}{_age(earlier)}"
        )
    return f"{ran}; its fit to the GPU is inferred from the build, not measured"


def _age(passed: Observation | None) -> str:
    """Words to follow a pass that earlier versions of its probes gave."""
    if not passed or not (names := _outdated(passed)):
        return ""
    is_all = len(names) == sum(check.outcome == "pass" for check in passed.checks)
    lacking = f"; {_named(passed.not_run)} did not run" if passed.not_run else ""
    return f" (with an earlier version of {'the probes' if is_all else _named(names)}{lacking})"


def _named(probes: Sequence[str]) -> str:
    return ", ".join(probes) if len(probes) <= _MOST_NAMED else f"{len(probes)} probes"


def _second_tries(entry: Entry) -> Iterator[Objection]:
    for check in (check for seen in entry.current for check in seen.checks if check.first_try):
        text = f"{check.name} passed only on a second try, after a {check.first_try}"
        yield Objection(text, fatal=False)


def _defects(entry: Entry) -> Iterator[Objection]:
    for defect in entry.defects:
        yield Objection(f"known defect of this build: {describe_defect(defect)}", fatal=False)


def _failures(
    entry: Entry, build: CudaBuild | None, capability: str, hosts: Mapping[str, Host]
) -> Iterator[Objection]:
    advice = "The table's page for a failed cell gives cause and fix."
    for seen in entry.current:
        if not (failed := [check.label for check in seen.checks if check.outcome in FAILURES]):
            continue
        host, cause = hosts[seen.host], f" ({seen.findings[0].id})" if seen.findings else ""
        text = f"failed {', '.join(failed)}{cause}"
        if seen.unsuited == "driver" and capability != NO_GPU and host.driver:
            above = re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), host.driver)
            yield Objection(
                f"{text} with driver {host.driver}", _NEWER_DRIVER, True, "driver", above
            )
        elif not seen.unsuited or capability in _to_blame(host, build):
            yield Objection(text, advice)


def _to_blame(host: Host, build: CudaBuild | None) -> set[str | None]:
    """The capabilities of a host that failed. Of mixed cards, those that the build lacks."""
    cards = {gpu.capability for gpu in host.gpus}
    return {card for card in cards if build and gpu_fit(build, card).kernels == "none"} or cards


def _accelerator(entry: Entry, build: CudaBuild | None, capability: str) -> Iterator[Objection]:
    variant, no_gpu = entry.cell.accelerator, capability == NO_GPU
    if not variant.is_probed:
        yield Objection(f"a build for {variant.label}, which uses no NVIDIA GPU", fatal=not no_gpu)
    elif not no_gpu and not build:
        yield Objection("a CPU-only build", _cpu_only_advice(entry))
    elif no_gpu and variant.cuda and entry.cell.source == "conda-forge":
        yield Objection("conda installs a CUDA build only where there is an NVIDIA GPU")
    elif no_gpu and build:
        yield Objection("a CUDA build: it needs no GPU, but is a larger download", fatal=False)


def _kernels(build: CudaBuild, capability: str, support: Support) -> Iterator[Objection]:
    cuda = build.cuda
    if build.listed and support in ("kernels", "ptx"):
        yield Objection(build.caveat, fatal=False)
    if support in ("unknown", "none") and hardware.is_jetson(capability):
        advice = "NVIDIA publishes its own builds for Jetson."
        yield Objection(f"it isn't known to run on a Jetson's GPU ({capability})", advice)
    elif support == "unknown":
        advice = "`torchproof run` on a machine with this GPU tests such a build."
        yield Objection("its GPU architectures are unknown", advice)
    elif support == "none":
        first = hardware.first_toolkit(capability)
        why = f", which needs CUDA {first}" if first and Version(cuda) < Version(first) else ""
        why = why or (f" ({build.caveat})" if build.listed else "")
        yield Objection(f"no kernels for compute capability {capability}{why}", _OTHER_CUDA)
    elif support == "ptx":
        yield from _ptx_only(cuda, capability, gpu_fit(build, capability).ptx_driver)
    elif hardware.toolkit_supports(cuda, capability) is False:
        yield Objection(
            f"CUDA {cuda} doesn't know compute capability {capability}: the build's kernels "
            "suit it, but compiling extensions or kernels at run time may fail",
            fatal=False,
        )


def _ptx_only(cuda: str, capability: str, driver: str | None) -> Iterator[Objection]:
    only = f"only PTX for compute capability {capability}"
    if not driver:
        yield Objection(f"{only}, and the driver that compiles CUDA {cuda} PTX is unknown")
        return
    text = f"{only}, and compiling it needs driver {driver} or newer"
    yield Objection(text, _NEWER_DRIVER, part="driver", minimum=driver)
    yield Objection(f"{only}, so the first start can take minutes", fatal=False)


def _cpu_only_advice(entry: Entry) -> str:
    if entry.cell.os == "macos":
        return "No build for macOS uses an NVIDIA GPU."
    if (entry.cell.os, entry.cell.source) == ("windows", "pypi"):
        where = f"PyPI's Windows wheels are CPU-only; the CUDA builds are on {PYTORCH_INDEX}."
        return f"{where} {_OTHER_INDEX}"
    return ""


def _driver(build: CudaBuild) -> Iterator[Objection]:
    fit = gpu_fit(build, None)
    cuda, minimum, shipped = build.cuda, fit.cuda_driver, fit.ptx_driver
    if not minimum:
        yield Objection(f"the driver that CUDA {cuda} needs is unknown", fatal=False)
        return
    text = f"CUDA {cuda} needs driver {minimum} or newer"
    yield Objection(text, _NEWER_DRIVER, part="driver", minimum=minimum)
    if shipped and shipped != minimum:
        text = f"a driver before {shipped} runs its kernels, but may not compile CUDA {cuda} PTX"
        yield Objection(text, fatal=False, part="driver", minimum=shipped)


def _driver_for_gpu(entry: Entry, capability: str) -> Iterator[Objection]:
    # Not fatal, since the branch is inferred from the first toolkit that knew the GPU.
    first = hardware.first_toolkit(capability)
    if shipped := first and hardware.shipped_driver(first, entry.cell.os):
        branch = shipped.partition(".")[0]
        text = f"a GPU of compute capability {capability} itself takes driver {branch} or newer"
        yield Objection(text, fatal=False, part="driver", minimum=branch)


def _glibc(entry: Entry) -> Iterator[Objection]:
    if glibc := entry.build and entry.build.glibc:
        advice = "A container with a newer Linux brings a newer glibc."
        yield Objection(f"its wheel needs glibc {glibc} or newer", advice, True, "glibc", glibc)
