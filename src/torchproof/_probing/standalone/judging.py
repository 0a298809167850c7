"""Decides a probe's outcome from how its process ended, and shortens what it printed."""

import re
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple

REASON_CHARACTERS = 500
OUTPUT_CHARACTERS = 3000
STACK_CHARACTERS = 4000

_WINDOWS_EXCEPTIONS = {
    0x80000003: "breakpoint",
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC0000139: "entry point not found",
    0xC0000374: "heap corruption",
    0xC0000409: "fail-fast abort",
}
_WINDOWS_ABORT = 3  # the C runtime's exit code after abort()
_WINDOWS_CTRL_C = 0xC000013A  # a console sends it to all its programs, also when it is closed
_STACKS = re.compile(r"Fatal Python error: |Windows fatal exception: |Timeout \(\d+:")
_NO_INTERPRETER = re.compile(
    r"Fatal Python error: (init_|initfs|Py_Initialize|Failed to import enc)|^No Python at |"
    r"^[^\n:]*python[\d.]*: error while loading shared libraries"
)
_NOISE = re.compile(
    r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]|(?m:^Extension modules: .*\n?)"
)


class Ended(NamedTuple):
    returncode: int  # negative for a signal
    output: str
    seconds: float
    timed_out: bool = False
    suspended: bool = False


def judge_users(ended: Ended, timeout: float) -> tuple[str, str]:
    """The outcome of a plain script or command, and its reason."""
    if ended.timed_out:
        return "timeout", f"still running after {timeout:g} s"
    if ended.returncode == 0:
        return "pass", ""
    if ended.returncode == _WINDOWS_CTRL_C:
        return "error", "interrupted from the console"
    if _NO_INTERPRETER.search(ended.output[:4000]):
        return "error", f"Python could not start: {_last_line(ended.output)}"
    if _crash(ended):
        return "crash", _crash(ended)
    return "fail", _exit(ended)


def judge_built_in(ended: Ended, timeout: float, report: Mapping[str, Any]) -> tuple[str, str]:
    """The outcome and its reason. `report` is the probe's last result; empty if it never began."""
    outcome, step = report.get("outcome"), "exit" if "outcome" in report else report.get("step")
    during = f" (during: {step})" if step else ""
    if ended.returncode == _WINDOWS_CTRL_C:
        return "error", "interrupted from the console"
    if outcome in ("fail", "crash", "timeout", "error"):
        return outcome, report["reason"]  # what went wrong first says more than the exit
    if ended.timed_out:
        return "timeout", f"still running after {timeout:g} s{during}"
    if not report:
        return "error", f"Python did not start the probe: {_crash(ended) or _exit(ended)}"
    if outcome and ended.returncode == 0:
        return outcome, report["reason"]
    # A library that calls exit(), as MKL does, has crashed the program all the same.
    return "crash", (_crash(ended) or f"ended abruptly, {_exit(ended)}") + during


def short_reason(reason: str) -> str:
    return _clip(" ".join(_NOISE.sub("", reason).split()), REASON_CHARACTERS, 0.7, " [...] ")


def short_log(ended: Ended) -> str:
    # The end of the output says the most, but a stack has its innermost frame first.
    text = _NOISE.sub("", ended.output)
    found = _STACKS.search(text)
    output, stacks = (text[: found.start()], text[found.start() :]) if found else (text, "")
    if ended.timed_out:  # the abort was ours, sent to get the stack
        stacks = stacks.replace("Fatal Python error: Aborted\n", "Stack when time ran out:")
    gap = "\n[...]\n"
    return _clip(output, OUTPUT_CHARACTERS, 0.25, gap) + _clip(stacks, STACK_CHARACTERS, 0.75, gap)


def _clip(text: str, limit: int, head_share: float, gap: str) -> str:
    head = int(limit * head_share)
    return text if len(text) <= limit else text[:head] + gap + text[head - limit :]


def _crash(ended: Ended) -> str:
    code = ended.returncode
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        name = names.get(-code, f"signal {-code}")
        return f"killed by {name}" + (", as when memory runs out" if name == "SIGKILL" else "")
    if code in _WINDOWS_EXCEPTIONS:
        return f"Windows exception 0x{code:08X} ({_WINDOWS_EXCEPTIONS[code]})"
    if code >> 28 in (0xC, 0xE):  # the system's errors, and those that programs raise
        return f"Windows exception 0x{code:08X}"
    fatal = re.search(r"Fatal Python error: (.+)", ended.output)
    # A shell in between turns the signal into 128 plus its number.
    return fatal.group(1) if fatal and (code == _WINDOWS_ABORT or 128 < code < 160) else ""


def _exit(ended: Ended) -> str:
    last = _last_line(ended.output)
    return f"exit code {ended.returncode}" + (f": {last}" if last else "")


def _last_line(output: str) -> str:
    return _NOISE.sub("", output).strip().rpartition("\n")[2]
