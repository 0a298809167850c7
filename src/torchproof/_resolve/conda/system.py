"""The machine that a conda lock is for, told to solvers as virtual packages."""

from dataclasses import dataclass

from rattler import BuildString, GenericVirtualPackage, PackageName, Version

from torchproof._model.cell import cuda_of_variant
from torchproof._model.platform import Os, Platform
from torchproof._model.wheels import BASELINES

# Oldest first: a later one is assumed only where nothing resolves on an earlier one.
_RELEASES: dict[Os, tuple[str, tuple[str, ...]]] = {
    "linux": ("__glibc", (BASELINES["linux"], "2.34", "2.39")),
    "macos": ("__osx", (BASELINES["macos"], "15.0")),
    "windows": ("__win", ("10.0",)),
}
_ALWAYS: dict[Os, dict[str, str]] = {
    "linux": {"__unix": "0", "__linux": "5.10"},
    "macos": {"__unix": "0"},
    "windows": {},
}
_LABELS = {"__glibc": "glibc", "__osx": "macOS", "__win": "Windows"}


@dataclass(frozen=True)
class System:
    packages: dict[str, str]  # the version, and after a space any build string
    release: str  # "glibc 2.28"

    def virtual_packages(self) -> list[GenericVirtualPackage]:
        found = []
        for name, value in self.packages.items():
            version, _, build = value.partition(" ")
            found.append(
                GenericVirtualPackage(
                    PackageName(name), Version(version), BuildString(build or "0")
                )
            )
        return found


def systems(platform: Platform, variant: str) -> list[System]:
    """Never this host's own, so that a lock is the same wherever it is made."""
    common = {**_ALWAYS[platform.os], "__archspec": f"1 {platform.arch}"}
    if cuda := cuda_of_variant(variant):
        common["__cuda"] = cuda
    name, releases = _RELEASES[platform.os]
    return [System({**common, name: v}, f"{_LABELS[name]} {v}") for v in releases]
