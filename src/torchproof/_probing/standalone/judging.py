"""Decides a probe's outcome from how its process ended, and shortens what it printed."""

import re
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

REASON_CHARACTERS = 500
OUTPUT_CHARACTERS = 3000
STACK_CHARACTERS = 4000
MOST_ERRORS = 10  # kinds, in a result's details
_ERROR_CHARACTERS = 240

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


class Telling(NamedTuple):
    """What stands out in the whole output of a user's check."""

    totals: str = ""  # a test runner's own line
    errors: Sequence[Any] = ()  # of its tests: a count and a text each, the commonest first
    exception: str = ""  # the last one outside any test

    def cleaned(self, clean: Callable[[str], str]) -> "Telling":
        errors = [(count, clean(text)) for count, text in self.errors]
        return Telling(clean(self.totals), errors, clean(self.exception))


class Ended(NamedTuple):
    returncode: int  # negative for a signal
    output: str
    seconds: float
    timed_out: bool = False
    suspended: bool = False
    telling: Telling = Telling()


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


def telling_reason(ended: Ended) -> str:
    """Why a plain script or command failed. Its last line alone seldom says."""
    totals, errors, exception = ended.telling
    start, last = f"exit code {ended.returncode}: ", _last_line(ended.output)
    if errors:
        reason = start + (totals or exception or "the tests broke off")
        for shown, (count, text) in enumerate(errors):
            longer = f"{reason}; {count} x {_short_error(text)}"
            if shown and len(longer) > REASON_CHARACTERS - len("; and 1000 more kinds of error"):
                left = len(errors) - shown
                return f"{reason}; and {left} more kind{'s' * (left > 1)} of error"
            reason = longer
        return reason
    if not exception or exception == last:
        return _exit(ended)
    # The program may have caught it, and failed for what it said last.
    return start + exception + ("" if exception in last else f"; last line: {last}")


def telling_details(telling: Telling) -> dict[str, Any]:
    errors = [{"count": count, "text": _short_error(text)} for count, text in telling.errors]
    details = {
        "totals": telling.totals,
        "errors": errors[:MOST_ERRORS],
        "more_errors": sum(count for count, _ in telling.errors[MOST_ERRORS:]),
    }
    return {key: value for key, value in details.items() if value}


def _short_error(text: str) -> str:
    return _clip(" ".join(text.split()), _ERROR_CHARACTERS, 0.8, " [...] ")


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


def without_noise(text: str) -> str:
    return _NOISE.sub("", text)


def short_reason(reason: str) -> str:
    return _clip(" ".join(without_noise(reason).split()), REASON_CHARACTERS, 0.7, " [...] ")


def short_log(ended: Ended) -> str:
    # The end of the output says the most, but a stack has its innermost frame first.
    text = without_noise(ended.output)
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
    return without_noise(output).strip().rpartition("\n")[2]
