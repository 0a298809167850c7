"""Shows and prunes the cache."""

from torchproof._store.inventory import Inventory, prune, take_inventory


def cache_info() -> Inventory:
    return take_inventory()


def prune_cache(keep: int = 0) -> tuple[int, Inventory]:
    """The bytes freed, and what is left."""
    return prune(keep), take_inventory()
