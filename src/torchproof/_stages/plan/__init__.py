"""Turns requests into cells, and says why a requested combination has no build."""

from torchproof._stages.plan.exclude import is_excluded
from torchproof._stages.plan.planner import Planner
from torchproof._stages.plan.shard import shard

__all__ = ["Planner", "is_excluded", "shard"]
