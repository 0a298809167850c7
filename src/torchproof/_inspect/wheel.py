"""One wheel's facts."""

from torchproof._index.remote_zip import open_zip
from torchproof._inspect.archs import read_archs
from torchproof._inspect.contents import Contents
from torchproof._inspect.glibc import read_glibc
from torchproof._inspect.nvidia import read_cudnn, read_nccl
from torchproof._model.build import BuildFacts
from torchproof._model.variant import build_strings, variant_of_build


def inspect_wheel(url: str, filename: str) -> BuildFacts:
    # Raises NetworkError where the wheel can't be read.
    with open_zip(url) as (archive, remote):
        wheel = Contents(archive, remote)
        cuda = variant_of_build(build_strings(wheel.text(r"torch/version\.py"))).cuda
        has_cuda = bool(cuda or wheel.entries(r"torch/lib/(lib)?c10_cuda\.(so|dll)"))
        # One METADATA may serve every platform, and only on Linux does it bring libraries.
        on_linux = "linux" in filename.rpartition("-")[2]
        metadata = wheel.text(r"[^/]+\.dist-info/METADATA") if has_cuda and on_linux else ""
        return BuildFacts(
            filename,
            remote.size,
            has_cuda,
            cuda=cuda,
            cudnn=read_cudnn(wheel, metadata) if has_cuda else None,
            nccl=read_nccl(wheel, metadata) if has_cuda and on_linux else None,
            archs=read_archs(wheel) if has_cuda else (),
            glibc=read_glibc(wheel, filename),
            bytes_read=remote.bytes_read,
        )
