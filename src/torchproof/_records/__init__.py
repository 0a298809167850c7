"""Reads and writes every stored format: locks, plans, runs and inspected facts."""
