"""Which tokens become targets, and what the model sees in their place."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from firstwords.text.batches.inputs import Batch, Ints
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
