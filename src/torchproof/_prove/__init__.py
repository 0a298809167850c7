"""Builds a lock, imports what the project needs, and repairs the lock until that works."""
