"""Finds the causes and the environment in a log, a traceback or a pasted bug report."""
