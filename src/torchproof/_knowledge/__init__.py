"""Facts about torch, GPUs and packages, kept as data, with the one rule that reads each."""
