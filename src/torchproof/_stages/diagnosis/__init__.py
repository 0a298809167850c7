"""Finds the causes of a failure: in a log, a checkpoint or an environment."""
