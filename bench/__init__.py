"""torchproof against what a user would write instead. `nox -s bench` runs it."""
