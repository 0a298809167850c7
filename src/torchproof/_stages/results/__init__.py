"""What runs add up to: the table, what changed, and the best builds for a machine."""
