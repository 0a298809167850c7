"""Reads a checkpoint's structure. Nothing in it is ever unpickled or run."""
