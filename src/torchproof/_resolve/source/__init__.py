"""Finds out what a package's source needs, to run and to build, with no torch installed."""
