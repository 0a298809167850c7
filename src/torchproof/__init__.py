"""Lock, build and probe PyTorch environments.

The public surface is the `torchproof` command and `torchproof.nox.add_sessions`.
"""

__version__ = "0.1.0"
