"""Imports torch in a worker, and keeps the garbage collector off what the import makes."""

import gc
import importlib

gc.disable()
try:
    importlib.import_module("torch")
    getattr(gc, "freeze", bool)()
finally:
    gc.enable()
