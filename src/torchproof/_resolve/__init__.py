"""Resolves a cell's packages, and verifies the lock without installing it."""
