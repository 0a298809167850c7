"""Collectives between two CPU ranks: the code of nccl-allreduce, on any machine."""

from typing import Any

from _collectives import left_out, remark_on
from _harness import Report, main, skip_unless
from _ranks import patience, run_ranks


def check(torch: Any, report: Report) -> str:
    dist = torch.distributed
    skip_unless(dist.is_available(), "this build has no torch.distributed")
    # torch 1.0 and 1.1 always have Gloo, and no way to ask.
    skip_unless(getattr(dist, "is_gloo_available", lambda: True)(), "this build has no Gloo")
    report.step("two ranks")
    run_ranks("gloo", ["cpu", "cpu"], patience(attempts=1))
    return remark_on(left_out(torch, "gloo"))


if __name__ == "__main__":
    main(check)
