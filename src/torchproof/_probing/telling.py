"""Picks the telling lines from a check's output as it passes by, in bounded memory.

For pytest and unittest those are the totals and the distinct errors; else the last exception.
"""

import re
from collections import Counter

from torchproof._probing.standalone.judging import Telling, without_noise

_LONGEST_LINE = 2000
_MOST_KINDS = 1000

_COUNT = r"\d+ [a-z]+(?: [a-z]+)?"
_PYTEST_TOTALS = re.compile(
    rf"=* ?((?:(?=.*\d (?:failed|passed|error|skipped|deselected|xfailed|xpassed|warning))"
    rf"{_COUNT}(?:, {_COUNT})*|no tests ran) in [\d.]+(?:s| seconds)(?: \([^)]*\))?) ?=*"
)
_PYTEST_PART = re.compile(r"=+ (.+?) =+")
_PYTEST_CASE = re.compile(r"_+ (?![_ ]+$).+ _+")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR) [^\s\[]+(?:\[.*?\])? - (.+)")
_PYTEST_ONE_LINE = re.compile(r"\S.*?\.py:\d+: (.+)")  # --tb=line
_UNITTEST_CASE = re.compile(r"(?:ERROR|FAIL): .+")
_UNITTEST_RAN = re.compile(r"Ran \d+ tests? in [\d.]+s")
_UNITTEST_VERDICT = re.compile(r"(?:OK|FAILED|NO TESTS RAN)(?: \(.*\))?")
_CAPTURED = re.compile(r"-+ Captured .+ -+|Std(?:out|err):")
_WENT_WRONG = re.compile(r"\d (?:failed|error)|FAILED")
# torchrun and log formats put a tag before each line of a traceback.
_TRACEBACK = re.compile(r"(.{0,80}?)Traceback \(most recent call last\):")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:Error|Exception)(?::.*)?")
_COMPLAINT = re.compile(r"(?:ERROR: )?\S+: (?:fatal )?error: .+")  # of argparse, or a compiler
_NUMBER = re.compile(r"\b0x[\da-fA-F]+|(?<![\w.])-?\d[\d.]*(?:e[+-]?\d+)?")


