"""Locks from conda-forge."""
