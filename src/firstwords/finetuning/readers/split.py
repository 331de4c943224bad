"""Holds out part of a training file, for choosing the best epoch."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from firstwords.core.errors import InputError

from .items import ItemT

# With fewer documents than this, sentences are the unit.
LEAST_GROUPS = 10


def hold_out(items: Sequence[ItemT], share: float) -> tuple[list[ItemT], list[ItemT]]:
    """By whole groups, the same for every seed. Copies of training items are left out of dev."""
    groups = [item.group for item in items]
    if len(set(groups)) < LEAST_GROUPS and len(items[0].texts) == 1:
        groups = [item.texts[0] for item in items]
    sizes = Counter(groups)
    if len(sizes) < 2:
        raise InputError(
            f"{items[0].place}: all the training items share one text, so none can be held out. "
            "Give more, or give --dev."
        )
    names, wanted = sorted(sizes), share * len(items)
    order = [names[n] for n in np.random.default_rng(0).permutation(len(names))]
    order.sort(key=lambda name: sizes[name] > 2 * wanted)
    reached = np.cumsum([sizes[name] for name in order[:-1]])
    chosen = set(order[: min(int(np.searchsorted(reached, wanted)) + 1, len(reached))])
    kept = [item for item, group in zip(items, groups, strict=True) if group not in chosen]
    seen = {item.texts for item in kept}
    held = [item for item, group in zip(items, groups, strict=True) if group in chosen]
    return kept, [item for item in held if item.texts not in seen] or held
