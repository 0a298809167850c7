"""Findings that need no error line: two facts of the environment that don't fit together.

A fact counts only where the text agrees with itself, since a thread may describe many machines.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from torchproof._explain.logs.facts import Facts
from torchproof._knowledge import hardware
from torchproof._knowledge.companions import companion_version, torch_versions_for
from torchproof._knowledge.faults import finding
from torchproof._knowledge.limits import supports_numpy2
from torchproof._model.platform import Os
from torchproof._model.result import Finding

# From this torch on, companions are no longer tied to one release.
_LOOSE_COMPANIONS = Version("2.11")
# The plain Linux wheels of these releases are built with CUDA 10.2 (their torch/version.py).
_PLAIN_CUDA_10 = (Version("1.5"), Version("1.13"))
_FIRST_CUDA_11 = Version("1.7")
_IF_ONE_MACHINE = "This holds if the GPU and the build that the text names are used together."
_PICK_HELPS = ("gpu-arch-unsupported", "driver-too-old", "cpu-only-build")


def joined_findings(facts: Facts, marks: Mapping[str, str]) -> list[Finding]:
    about_gpus = [*_architecture(facts, marks), *_cpu_build(facts)]
    # Prose may name a card that is elsewhere, or a build that a README asks for.
    if not facts.all("gpu", "printed"):
        about_gpus = [replace(f, summary=f"{f.summary} {_IF_ONE_MACHINE}") for f in about_gpus]
    return [
        *about_gpus,
        *_driver(facts),
        *_numpy(facts),
        *_companions(facts),
        *_hang_on_mixed_gpus(facts, marks),
    ]


def with_commands(findings: Sequence[Finding], facts: Facts) -> tuple[Finding, ...]:
    """Where another build is the remedy, the `pick` line for the machine described."""
    words = [f'--gpu "{gpu}"' for gpu in facts.all("gpu")]
    if not words:
        return tuple(findings)
    words += [f"--{name} {value}" for name in ("driver", "os") if (value := facts.one(name))]
    command = " ".join(["torchproof pick", *words])
    return tuple(replace(f, command=command) if f.id in _PICK_HELPS else f for f in findings)


def _release(facts: Facts, package: str) -> Version | None:
    """Nightlies and vendors' builds follow other rules, and "NumPy 2.0" is talk, not a list."""
    try:
        version = Version(facts.one(package) or "")
    except InvalidVersion:
        return None
    exact = package == "torch" or len(version.release) > 2
    return version if exact and not version.is_prerelease else None


def _os(facts: Facts) -> Os:
    return cast(Os, facts.one("os") or "linux")


def _build_cuda(facts: Facts) -> str | None:
    torch = _release(facts, "torch")
    if facts.all("cuda", "implied"):
        return facts.one("cuda")
    if torch and "torch" in facts.all("pypi_built"):
        # conda's cudatoolkit may be listed beside it, and pip's torch doesn't use that.
        plain = _PLAIN_CUDA_10[0] <= torch < _PLAIN_CUDA_10[1] and facts.one("os") == "linux"
        return "10.2" if plain else None
    return facts.one("cuda") if len(facts.all("torch")) <= 1 or torch else None


def _build(facts: Facts, cuda: str) -> str:
    torch = " ".join(filter(None, ["torch", facts.one("torch")]))
    return f"{torch} is a CPU build" if cuda == "cpu" else f"{torch} is built with CUDA {cuda}"


def _architecture(facts: Facts, marks: Mapping[str, str]) -> Iterator[Finding]:
    cuda, torch = _build_cuda(facts), _release(facts, "torch")
    evidence = [_build(facts, cuda)] if cuda else []
    symptom = marks.get("kernel-failed") or marks.get("hang")
    if not cuda and torch and torch < _FIRST_CUDA_11 and (symptom or facts.all("torch", "printed")):
        cuda, evidence = "10.2", [f"torch {torch} has no build for a CUDA after 10.2"]
    if not cuda or cuda == "cpu":
        return
    gpus = facts.all("gpu")
    unfit = [gpu for gpu in gpus if _unknown_to(cuda, hardware.known_gpus()[gpu])]
    # Among several cards that prose only mentions, the one in use may be one that fits.
    if not unfit or not (unfit == gpus or symptom or facts.all("gpu", "printed")):
        return
    gpu, capability = unfit[0], hardware.known_gpus()[unfit[0]]
    first = hardware.first_toolkit(capability) or cuda
    too_new = Version(first) > Version(cuda)
    why = f"it takes CUDA {first} or later" if too_new else "that CUDA has dropped it"
    yield finding(
        "gpu-arch-unsupported",
        [*filter(None, [symptom]), *evidence, f"{gpu} has compute capability {capability}"],
        summary=f"A build for CUDA {cuda} has no code for the {gpu} "
        f"({_arch(capability)}): {why}. It fails or stalls at the first kernel.",
    )


