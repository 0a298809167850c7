"""Searches for the point at which a command breaks, and for the package that broke it."""
