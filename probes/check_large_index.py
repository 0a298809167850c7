"""A loss over more than 2**31 elements, where a kernel with 32-bit indexes goes astray."""

from typing import Any

from _gpus import needed_gpus, select
from _harness import OutcomeError, Report, main, require

# A caption loss, samples by vocabulary by tokens. Sample 571 straddles 2**31.
SAMPLES, CLASSES, TOKENS = 576, 49408, 76
COUNTED = (0, 571, 572, 575)
IGNORED = -100
SPARE_BYTES = 2**29


def check(torch: Any, report: Report) -> None:
    needed = SAMPLES * CLASSES * TOKENS * 2 + SPARE_BYTES
    for device in needed_gpus(torch):
        report.step(f"allocate on {device}")
        select(torch, device)
        if torch.cuda.get_device_properties(torch.device(device).index).total_memory < needed:
            continue
        try:
            scores = torch.empty(SAMPLES, CLASSES, TOKENS, dtype=torch.float16, device=device)
        except RuntimeError as error:
            if "out of memory" in str(error):  # another program has it
                continue
            raise
        check_loss(torch, report, scores)
        return
    raise OutcomeError("skipped", f"needs {needed / 2**30:.1f} GiB of free GPU memory")


def check_loss(torch: Any, report: Report, scores: Any) -> None:
    """Few samples count, each with its own power of two, so that even a float16 sum is exact."""
    report.step(f"nll_loss over {scores.numel()} elements")
    for sample in scores:  # one by one, so that it is the loss that is tested, and not this
        sample.zero_()
    labels = torch.full((SAMPLES, TOKENS), IGNORED, dtype=torch.int64)
    for power, sample in enumerate(COUNTED):
        labels[sample] = label = scores.size(1) - 1 - power
        scores[sample, label].fill_(-(2**power))
    loss = torch.nn.functional.nll_loss(
        scores, labels.to(scores.device), ignore_index=IGNORED, reduction="sum"
    ).item()
    report.gpus_used = int(scores.is_cuda)
    expected = TOKENS * (2 ** len(COUNTED) - 1)
    require(loss == expected, f"{report.current} gave {loss}, not {expected}")


if __name__ == "__main__":
    main(check)
