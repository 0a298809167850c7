"""Finds the causes of a failure in a log, or why a checkpoint won't load."""
