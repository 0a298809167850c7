"""Runs at the start of each Python that a check starts: torchproof puts it on PYTHONPATH.

On Windows, where no signal can ask for a stack, it prints every thread's just before time is up.
Under a user's check, it tells torchproof when a Python from outside the cell runs the tests.
"""

import contextlib
import faulthandler
import importlib
import os
import sys
import time

_seconds_left = float(os.environ.get("TORCHPROOF_STACK_AT", "0")) - time.time()
if _seconds_left > 0 and sys.stderr:
    faulthandler.dump_traceback_later(_seconds_left)


class _Watcher:
    """Finds no module. Other tools that happen to be written in Python may run as they like."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("torch", "pytest"):
            program = sys.argv[0] if os.path.isfile(sys.argv[0]) else sys.executable
            with contextlib.suppress(OSError), open(_outsider, "wb") as file:
                file.write(os.fsencode(program))


_cell, _outsider = (os.environ.get(f"TORCHPROOF_{name}", "") for name in ("CELL", "OUTSIDER"))
if _cell and os.path.realpath(sys.prefix) != os.path.realpath(_cell):
    sys.meta_path.insert(0, _Watcher())

# Make way for the environment's own sitecustomize, which this one hides.
_here = os.path.normcase(os.path.dirname(os.path.abspath(__file__)))
sys.path[:] = [entry for entry in sys.path if os.path.normcase(os.path.abspath(entry)) != _here]
_this = sys.modules.pop(__name__)
try:
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _this)
