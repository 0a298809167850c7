"""Reads what a torch wheel says about its build, without installing or downloading it."""
