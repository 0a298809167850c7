"""Examines an existing environment from outside, installing nothing into it."""