def _unknown_to(cuda: str, capability: str) -> bool:
    # Code for 8.0 runs on 8.6 and 8.9, so the oldest card of the generation decides.
    oldest = f"{capability.partition('.')[0]}.0"
    unknown = hardware.toolkit_supports(cuda, capability) is False
    return unknown and not hardware.toolkit_supports(cuda, oldest)


def _driver(facts: Facts) -> Iterator[Finding]:
    cuda, driver = _build_cuda(facts), facts.one("driver")
    # NVIDIA's cuda-compat package lets data-centre cards run below the floor.
    if not cuda or not driver or facts.all("cuda_works"):
        return
    if hardware.driver_fit(cuda, driver, _os(facts)) == "too-old":
        floor = hardware.minimum_driver(cuda, _os(facts))
        yield finding(
            "driver-too-old",
            [_build(facts, cuda), f"the driver is {driver}"],
            summary=f"A build for CUDA {cuda} needs driver {floor} or later, not {driver}.",
        )


def _cpu_build(facts: Facts) -> Iterator[Finding]:
    if _build_cuda(facts) == "cpu" and (gpus := facts.all("gpu")):
        yield finding("cpu-only-build", [_build(facts, "cpu"), f"GPU: {', '.join(gpus)}"])


def _numpy(facts: Facts) -> Iterator[Finding]:
    torch, numpy = _release(facts, "torch"), _release(facts, "numpy")
    if torch and numpy and numpy.major >= 2 and not supports_numpy2(str(torch), _os(facts)):
        yield finding(
            "numpy-abi",
            f"torch {torch} is beside numpy {numpy}",
            summary=f"torch {torch} was built for NumPy 1, and can't use NumPy {numpy}.",
            command='python -m pip install "numpy<2"',
        )


def _companions(facts: Facts) -> Iterator[Finding]:
    torch = _release(facts, "torch")
    for package in ("torchvision", "torchaudio"):
        version = _release(facts, package)
        # conda's channels rebuild one companion release for several torches.
        if not torch or not version or package in facts.all("conda_built"):
            continue
        if mismatch := _mismatch(torch, package, version):
            wanted = companion_version(package, str(torch))
            variant = re.fullmatch(r"cu\d+|cpu", torch.local or "")
            index = f" --index-url https://download.pytorch.org/whl/{variant[0]}" if variant else ""
            install = f"python -m pip install --force-reinstall --no-deps {package}=={wanted}"
            yield finding(
                "extension-abi",
                f"torch {torch} is beside {package} {version}",
                summary=f"{package} {version} was built for {mismatch}, not for torch {torch}.",
                command=install + index if wanted else "",
            )
            return


def _mismatch(torch: Version, package: str, version: Version) -> str | None:
    made_for = [Version(known) for known in torch_versions_for(package, str(version))]
    other_release = all(known.release[:2] != torch.release[:2] for known in made_for)
    if made_for and other_release and min(torch, *made_for) < _LOOSE_COMPANIONS:
        return f"torch {made_for[0]}"
    variants = {re.sub(r"^(cu\d+|cpu)?.*", r"\1", each.local or "") for each in (torch, version)}
    return f"a {version.local} build" if len(variants) == 2 and all(variants) else None


def _hang_on_mixed_gpus(facts: Facts, marks: Mapping[str, str]) -> Iterator[Finding]:
    gpus = facts.all("gpu", "printed")
    if len(gpus) < 2 or not {"hang", "distributed"} <= marks.keys():
        return
    evidence = [marks["hang"], f"GPUs: {', '.join(gpus)}"]
    cuda = _build_cuda(facts) or ""
    for capability in sorted({hardware.known_gpus()[gpu] for gpu in gpus}):
        if hardware.toolkit_supports(cuda, capability) is False:
            evidence.append(f"{_build(facts, cuda)}, which has no {_arch(capability)} code")
    yield finding(
        "mixed-gpu-models",
        evidence,
        summary="A distributed job hangs on GPUs of different models. The text doesn't show why; "
        "direct transfers between such cards are the first suspect.",
        remedy="Test it with NCCL_P2P_DISABLE=1, or with `torchproof doctor --probe "
        "nccl-allreduce`, which tries both ways. CUDA_VISIBLE_DEVICES keeps a job to one model.",
        command=" ".join(["torchproof pick", *(f'--gpu "{gpu}"' for gpu in gpus)])
        if len(evidence) > 2
        else "",
    )


def _arch(capability: str) -> str:
    return f"sm_{capability.replace('.', '')}"
