"""Builds environments from locks, keeps them for reuse, and frees the disk again."""
