"""Each module joins stages into one job that a command offers."""
