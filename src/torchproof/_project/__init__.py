"""Reads a project's dependency files and makes them fit a cell. Nothing in them is executed."""
