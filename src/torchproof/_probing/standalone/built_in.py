"""The built-in probes, and what each needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torchproof._model.variant import variant_in_tag

IMPORT = "import"
EXCHANGE = "checkpoint-exchange"


class Probe(NamedTuple):
    name: str
    version: str  # digest of its code and of the helpers that it uses
    builtin: bool
    argv: tuple[str, ...]  # "python" stands for the environment's
    timeout: float
    cwd: str | None = None  # None: a temporary folder of its own


class BuiltIn(NamedTuple):
    checks: str
    needs: str = ""  # a key of NEEDS
    gpus: int = 0  # the fewest that it can work with
    uses_gpu: bool = False  # where there is one
    on_request: bool = False
    timeout: float = 300  # covers a cold import from a network disk, and compiling PTX at load


NEEDS = {"numpy": "NumPy", "cuda": "a CUDA build", "nccl": "an NCCL build", "compile": "torch 2"}

BUILT_IN = {
    IMPORT: BuiltIn("the import, build facts, GPU architectures and the libraries really mapped"),
    "numpy": BuiltIn("tensor to array and back, sharing memory", "numpy"),
    "cublas-load": BuiltIn("cuBLAS and cuBLASLt bind every symbol and belong together", "cuda"),
    "cublas-gemm": BuiltIn(
        "fp32, fp16, bf16, batched and cuBLASLt products on every GPU", "cuda", 1, uses_gpu=True
    ),
    "train-step": BuiltIn(
        "convolution, attention, backward pass and optimizer step, on the CPU and every GPU",
        uses_gpu=True,
    ),
    "nccl-load": BuiltIn("the loaded NCCL against the one compiled for", "nccl"),
    "nccl-init": BuiltIn("a one-rank communicator and its collectives", "nccl", 1, uses_gpu=True),
    "nccl-allreduce": BuiltIn(
        "one rank a GPU, at several sizes; a hang is retried to name its cause",
        "nccl",
        2,
        uses_gpu=True,
        timeout=600,
    ),
    "gloo-allreduce": BuiltIn("the same code on two CPU ranks"),
    "dataloader": BuiltIn(
        "each sample arrives once and intact under each start method, and workers exit",
        uses_gpu=True,
        timeout=600,
    ),
    "serialization": BuiltIn(
        "dtypes, shared storage, module and optimizer state in both file formats", uses_gpu=True
    ),
    EXCHANGE: BuiltIn("files saved by other cells load with the right values"),
    "compile": BuiltIn(
        "`torch.compile` against eager", "compile", uses_gpu=True, on_request=True, timeout=900
    ),
    "large-index": BuiltIn("a loss over more than 2^31 elements", "cuda", 1, uses_gpu=True),
}

_LACKS = {
    "numpy": "NumPy is not installed",
    "cuda": "this is a CPU build",
    "nccl": "this build has no NCCL",
    "compile": "this torch has no torch.compile",
}


def unmet_need(name: str, facts: Mapping[str, Any], gpus: int) -> str:
    """Why a probe need not be started. `facts` are the import probe's, if it ran."""
    entry = BUILT_IN[name]
    if "has" in facts and entry.needs and entry.needs not in facts["has"]:
        variant = variant_in_tag(facts.get("torch", ""))
        if entry.needs == "cuda" and variant and not variant.is_probed:
            return f"this build is for {variant.label}, and the probe is for CUDA"
        return _LACKS[entry.needs]
    if gpus < entry.gpus:
        return f"needs {entry.gpus} GPUs, and this host has {gpus}" if gpus else "no GPU"
    return ""
