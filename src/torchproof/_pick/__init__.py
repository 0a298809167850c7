"""Chooses the best builds for a machine."""
