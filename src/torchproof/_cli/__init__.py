"""The `torchproof` command."""
