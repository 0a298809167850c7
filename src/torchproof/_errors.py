"""Errors that users see, and the exit code of each."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    PROBLEM_FOUND = 1
    BAD_INPUT = 2
    COULD_NOT_WORK = 3
    INTERRUPTED = 130


class TorchproofError(Exception):
    """An expected failure, printed as `where: cause` and a remedy, with no traceback."""

    exit_code = ExitCode.COULD_NOT_WORK

    def __init__(self, cause: str, *, remedy: str = "", where: object = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.where = str(where)

    def __str__(self) -> str:
        text = f"{self.where}: {self.cause}" if self.where else self.cause
        return f"{text}\n{self.remedy}" if self.remedy else text


class ProblemFoundError(TorchproofError):
    """Something is wrong with what was examined, such as a stale lock."""

    exit_code = ExitCode.PROBLEM_FOUND


class InputError(TorchproofError):
    """Bad usage, or a file that can't be understood."""

    exit_code = ExitCode.BAD_INPUT


class ToolError(TorchproofError):
    """torchproof could not do its work. Never a verdict on a cell."""


class NetworkError(ToolError):
    """A server could not be reached, or kept answering badly."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for an unknown name: the closest known one, or else all of them."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(known)}."


def problem_if(found: object) -> ExitCode:
    return ExitCode.PROBLEM_FOUND if found else ExitCode.OK


def worst(codes: Iterable[ExitCode]) -> ExitCode:
    """The code that wins: bad input, then a finding, which stands whatever could not be done."""
    order = (ExitCode.BAD_INPUT, ExitCode.PROBLEM_FOUND, ExitCode.COULD_NOT_WORK)
    present = set(codes)
    return next((code for code in order if code in present), ExitCode.OK)
