"""Parses the command line, runs one command, and turns errors into exit codes."""

import argparse
import errno
import importlib
import io
import logging
import signal
import sys
import traceback
from collections.abc import Sequence

from torchproof import __version__
from torchproof._errors import ExitCode, ToolError, TorchproofError
from torchproof._system.redact import hide_secrets
from torchproof._system.surroundings import run_command

COMMANDS = {
    "init": "write a starting config",
    "plan": "list the cells, and what has no build",
    "lock": "write a verified, hashed lock for each cell",
    "run": "lock, build and probe each cell, and record what was seen",
    "sync": "make the cell that suits this machine into an environment to work in",
    "dockerfile": "print a Dockerfile that installs a cell's lock",
    "report": "write the table and the site from the recorded runs",
    "diff": "compare two runs",
    "pick": "find the best builds for a machine",
    "doctor": "find out what is wrong with an existing environment",
    "explain": "find the causes in a log, or why a checkpoint won't load",
    "bisect": "find the first torch release or date at which a command breaks",
    "probe-kit": "write one file that runs the probes on a host with no network",
    "ci": "run one step of the workflow that `init --ci github` writes",
    "cache": "show or prune the cache",
}

_DISK_REMEDIES = {
    errno.ENOSPC: "Free some space: `torchproof cache prune` removes what is not in use.",
    errno.EDQUOT: "Free some space, or set TORCHPROOF_CACHE to a folder on another disk.",
}

log = logging.getLogger("torchproof")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    _prepare_console()
    return run_command(lambda: _execute(arguments))


def _execute(arguments: list[str]) -> int:
    args = build_parser(arguments[:1]).parse_args(arguments)
    # A script's background jobs inherit an ignored SIGINT, and `kill -INT` must stop us there too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A scheduler's SIGTERM or a closed terminal must clean up as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        return int(args.execute(args))
    except TorchproofError as error:
        return _fail(error, args)
    except KeyboardInterrupt:
        log.error("interrupted; what had finished is kept")
        return ExitCode.INTERRUPTED
    except OSError as error:
        return _fail(_disk_error(error), args)
    except Exception:
        # Python's own exit code, 1, would read as a verdict on what was examined.
        return _fail(ToolError(f"this is a bug in torchproof\n{traceback.format_exc()}"), args)


def build_parser(wanted: Sequence[str] = ()) -> argparse.ArgumentParser:
    # Only the wanted commands' modules are imported.
    parser = argparse.ArgumentParser(
        prog="torchproof",
        description="Lock, build and probe PyTorch environments.",
        epilog="Exit codes: 0 nothing wrong; 1 something wrong with what was examined; "
        "2 bad usage or input; 3 torchproof could not do its work.",
    )
    parser.add_argument("--version", action="version", version=f"torchproof {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if name in wanted:
            module = importlib.import_module(f"torchproof._cli.commands.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    return parser


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        text = hide_secrets(record.getMessage()).replace("\n", "\n  ")
        print(f"{label}{text}", file=sys.stderr, flush=True)


def _prepare_console() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # old Windows code pages
    log.handlers = [_Progress()]
    log.setLevel(logging.INFO)
    log.propagate = False


def _disk_error(error: OSError) -> ToolError:
    remedy = "Check the permissions. TORCHPROOF_CACHE moves the cache."
    return ToolError(
        error.strerror or str(error),
        where=error.filename or "",
        remedy=_DISK_REMEDIES.get(error.errno or 0, remedy),
    )


def _fail(error: TorchproofError, args: argparse.Namespace) -> int:
    log.error("%s", error)
    if getattr(args, "json", False):
        from torchproof._cli.output import print_json

        print_json({"error": hide_secrets(str(error))})
    return error.exit_code
