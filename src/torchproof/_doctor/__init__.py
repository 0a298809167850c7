"""Finds what is wrong with an existing environment, installing nothing into it."""
