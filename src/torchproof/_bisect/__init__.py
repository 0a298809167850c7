"""Finds the torch release or the day at which a command breaks, and the package that broke it."""
