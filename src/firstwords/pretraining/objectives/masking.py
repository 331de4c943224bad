"""Masking strategies: which tokens become targets, and what the model sees in their place."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.settings import PositiveCount, Registry
from firstwords.text.batches.inputs import Batch, Ints, positions_within
from firstwords.text.tokenizer.tokenizer import Tokenizer

NOT_SELECTED = -1


@dataclass(frozen=True, kw_only=True)
class Masking(ABC):
    """A recipe's `objective.masking` section."""

    # Whether it reads `Batch.times_targeted`, and adds its own targets to it.
    counts_targets: ClassVar[bool] = False

    @abstractmethod
    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        """For each token, -1 if it is no target, or else the number of its group.

        A group's tokens are all masked, all replaced or all left. Control tokens are never
        targets, whatever is returned for them.
        """


@dataclass(frozen=True, kw_only=True)
class TokenMasking(Masking):
    """Each token by itself. With `at_least_one`, an input is redrawn until it has a target."""

    at_least_one: bool = False

    def groups(self, batch: Batch) -> Ints:
        return np.arange(len(batch.ids))

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        groups, owners = self.groups(batch), batch.owners
        selected = np.zeros(len(groups), dtype=bool)
        pending = batch.is_text
        while pending.any():
            selected |= pending & (rng.random(groups[-1] + 1) < rate)[groups]
            if not self.at_least_one:
                break
            pending = batch.is_text & (np.bincount(owners, weights=selected) == 0)[owners]
        return np.where(selected, groups, NOT_SELECTED)


@dataclass(frozen=True, kw_only=True)
class WholeWordMasking(TokenMasking):
    """Each word with all its pieces. Punctuation counts as a word of its own."""

    def groups(self, batch: Batch) -> Ints:
        return np.cumsum(batch.word_starts) - 1


def policy_shares(policy: str) -> tuple[float, float]:
    """The shares of targets that are masked and replaced, from `80-10-10` or `90-10`."""
    if re.fullmatch(r"\d+(\.\d+)?(-\d+(\.\d+)?){1,2}", policy):
        shares = [float(part) / 100 for part in policy.split("-")]
        if abs(sum(shares) - 1) < 1e-6:
            return shares[0], shares[1]
    raise ValueError(
        f"policy is {policy}; give the percentages that are masked, replaced and unchanged, "
        "which add up to 100, such as 80-10-10 or 90-10."
    )


def corrupt(
    batch: Batch, groups: Ints, policy: str, tokenizer: Tokenizer, rng: np.random.Generator
) -> tuple[Ints, NDArray[np.bool_]]:
    """The ids that the model sees, and which of them are targets."""
    is_target = (groups != NOT_SELECTED) & batch.is_text
    masked, replaced = policy_shares(policy)
    numbers, members = np.unique(groups[is_target], return_inverse=True)
    draws = rng.random(len(numbers))[members]
    seen = np.select(
        [draws < masked, draws < masked + replaced],
        [tokenizer.require("mask_token"), rng.choice(tokenizer.ordinary_ids, len(draws))],
        batch.ids[is_target],
    )
    inputs = batch.ids.copy()
    inputs[is_target] = seen
    return inputs, is_target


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


MASKINGS: Registry[Masking] = Registry(
    Masking,
    {
        "token": TokenMasking,
        "whole-word": WholeWordMasking,
        "span": GeometricSpans,
        "tiled-span": TiledSpans,
    },
)


class TargetHistory(nn.Module):
    """A module, so that checkpoints hold it. Only batches that are trained on change it."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = np.zeros(0, dtype=np.uint16)
        self._lent: Batch | None = None

    def lend(self, batch: Batch) -> Batch:
        """The batch with its `times_targeted`, which the masking raises for the new targets."""
        needed = int(batch.places.max()) + 1
        if needed > len(self._counts):
            self._counts = np.pad(self._counts, (0, needed - len(self._counts)))
        counts = np.zeros_like(batch.ids)
        counts[batch.is_text] = self._counts[batch.places]
        self._lent = replace(batch, times_targeted=counts)
        return self._lent

    def take_back(self) -> None:
        if batch := self._lent:
            self._counts[batch.places] = batch.times_targeted[batch.is_text].clip(max=2**16 - 1)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._counts)

    def set_extra_state(self, state: Tensor) -> None:
        self._counts = state.numpy().copy()
