"""Finds the causes and the environment in a log, a traceback or a pasted bug report."""

from torchproof._explain.logs.explain import explain_stream, explain_text
from torchproof._explain.logs.facts import Described

__all__ = ["Described", "explain_stream", "explain_text"]
