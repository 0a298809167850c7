"""Finds and reads a config."""
