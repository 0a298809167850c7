"""Reads package indexes and conda channels, with the user's own settings."""
