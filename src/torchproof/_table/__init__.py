"""Folds locks and runs into the table, and compares runs."""
