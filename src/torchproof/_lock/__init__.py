"""Brings a config's plan and locks up to date, and exports them."""
