import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchproof._probing.standalone.judging import (
    Ended,
    judge_built_in,
    judge_users,
    short_log,
    short_reason,
)
from torchproof._probing.standalone.machine import encodable


@pytest.mark.parametrize(
    ("code", "output", "expected"),
    [
        (0xC0000005, "", ("crash", "Windows exception 0xC0000005 (access violation)")),
        (0xE06D7363, "", ("crash", "Windows exception 0xE06D7363")),
        (0xFFFFFFFF, "", ("fail", "exit code 4294967295")),  # sys.exit(-1) on Windows
        (3, "Fatal Python error: Aborted\n", ("crash", "Aborted")),
        (3, "three tests failed\n", ("fail", "exit code 3: three tests failed")),
        (139, "Fatal Python error: Segmentation fault\n", ("crash", "Segmentation fault")),
        (-11, "", ("crash", "killed by SIGSEGV")),
    ],
)
def test_how_a_process_ended(code, output, expected):
    assert judge_users(Ended(code, output, 1.0), 60) == expected


@given(st.integers(-64, 2**32), st.booleans(), st.sampled_from([None, "pass", "fail", "skipped"]))
def test_a_pass_needs_the_probes_word_and_a_clean_exit(code, timed_out, said):
    report = {"outcome": said, "reason": ""} if said else {"step": "import torch"}
    outcome, _ = judge_built_in(Ended(code, "", 1.0, timed_out), 60, report)
    assert (outcome == "pass") == (said == "pass" and code == 0 and not timed_out)


@given(st.text(st.characters(), max_size=40), st.integers(0, 2000))
def test_reasons_and_logs_are_short_and_encodable(piece, times):
    text = encodable(piece + "\udcff\x1b[0m") * times
    assert len(short_reason(text)) < 520
    log = short_log(Ended(1, f"{text}\nFatal Python error: Aborted\ninnermost\n{text}", 1.0))
    assert len(log) < 7100
    assert b"innermost" in log.encode()
    assert "\x1b" not in log
