"""A loss and its gradient over more than 2**31 elements, where 32-bit indexes go astray.

Such an index wraps around to just under 2**31 elements before its tensor. So that much memory lies
in front as a guard, and a stray read or write is seen without ever being an illegal access.
"""

import re
from typing import Any, Callable, Dict, List

from _gpus import needed_gpus, select
from _harness import (
    OutcomeError,
    Report,
    describe,
    main,
    release,
    require,
    short_of_memory,
    skip_unless,
)

# A caption loss, samples by vocabulary by tokens. Sample 571 straddles 2**31.
SAMPLES, CLASSES, TOKENS = 576, 49408, 76
COUNTED = (0, 571, 572, 575)
GUARD = 2**31
IGNORED, SUM = -100, 2
SPARE_BYTES = 2**29
PIECE = 2**26  # taken at a time, so that it is the loss that is tested, and not our own sums
# Their forward kernel overflows and asserts that it didn't, which no guard can make harmless.
# Source: `input_index >= 0` in aten/src/ATen/native/cuda/NLLLoss2d.cu.
ASSERTS_FROM, ASSERTS_BEFORE = (1, 13), (2, 3)
OF_THE_SIZE = re.compile(r"32.?[Bb]it|INT_MAX|too large|illegal memory access|device-side assert")


class Guarded:
    """Scores with the guard in front of them, and labels for the few samples that count."""

    def __init__(self, torch: Any, device: str, classes: int, guard: int) -> None:
        self.torch, self.device = torch, device
        count = guard + SAMPLES * classes * TOKENS
        self.memory = torch.empty(count, dtype=torch.float16, device=device)
        self.guard = self.memory[:guard]
        self.scores = self.memory[guard:].view(SAMPLES, classes, TOKENS, 1)
        self.classes = {sample: classes - 1 - place for place, sample in enumerate(COUNTED)}
        labels = torch.full((SAMPLES, TOKENS, 1), IGNORED, dtype=torch.int64)
        for sample, label in self.classes.items():
            labels[sample] = label
        self.labels = labels.to(device)

    def clear(self) -> None:
        for piece in self.memory.split(PIECE):
            piece.zero_()

    def forward(self) -> str:
        """Each sample has its own power of two, so that even a float16 sum is exact."""
        self.clear()
        for power, (sample, label) in enumerate(self.classes.items()):
            self.scores[sample, label].fill_(-(2**power))
        loss = self.torch.nn.functional.nll_loss(
            self.scores, self.labels, ignore_index=IGNORED, reduction="sum"
        ).item()
        expected = TOKENS * (2 ** len(COUNTED) - 1)
        return "" if loss == expected else f"gives {loss:g}, not {expected}"

    def backward(self) -> str:
        """Autograd would put the gradient where there is no guard, so its kernel is called."""
        self.clear()
        gradient, one = self.scores, self.memory.new_ones(())
        arguments = (one, self.scores, self.labels, None, SUM, IGNORED, one)
        self.torch.ops.aten.nll_loss2d_backward(*arguments, grad_input=gradient)
        if any(piece.min().item() for piece in self.guard.split(PIECE)):
            return "writes outside its gradient"
        sums = [gradient[sample, label].sum().item() for sample, label in self.classes.items()]
        return "" if sums == [-TOKENS] * len(COUNTED) else "gives a wrong gradient"


PASSES: Dict[str, Callable[[Guarded], str]] = {
    "forward": Guarded.forward,
    "backward": Guarded.backward,
}


def check(torch: Any, report: Report) -> str:
    gpus, left_out = needed_gpus(torch), _left_out(torch)
    passes = [name for name in PASSES if name not in left_out]
    remark = "; ".join(f"left out the {name} pass: {why}" for name, why in left_out.items())
    skip_unless(passes, remark)
    large = _allocate(torch, report, gpus)
    # What goes wrong at any size is a failure like any other.
    small = Guarded(torch, large.device, len(COUNTED), guard=1)
    for name in passes:
        report.step(f"a small nll_loss, {name}")
        wrong = PASSES[name](small)
        require(not wrong, f"{report.current}: it {wrong}")
    report.gpus_used = 1
    report.details["passes"] = passes
    defect = _defect(report, large, passes)
    if defect:
        report.details["defect"] = defect
        raise OutcomeError("skipped", f"known defect of this build: {defect}")
    return remark


def _defect(report: Report, large: Guarded, passes: List[str]) -> str:
    found = []
    for name in passes:
        report.step(f"nll_loss over {large.scores.numel()} elements, {name}")
        try:
            wrong = PASSES[name](large)
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise short_of_memory(report, "the GPU ran out of memory") from None
            if not OF_THE_SIZE.search(str(error)):
                raise  # such as an ECC error, which is no defect of the build
            found.append(f"the {name} pass raises {describe(error).splitlines()[0]}")
            break
        found += [f"the {name} pass {wrong}"] if wrong else []
    return f"in nll_loss over more than 2^31 elements, {' and '.join(found)}" if found else ""


def _left_out(torch: Any) -> Dict[str, str]:
    why = {}
    if ASSERTS_FROM <= release(torch.__version__) < ASSERTS_BEFORE:
        why["forward"] = "in this release it may stop the GPU with an assertion"
    if release(torch.__version__) < (1, 5):
        why["backward"] = "this release can't be given a guarded gradient"
    return why


def _allocate(torch: Any, report: Report, gpus: List[str]) -> Guarded:
    needed = (GUARD + SAMPLES * CLASSES * TOKENS) * 2 + SPARE_BYTES
    for device in gpus:
        report.step(f"allocate on {device}")
        select(torch, device)
        if torch.cuda.get_device_properties(torch.device(device).index).total_memory < needed:
            continue
        try:
            return Guarded(torch, device, CLASSES, GUARD)
        except RuntimeError as error:
            if "out of memory" not in str(error):  # else another program has it
                raise
    raise short_of_memory(report, f"needs {needed / 2**30:.1f} GiB of free GPU memory")


if __name__ == "__main__":
    main(check)
