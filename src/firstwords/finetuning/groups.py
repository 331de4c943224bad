"""Which items belong together, for holding out dev data and for resampling."""

from collections.abc import Sequence

from firstwords.core.tables.table import is_blank, normalize_column

from .readers.items import Item
from .readers.labels import label_key


def item_groups(items: Sequence[Item]) -> list[str]:
    """Return each item's group. Groups are joined where their rows share an `item` cell."""
    joined: dict[str, str] = {}

    def root(group: str) -> str:
        while group in joined:
            # Skipping a link on the way keeps the chains short.
            joined[group] = parent = joined.get(joined[group], joined[group])
            group = parent
        return group

    first_groups: dict[str, str] = {}
    for item in items:
        cell = next((v for k, v in item.columns.items() if normalize_column(k) == "item"), None)
        if not is_blank(cell):
            own, first = root(item.group), first_groups.setdefault(label_key(cell), item.group)
            if own != root(first):
                joined[own] = root(first)
    return [root(item.group) for item in items]


def group_numbers(items: Sequence[Item]) -> list[int]:
    """Number the items' groups from 1, in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(group, len(numbers) + 1) for group in item_groups(items)]