class _Tally:
    """Counts errors. Those that differ only in their numbers are of one kind."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._texts: dict[str, str] = {}
        self._varied: set[str] = set()

    def add(self, error: str) -> None:
        kind = _NUMBER.sub("#", error)
        if kind not in self._texts and len(self._texts) >= _MOST_KINDS:
            kind = error = "errors of further kinds"
        if self._texts.setdefault(kind, error) != error:
            self._varied.add(kind)
        self._counts[kind] += 1

    def commonest_first(self) -> list[tuple[int, str]]:
        return [
            (count, self._texts[kind] + (" (numbers vary)" if kind in self._varied else ""))
            for kind, count in self._counts.most_common()
        ]


class Listener:
    def __init__(self) -> None:
        # pytest tells of each failure twice, and its summary cuts the words short.
        self._cases, self._summaries = _Tally(), _Tally()
        self._silent = 0  # failed tests that show no exception, such as doctests
        self._totals = self._exception = self._complaint = self._ran = ""
        self._part = self._previous = self._unfinished = ""
        self._in_case = False  # within the report of one failed test
        self._captured = False  # within what that test printed, which may be anything
        self._error = ""  # of that test, so far: the last of a chain is the one that counts
        self._tag: str | None = None  # what stands before the lines of an open traceback

    def hear(self, text: str) -> None:
        *lines, unfinished = (self._unfinished + text).split("\n")
        self._unfinished = unfinished[:_LONGEST_LINE]
        for line in lines:
            if line := without_noise(line[:_LONGEST_LINE]).rstrip():
                self._line(line)
                self._previous = line

    def told(self) -> Telling:
        self.hear("\n")
        self._end_case()
        errors = self._cases.commonest_first()
        if errors and self._silent:  # alone, they would only displace the last lines
            errors.append((self._silent, "a failure with no exception"))
            errors.sort(key=lambda error: -error[0])
        errors = errors or self._summaries.commonest_first()
        return Telling(self._totals, tuple(errors), self._exception or self._complaint)

    def _line(self, line: str) -> None:
        if self._frames_a_report(line) or self._captured:
            return
        if self._tag is not None:
            self._in_traceback(line, self._tag)
        elif line.endswith("last):") and (found := _TRACEBACK.fullmatch(line)):
            # pytest quotes a worker's traceback within an error, and shows source that has one.
            self._tag = None if self._in_case and found[1].strip(" +") else found[1]
        elif line.startswith("E  ") or line == "E":
            self._marked_as_error(line[1:].strip())
        elif self._previous == self._latest and self._latest.endswith(("Error:", "Exception:")):
            self._raised(f"{self._latest} {line.strip()}")  # as NumPy's assertions are printed
        elif self._part == "FAILURES" and (found := _PYTEST_ONE_LINE.fullmatch(line)):
            if not self._in_case:
                self._cases.add(found[1])
        elif self._part.startswith("short test") and (found := _PYTEST_SUMMARY.fullmatch(line)):
            self._summaries.add(found[1])
        elif _EXCEPTION.fullmatch(line):  # a syntax error comes with no traceback
            self._raised(line)
        elif not self._in_case and _COMPLAINT.fullmatch(line):
            self._complaint = line

    def _frames_a_report(self, line: str) -> bool:
        """Follows the headings and totals of a test runner, and says whether this was one."""
        if found := _PYTEST_TOTALS.fullmatch(line):
            # A suite with a failed test doesn't end in a pass: that test printed this.
            if self._part not in ("FAILURES", "ERRORS") or _WENT_WRONG.search(found[1]):
                self._end_suite(found[1])
        elif self._ran and _UNITTEST_VERDICT.fullmatch(line):
            self._end_suite(f"{self._ran}: {line}")
        elif _UNITTEST_RAN.fullmatch(line):
            self._ran = line
        elif (found := _PYTEST_PART.fullmatch(line)) and self._is_heading(found[1]):
            self._end_case()
            self._part = found[1]
        elif (self._part in ("FAILURES", "ERRORS") and _PYTEST_CASE.fullmatch(line)) or (
            self._previous.endswith("=" * 70) and _UNITTEST_CASE.fullmatch(line)
        ):
            self._end_case()
            self._in_case = True
        elif self._in_case and _CAPTURED.fullmatch(line):
            self._captured = True
        else:
            return False
        return True

    def _is_heading(self, title: str) -> bool:
        # A test may print a banner of its own.
        known = ("FAILURES", "XFAILURES", "PASSES", "XPASSES", "warnings summary", "short test")
        return not self._captured or title.startswith(known)

    def _in_traceback(self, line: str, tag: str) -> None:
        tag = tag.replace("+ Exception Group ", "| ")
        if line.startswith(tag) and not line[len(tag) :].startswith(" "):
            self._tag = None
            self._raised(line[len(tag) :])
        elif not line.startswith((tag, " ")):  # only its first line had the tag, as in a log
            self._tag = None
            if _EXCEPTION.fullmatch(line):
                self._raised(line)

    def _marked_as_error(self, text: str) -> None:
        """pytest marks each line of an exception, and a syntax error starts with its place."""
        known = self._latest
        goes_on = self._previous.startswith("E  ") or self._previous == "E"
        if not goes_on or (known.startswith('File "') and _EXCEPTION.fullmatch(text)):
            self._raised(text)
        elif known.endswith(":") and text:  # its words start on the next line
            self._raised(f"{known} {text}")

    @property
    def _latest(self) -> str:
        return self._error if self._in_case else self._exception

    def _raised(self, text: str) -> None:
        if self._in_case:
            self._error = text
        else:
            self._exception = text

    def _end_case(self) -> None:
        if self._error:
            self._cases.add(self._error)
        elif self._in_case:
            self._silent += 1
        self._in_case = self._captured = False
        self._error, self._tag = "", None

    def _end_suite(self, totals: str) -> None:
        self._end_case()
        # Where a script runs several suites, one that passes must not hide one that failed.
        if _WENT_WRONG.search(totals) or not _WENT_WRONG.search(self._totals):
            self._totals = totals
        self._part = self._ran = self._exception = self._complaint = ""
