"""Prints every thread's stack just before a probe's time is up.

torchproof puts this folder on PYTHONPATH on Windows, where no signal can ask for a stack.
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

# Make way for the environment's own sitecustomize, which this one hides.
_here = os.path.normcase(os.path.dirname(os.path.abspath(__file__)))
sys.path[:] = [entry for entry in sys.path if os.path.normcase(os.path.abspath(entry)) != _here]
_this = sys.modules.pop(__name__)
try:
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _this)
