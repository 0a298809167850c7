"""A plan: the cells that a config's requests stand for."""

from msgspec import Struct

from torchproof._model.cell import Absent, Cell


class Answer(Struct, frozen=True, omit_defaults=True):
    """What the indexes said to one request."""

    cells: tuple[Cell, ...] = ()
    absent: tuple[Absent, ...] = ()


class StoredPlan(Struct, frozen=True):
    """Kept beside the locks, so that ranges stay as locked and reruns need no network."""

    format: int
    owner: str  # the config, relative to this file's folder
    answers: dict[str, Answer]  # by request
