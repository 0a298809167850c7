"""Packages whose later releases break older ones, for the local index."""

from support.wheels import torch_wheel, wheel


def release(index, name, version, day, code="", requires=(), **modules):
    files = {f"{module}/__init__.py": text for module, text in {name: code, **modules}.items()}
    index.add(wheel(name, version, requires=requires, files=files), uploaded=day)


def moved_under_an_old_pin(index):
    """`trainer` 1.0 needs a name that `metrics` has up to 0.9, though it accepts any release."""
    index.add(torch_wheel("2.5.1"), uploaded="2020-01-01")
    release(index, "trainer", "1.0", "2020-06-01", "from metrics import compare", ["metrics"])
    release(index, "trainer", "2.0", "2024-06-01", "import metrics", ["metrics>=1"])
    for minor in range(5, 10):
        release(index, "metrics", f"0.{minor}", f"{2015 + minor}-02-01", "compare = 1")
    for minor in range(3):
        release(index, "metrics", f"1.{minor}", f"2025-0{minor + 1}-01")
