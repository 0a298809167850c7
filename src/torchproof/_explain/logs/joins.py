"""Findings that need no error line: two facts of the environment that don't fit together.

A fact counts only where the text agrees with itself, since a thread may describe many machines.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from torchproof._explain.logs.facts import Facts
from torchproof._knowledge import hardware
from torchproof._knowledge.companions import companion_version, made_for_another, paired_packages
from torchproof._knowledge.faults import finding, without_cuda
from torchproof._knowledge.gpu_fit import CudaBuild, gpu_fit, known_build
from torchproof._knowledge.limits import numpy_limit
from torchproof._knowledge.listing import listed_builds, python_ranges
from torchproof._knowledge.suited import MISFITS, Gpus, listed_remedy
from torchproof._model.config import PYTORCH_INDEX
from torchproof._model.platform import Os, Platform
from torchproof._model.result import Finding
from torchproof._model.variant import CPU, variant_in_tag
from torchproof._system.shell import command_line, quoted

# The plain Linux wheels of these releases are built with CUDA 10.2 (their torch/version.py).
_PLAIN_CUDA_10 = (Version("1.5"), Version("1.13"))
_FIRST_TAGGED = Version("1.9")
_FIRST_CUDA_11 = Version("1.7")
_IF_ONE_MACHINE = "This holds if the GPU and the build that the text names are used together."
_IF_THE_WHEEL = "This holds for the Linux wheel, which the text doesn't rule in or out."


def joined_findings(facts: Facts, marks: Mapping[str, str]) -> list[Finding]:
    about_gpus = [*_architecture(facts, marks), *_without_cuda(facts)]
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
    words = [f"--gpu {quoted(gpu)}" for gpu in facts.all("gpu")]
    if not words:
        return tuple(findings)
    words += [command_line([f"--{n}", value]) for n in ("driver", "os") if (value := facts.one(n))]
    command = " ".join(["torchproof pick", *words])
    return tuple(
        replace(f, command=command, remedy=f"{f.remedy} {_listed_remedy(facts)}".strip())
        if f.id in MISFITS
        else f
        for f in findings
    )


def _listed_remedy(facts: Facts) -> str:
    if "torch" in facts.all("conda_built"):
        return ""
    capabilities = tuple(hardware.known_gpus()[gpu] for gpu in facts.all("gpu"))
    python = ".".join((facts.one("python") or "").split(".")[:2]) or None
    paired = [name for name in paired_packages() if facts.all(name)]
    torch, gpus = _release(facts, "torch"), Gpus(capabilities, facts.one("driver"))
    remedy = listed_remedy(_platform(facts), python, gpus, str(torch or ""), paired)
    return f"{remedy} That is for Linux." if remedy and not facts.one("os") else remedy


def with_listed_variants(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """Where a pin such as +cu118 found no wheel, what the index lists of that release."""
    torch = _release(facts, "torch")
    asked = variant_in_tag(str(torch))
    builds = listed_builds(_platform(facts), torch=str(torch)) if asked else ()
    if not builds:
        return list(findings)
    if own := next((build for build in builds if build.variant == asked), None):
        listed = f"has torch {torch} for Python {python_ranges(own.pythons)}"
    else:
        variants = ", ".join(str(build.variant) for build in builds)
        listed = f"has no {asked} build of torch {builds[0].torch}, only {variants}"
    said = f"For {_platform(facts)}, the index's listing of {builds[0].date} {listed}."
    return [
        replace(f, remedy=f"{f.remedy} {said}") if f.id == "no-matching-wheel" else f
        for f in findings
    ]


def _release(facts: Facts, package: str) -> Version | None:
    """A package's plain release, if the text names one.

    Nightlies and vendors' builds follow other rules, and "NumPy 2.0" is talk, not a list.
    """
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
    if facts.other_accelerator():
        return None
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
    if not cuda or cuda == "cpu" or facts.other_accelerator():
        return
    build, gpus = _cuda_build(facts, cuda), facts.all("gpu")
    unfit = [gpu for gpu in gpus if gpu_fit(build, hardware.known_gpus()[gpu]).kernels == "none"]
    # Among several cards that prose only mentions, the one in use may be one that fits.
    if not unfit or not (unfit == gpus or symptom or facts.all("gpu", "printed")):
        return
    gpu, capability = unfit[0], hardware.known_gpus()[unfit[0]]
    lacks = f"has no code for the {gpu} ({hardware.arch_name(capability)})"
    fails = "It fails or stalls at the first kernel."
    if gpu_fit(replace(build, archs=()), capability).kernels == "none":
        first = hardware.first_toolkit(capability) or cuda
        too_new = Version(first) > Version(cuda)
        why = f"it takes CUDA {first} or later" if too_new else "that CUDA has dropped it"
        summary = f"A build for CUDA {cuda} {lacks}: {why}. {fails}"
    else:
        # From 1.9 a wheel names its variant, so a bare version is likely some other build.
        is_wheel = bool(torch and torch.local) or "torch" in facts.all("pypi_built")
        likely = is_wheel or (torch and torch < _FIRST_TAGGED)
        is_borrowed = build.listed and build.os == "windows"  # the Linux build's architectures
        if not symptom and (is_borrowed or not (likely and unfit == gpus)):
            return
        summary = f"torch {torch} for CUDA {cuda} {lacks}. {fails}"
        how = "should have" if build.listed else "was inspected, and has"
        evidence += filter(None, [f"that wheel {how} {' '.join(build.archs)}", build.caveat])
        summary += "" if is_wheel and facts.one("os") else f" {_IF_THE_WHEEL}"
    evidence.append(f"{gpu} has compute capability {capability}")
    yield finding("gpu-arch-unsupported", [*filter(None, [symptom]), *evidence], summary=summary)


def _cuda_build(facts: Facts, cuda: str) -> CudaBuild:
    # conda's builds and people's own have other architectures than the wheel of their release.
    torch, os = _release(facts, "torch"), _os(facts)
    own_build = torch and torch.local and not variant_in_tag(str(torch))
    if not torch or own_build or "torch" in facts.all("conda_built"):
        return CudaBuild(cuda, os)
    return known_build(torch.public, cuda, _platform(facts))


def _platform(facts: Facts) -> Platform:
    jetson = any(hardware.is_jetson(hardware.known_gpus()[gpu]) for gpu in facts.all("gpu"))
    return Platform(_os(facts), facts.one("arch") or ("aarch64" if jetson else "x86_64"))


def _driver(facts: Facts) -> Iterator[Finding]:
    cuda, driver = _build_cuda(facts), facts.one("driver")
    # NVIDIA's cuda-compat package lets data-centre cards run below the floor.
    if not cuda or cuda == "cpu" or not driver or facts.all("cuda_works"):
        return
    capabilities = [None, *(hardware.known_gpus()[gpu] for gpu in facts.all("gpu", "printed"))]
    fits = (gpu_fit(_cuda_build(facts, cuda), capability, driver) for capability in capabilities)
    if fit := next((f for f in fits if f.below_cuda_driver or f.below_ptx_driver), None):
        floor = fit.cuda_driver if fit.below_cuda_driver else fit.ptx_driver
        yield finding(
            "driver-too-old",
            [_build(facts, cuda), f"the driver is {driver}"],
            summary=f"A build for CUDA {cuda} needs driver {floor} or later, not {driver}.",
        )


def _without_cuda(facts: Facts) -> Iterator[Finding]:
    other = facts.other_accelerator()
    # Users of other makers' cards mention NVIDIA's to compare, and ROCm says that CUDA works.
    gpus = facts.all("gpu", "printed" if other else "said")
    if other and facts.all("cuda_works"):
        return
    if gpus and (other or _build_cuda(facts) == "cpu"):
        built = (
            f"torch {facts.one('torch')} is not built for CUDA" if other else _build(facts, "cpu")
        )
        yield without_cuda(other or CPU, [built, f"GPU: {', '.join(gpus)}"])


def _numpy(facts: Facts) -> Iterator[Finding]:
    torch, numpy = _release(facts, "torch"), _release(facts, "numpy")
    limit = torch and numpy_limit(str(torch), _os(facts))
    if numpy and limit and not limit.admits(str(numpy)):
        yield finding(
            "numpy-abi",
            f"torch {torch} is beside numpy {numpy}",
            summary=f"torch {torch} was built for NumPy 1, and can't use NumPy {numpy}.",
            command=f"python -m pip install {quoted(limit.requirement)}",
        )


def _companions(facts: Facts) -> Iterator[Finding]:
    torch = _release(facts, "torch")
    for package in paired_packages():
        version = _release(facts, package)
        # conda's channels rebuild one companion release for several torches.
        if not torch or not version or package in facts.all("conda_built"):
            continue
        if mismatch := _mismatch(torch, package, version):
            wanted = companion_version(package, str(torch))
            variant = variant_in_tag(str(torch))
            index = f" --index-url {PYTORCH_INDEX}/{variant}" if variant else ""
            install = f"python -m pip install --force-reinstall --no-deps {package}=={wanted}"
            yield finding(
                "extension-abi",
                f"torch {torch} is beside {package} {version}",
                summary=f"{package} {version} was built for {mismatch}, not for torch {torch}.",
                command=install + index if wanted else "",
            )
            return


def _mismatch(torch: Version, package: str, version: Version) -> str | None:
    if made_for := made_for_another(package, str(version), str(torch)):
        return f"torch {made_for}"
    variants = {variant_in_tag(str(each)) for each in (torch, version)}
    return f"a {version.local} build" if len(variants) == 2 and all(variants) else None


def _hang_on_mixed_gpus(facts: Facts, marks: Mapping[str, str]) -> Iterator[Finding]:
    gpus = facts.all("gpu", "printed")
    if len(gpus) < 2 or not {"hang", "distributed"} <= marks.keys():
        return
    evidence = [marks["hang"], f"GPUs: {', '.join(gpus)}"]
    cuda = _build_cuda(facts) or "cpu"
    for capability in sorted({hardware.known_gpus()[gpu] for gpu in gpus}) if cuda != "cpu" else ():
        if gpu_fit(_cuda_build(facts, cuda), capability).kernels == "none":
            lacks = f"which has no code that runs on {hardware.arch_name(capability)}"
            evidence.append(f"{_build(facts, cuda)}, {lacks}")
    yield finding(
        "mixed-gpu-models",
        evidence,
        summary="A distributed job hangs on GPUs of different models. The text doesn't show why; "
        "direct transfers between such cards are the first suspect.",
        remedy="Test it with NCCL_P2P_DISABLE=1, or with `torchproof doctor --probe "
        "nccl-allreduce`, which tries both ways. CUDA_VISIBLE_DEVICES keeps a job to one model.",
        command=" ".join(["torchproof pick", *(f"--gpu {quoted(gpu)}" for gpu in gpus)])
        if len(evidence) > 2
        else "",
    )
