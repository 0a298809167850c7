"""Locks in other tools' formats, which name the address of every file."""
