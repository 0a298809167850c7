"""Says which accelerator a build of torch is for. The probe kit carries this module."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# As local tags, the PyTorch index's folders and cell ids spell a variant.
VARIANT = r"cpu|cu\d{2,3}|rocm\d+(?:\.\d+)*|xpu"
_LABELS = {"cuda": "CUDA", "rocm": "ROCm"}


class Variant(NamedTuple):
    """A build's accelerator, printed as `cpu`, `cu126`, `rocm7.2` or `xpu`.

    A name from a later release is its own kind.
    """

    kind: str  # "cpu", "cuda", "rocm" or "xpu"
    version: str = ""  # "12.6"

    def __str__(self) -> str:
        if self.kind == "cuda":
            return f"cu{self.version.replace('.', '')}"
        return self.kind + self.version

    @property
    def label(self) -> str:
        return f"{_LABELS.get(self.kind, self.kind.upper())} {self.version}".strip()

    @property
    def cuda(self) -> str | None:
        """The CUDA version. None does not mean a CPU build: ask `is_cpu`."""
        return self.version if self.kind == "cuda" else None

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def is_probed(self) -> bool:
        """Whether the probes can use its accelerator. A config may ask only for such a variant."""
        return self.kind in ("cpu", "cuda")


CPU = Variant("cpu")


def variant_named(name: str) -> Variant:
    # The last digit of a CUDA variant is the minor version: "cu92" is 9.2 and "cu130" is 13.0.
    found = re.fullmatch(r"cu(\d+)(\d)", name)
    if found:
        return Variant("cuda", ".".join(found.groups()))
    return Variant("rocm", name[4:]) if name.startswith("rocm") else Variant(name)


def names_probed_variant(name: str) -> bool:
    return bool(re.fullmatch(VARIANT, name)) and variant_named(name).is_probed


def variant_of_cuda(cuda: str) -> Variant:
    return Variant("cuda", ".".join([*cuda.split("."), "0"][:2]))


def variant_in_tag(version: str) -> Variant | None:
    """Reads the variant that is the whole local tag of a version, as in "2.1.2+cu118"."""
    found = re.search(rf"\+({VARIANT})(?![\w.])", version)
    return variant_named(found.group(1)) if found else None


def build_strings(version_py: str) -> dict[str, str]:
    """The strings that `torch/version.py` assigns, such as `__version__` and `cuda`."""
    return dict(re.findall(r"""(?m)^(\w+)[^=\n]*= *['"]([^'"]+)['"]""", version_py))


def variant_of_build(strings: Mapping[str, str]) -> Variant:
    """The variant by `build_strings`. They outrank a CUDA tag, which a stray CPU wheel can have."""
    if "cuda" in strings:
        return variant_of_cuda(strings["cuda"])
    tagged = variant_in_tag(strings.get("__version__", ""))
    if tagged and not tagged.is_probed:
        return tagged
    if "hip" in strings:
        return Variant("rocm", ".".join(strings.get("rocm", strings["hip"]).split(".")[:2]))
    return Variant("xpu") if "xpu" in strings else CPU
