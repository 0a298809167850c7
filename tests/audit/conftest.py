import pytest

from support.lockers import Locked
from support.wheels import torch_wheel, wheel
from torchproof._knowledge.companions import companion_version
from torchproof._knowledge.pypi_builds import pypi_build
from torchproof._model.platform import LINUX

X86, ARM = "manylinux_2_17_x86_64", "manylinux_2_17_aarch64"
ON_LINUX = "; platform_system == 'Linux' and platform_machine == 'x86_64'"
RELEASES = {"2.0.1": ["cu117"], "2.5.1": ["cpu", "cu118", "cu124"], "2.7.1": ["cu128"]}


def publish(index, torch, variant=""):
    """Tiny wheels with the names and the requirements of the real ones."""
    tag, folder = (f"+{variant}", f"whl/{variant}") if variant else ("", "simple")
    needs = list(pypi_build(torch, LINUX).requires)
    if variant == "cpu" or (variant and torch == "2.0.1"):
        needs = []
    needs = [need.replace("cu12=", "cu11=") if variant == "cu118" else need for need in needs]
    index.add(*(wheel(*need.split("==")) for need in needs))
    vision = companion_version("torchvision", torch)
    for python in ("cp310", "cp311"):
        for system in [X86, "win_amd64", *([] if variant else [ARM, "macosx_11_0_arm64"])]:
            tags = f"{python}-{python}-{system}"
            index.add(
                torch_wheel(torch + tag, tag=tags, requires=[need + ON_LINUX for need in needs]),
                wheel("torchvision", vision + tag, tag=tags, requires=[f"torch=={torch}", "numpy"]),
                folder=folder,
            )


@pytest.fixture
def indexes(index):
    index.add(wheel("numpy", "1.26.4"), wheel("numpy", "2.2.6"))
    for torch, variants in RELEASES.items():
        for variant in ["", *variants]:
            publish(index, torch, variant)
    # As on PyPI, only the wheel for x86-64 Linux says what it needs there.
    needs = [need for need in pypi_build("2.0.0", LINUX).requires if "nvidia" in need]
    for system in ("macosx_11_0_arm64", ARM, X86, "win_amd64"):
        requires = needs if system == X86 else []
        index.add(torch_wheel("2.0.0", tag=f"cp311-cp311-{system}", requires=requires))
    index.entries = list({entry.path: entry for entry in index.entries}.values())
    return index


@pytest.fixture
def locker(tmp_path, indexes):
    return lambda tool="uv": Locked(tmp_path / "demo", tool, indexes.pytorch_url, indexes.url)
