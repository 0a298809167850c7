"""Builds and probes cells, records what was seen, and decides the exit code."""
