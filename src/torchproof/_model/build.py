"""What a torch build's own files say about it."""

from msgspec import Struct


class BuildFacts(Struct, frozen=True):
    """What a wheel's files tell of its build. None is shown as "unknown", and never guessed."""

    filename: str
    size: int
    has_cuda: bool
    cuda: str | None = None  # "12.1"
    cudnn: str | None = None
    nccl: str | None = None
    archs: tuple[str, ...] | None = None  # as torch lists them: "sm_86", "compute_90"
    glibc: str | None = None  # the oldest that it runs on
    bytes_read: int = 0  # what reading these facts cost
