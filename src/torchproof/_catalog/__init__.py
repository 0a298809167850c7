"""Asks each source which torch builds it holds, and turns requests into cells."""
