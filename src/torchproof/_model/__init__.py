"""Frozen values that the stages exchange, and facts kept as data."""
