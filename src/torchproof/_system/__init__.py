"""Files and processes, alike on every system."""
