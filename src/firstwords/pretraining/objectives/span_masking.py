"""Maskings that hide runs of tokens."""

from dataclasses import dataclass

import numpy as np

from firstwords.core.settings import PositiveCount
from firstwords.text.batches.inputs import Batch, Ints, positions_within

from .masking import NOT_SELECTED, Masking


@dataclass(frozen=True, kw_only=True)
class GeometricSpans(Masking):
    """LTG-BERT's (Samuel et al., 2023): draw spans until a binomial quota is met.

    Starts range over the input's own length. In the original they range over the padded length,
    and short inputs can run out of tries.
    """

    tries: PositiveCount = 100

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        sizes = batch.text_lengths
        firsts, owners = np.cumsum(sizes) - sizes, batch.owners[batch.is_text]
        missing = np.clip(rng.binomial(sizes, rate), 1, sizes)
        groups = np.full(sizes.sum(), NOT_SELECTED)
        for attempt in range(self.tries):
            pending = np.flatnonzero(missing > 0)
            if not len(pending):
                break
            lengths = rng.geometric(1 / 3, len(pending)) % 10
            starts = rng.integers(np.minimum(1 - lengths, 0), sizes[pending])
            covered = np.minimum(starts + lengths, sizes[pending]) - starts.clip(0)
            tokens = np.repeat(firsts[pending] + starts.clip(0), covered) + positions_within(
                covered
            )
            new = tokens[groups[tokens] == NOT_SELECTED]
            missing -= np.bincount(owners[new], minlength=len(sizes))
            groups[tokens] = attempt * len(sizes) + owners[tokens]
        return _among_all_tokens(batch, groups)


@dataclass(frozen=True, kw_only=True)
class TiledSpans(Masking):
    """GPT-BERT's (Charpentier and Samuel, 2024): tile the input with spans, and take the lowest.

    A token's key grows by a factor of e each time that it is a target, so all get their turn.
    """

    counts_targets = True

    longest: PositiveCount = 3

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        sizes, owners = batch.text_lengths, batch.owners[batch.is_text]
        firsts = np.cumsum(sizes) - sizes
        # An input of n tokens draws n lengths, which is always enough, and uses the first few.
        lengths = rng.integers(1, self.longest + 1, len(owners))
        before = np.cumsum(lengths) - lengths
        offsets = before - before[firsts[owners]]
        begins = np.zeros(len(owners), dtype=bool)
        begins[(firsts[owners] + offsets)[offsets < sizes[owners]]] = True
        spans = np.cumsum(begins) - 1

        # The logarithm of u * softmax(counts), less a constant for each input.
        keys = batch.times_targeted[batch.is_text] - rng.exponential(size=len(spans))[spans]
        wanted = np.floor(sizes * rate + rng.random(len(sizes))).astype(np.int64).clip(1)
        ranked = keys[np.lexsort((keys, owners))]
        selected = keys <= ranked[firsts[owners] + np.minimum(wanted, sizes)[owners] - 1]
        batch.times_targeted[batch.is_text] += selected
        return _among_all_tokens(batch, np.where(selected, spans, NOT_SELECTED))


def _among_all_tokens(batch: Batch, text_groups: Ints) -> Ints:
    groups = np.full(len(batch.ids), NOT_SELECTED)
    groups[batch.is_text] = text_groups
    return groups
