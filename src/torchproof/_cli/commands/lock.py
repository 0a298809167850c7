import argparse
from pathlib import Path

from torchproof._cli import options
from torchproof._errors import ExitCode, InputError, worst


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)
    add = parser.add_argument
    add("--check", action="store_true", help="write nothing; exit 1 if a lock is missing or stale")
    add("--upgrade", action="store_true", help="plan and resolve anew, and print what moved")
    add("--as-of", type=options.iso_date, metavar="DATE", help="use no release after this day")
    add("--locker", choices=("uv", "pip-tools", "conda-lock"), help="default: uv for wheels")
    add("--export", action="store_true", help="also write pylock.toml or conda-lock.yml forms")
    add = parser.add_argument_group("with no config").add_argument
    add("--from", dest="files", type=Path, action="append", metavar="FILE", help="a project's file")
    add("--python", action="append", metavar="V", help="default: the file's, else this one")
    add("--os", action="append", metavar="OS", help="linux, windows, macos...; default: this one")
    add("--source", metavar="S", help="pypi, pytorch or conda-forge")
    add("--output", type=Path, metavar="DIR", help="where the locks go (default: envs)")


def execute(args: argparse.Namespace) -> ExitCode:
    from torchproof._cli.lock_report import report_check, report_locks
    from torchproof._config.flags import config_from_flags
    from torchproof._config.load import load_config, load_mirrors
    from torchproof._lock.lock import LockOptions, lock_config
    from torchproof._lock.plan import stored_plan

    _refuse_mixed_flags(args)
    if args.files:
        source = args.source or ("conda-forge" if args.locker == "conda-lock" else None)
        mirrors = load_mirrors(args.config)
        config = config_from_flags(args.files, args.python, args.os, source, args.output, mirrors)
    else:
        config = load_config(args.config)
    if args.check:
        return report_check(stored_plan(config), as_json=args.json)
    plan, results = lock_config(config, LockOptions(args.upgrade, args.as_of, args.locker))
    exports = []
    if args.export:
        from torchproof._lock.export import export_lock

        exports = [export_lock(r.lock, config.envs, config.mirrors) for r in results if r.lock]
    code = report_locks(plan, results, exports, as_json=args.json)
    # A matrix is expected to have holes. Here each OS and Python was asked for by name.
    lacks_a_lock = bool(args.files) and any(not answer.cells for answer in plan.asked_for)
    return worst([code, ExitCode(lacks_a_lock)])


def _refuse_mixed_flags(args: argparse.Namespace) -> None:
    if args.check and (args.upgrade or args.as_of or args.locker or args.export):
        remedy = "Leave out --upgrade, --as-of, --locker and --export."
        raise InputError("--check only compares locks with their inputs", remedy=remedy)
    if not args.files and (args.python or args.os or args.source or args.output):
        remedy = "With a config, set `python`, `os`, `source` and `envs` there."
        raise InputError("--python, --os, --source and --output go with --from", remedy=remedy)
