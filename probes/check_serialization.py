"""What torch.save writes, torch.load gives back bit for bit, in both file formats."""

import inspect
import io
import pickle
from typing import Any, Dict, List
from unittest import mock

from _checkpoints import (
    COMMON_DTYPES,
    edge_values,
    fingerprint,
    first_difference,
    new_training,
    refused_as_untrusted,
    saving_options,
    take_step,
    views,
)
from _gpus import usable_gpus
from _harness import OutcomeError, Report, main, release, require

NEWER_DTYPES = {"bool": (1, 2), "bfloat16": (1, 4), "complex64": (1, 7), "complex128": (1, 7)}


class Unlisted:
    """A class that `weights_only` has no reason to trust."""


class Format:
    def __init__(self, torch: Any, report: Report, name: str, options: Dict[str, bool]) -> None:
        self.torch, self.report, self.name, self.options = torch, report, name, options
        self.has_weights_only = "weights_only" in inspect.signature(torch.load).parameters
        self.trusting = {"weights_only": False} if self.has_weights_only else {}
        self.loading: Dict[str, bool] = {}

    def step(self, what: str) -> None:
        self.report.step(f"{what}, {self.name} format")

    def save(self, value: Any) -> None:
        self.torch.save(value, "saved.pt", **self.options)

    def load(self, source: Any = "saved.pt", **options: Any) -> Any:
        return self.torch.load(source, **{**self.loading, **options})

    def round_trip(self, value: Any, **options: Any) -> Any:
        self.save(value)
        loaded = self.load(**options)
        self.require_same(loaded, value)
        return loaded

    def require_same(self, actual: Any, expected: Any) -> None:
        where = first_difference(fingerprint(self.torch, actual), fingerprint(self.torch, expected))
        require(not where, f"{self.report.current}: {where} came back changed")


def check(torch: Any, report: Report) -> str:
    options = saving_options(torch)
    named = {"zip": options["default"]} if options["legacy"] else {}
    formats = [
        Format(torch, report, *item) for item in {**named, "legacy": options["legacy"]}.items()
    ]
    report.details["formats"] = [each.name for each in formats]
    legacy = formats[-1]
    if _needs_trust(torch, legacy):
        legacy.loading = legacy.trusting
    for each in formats:
        _tensors(torch, each)
        _training(torch, each, "cpu")
        _map_location(torch, each)
        _refusals(torch, each)
    for device in usable_gpus(torch)[:1]:
        for each in formats:
            _on_gpu(torch, each, device)
            _training(torch, each, device)
            report.gpus_used = 1
    return "the legacy format loads only with weights_only=False" if legacy.loading else ""


def _needs_trust(torch: Any, form: Format) -> bool:
    form.step("one tensor")
    form.save(torch.zeros(1))
    try:
        form.load()
    except Exception as error:
        if refused_as_untrusted(error):
            return True
        raise
    return False


def _tensors(torch: Any, form: Format) -> None:
    form.step("dtypes")
    newer = [name for name, since in NEWER_DTYPES.items() if release(torch.__version__) >= since]
    tensors = {**edge_values(torch, [*COMMON_DTYPES, *newer]), "empty": torch.zeros(0)}
    form.round_trip(tensors)
    form.step("a file object")
    buffer = io.BytesIO()
    torch.save(tensors, buffer, **form.options)
    form.require_same(form.load(io.BytesIO(buffer.getvalue())), tensors)
    form.step("shared storage")
    loaded = form.round_trip(views(torch))
    loaded["whole"][2, 1] = 42
    shared = loaded["row"][1].item() == loaded["turned"][1, 2].item() == 42
    require(shared, f"views of one storage came back as copies, in the {form.name} format")


def _training(torch: Any, form: Format, device: str) -> None:
    form.step(f"module and optimizer state on {device}")
    first, second = new_training(torch, device), new_training(torch, device)
    take_step(torch, *first)
    for part, state in zip(second, form.round_trip([part.state_dict() for part in first])):
        part.load_state_dict(state)
    form.require_same(second[0].state_dict(), first[0].state_dict())
    form.step(f"resumed training on {device}")
    take_step(torch, *first)
    take_step(torch, *second)
    form.require_same(list(second[0].parameters()), list(first[0].parameters()))
    form.step(f"a whole module on {device}")
    form.save(first[0])
    whole = form.load(**form.trusting)
    form.require_same(whole.state_dict(), first[0].state_dict())


def _map_location(torch: Any, form: Format) -> None:
    """A file that says its tensors are on a GPU has to load on any machine."""
    form.step("map_location")
    tensors = views(torch)
    with mock.patch.object(torch.serialization, "location_tag", return_value="cuda:0"):
        form.save(tensors)
    asked: List[str] = []

    def keep(storage: Any, place: str) -> Any:
        asked.append(place)
        return storage

    for target in ("cpu", torch.device("cpu"), {"cuda:0": "cpu"}, keep):
        loaded = form.load(map_location=target)
        require(not loaded["whole"].is_cuda, f"map_location={target!r} was ignored")
        form.require_same(loaded, tensors)
    require(set(asked) == {"cuda:0"}, f"a map_location function was told {asked}, not cuda:0")


def _refusals(torch: Any, form: Format) -> None:
    form.step("a file that is cut off")
    form.save(torch.zeros(4096))
    with open("saved.pt", "rb") as file:
        half = file.read(8192)
    with open("saved.pt", "wb") as file:
        file.write(half)
    _require_refusal(form, (RuntimeError, EOFError, OSError, pickle.UnpicklingError))
    if form.has_weights_only:
        if not form.loading:
            form.step("weights_only")
            form.round_trip(views(torch), weights_only=True)
        form.step("an unlisted class under weights_only")
        form.save(Unlisted())
        _require_refusal(form, pickle.UnpicklingError, weights_only=True)


def _require_refusal(form: Format, errors: Any, **options: bool) -> None:
    try:
        form.load(**options)
    except errors:
        return
    raise OutcomeError("fail", f"{form.report.current}: it loaded, with no error")


def _on_gpu(torch: Any, form: Format, device: str) -> None:
    form.step(f"tensors on {device}")
    on_cpu = edge_values(torch, COMMON_DTYPES)
    on_gpu = {name: value.to(device) for name, value in on_cpu.items()}
    journeys = ((on_gpu, None, device), (on_gpu, "cpu", "cpu"), (on_cpu, device, device))
    for tensors, target, expected in journeys:
        landed = str(form.round_trip(tensors, map_location=target)["float32"].device)
        require(landed == expected, f"map_location={target!r} gave {landed}, not {expected}")


if __name__ == "__main__":
    main(check)
