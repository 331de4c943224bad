"""Masking strategies: which tokens become targets, and what the model sees in their place."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from threading import get_ident
from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from firstwords.core.settings import PositiveCount, Registry
from firstwords.text.batches.inputs import Batch, Ints, positions_within
from firstwords.text.tokenizer.tokenizer import Tokenizer

NOT_SELECTED = -1


@dataclass(frozen=True, kw_only=True)
class Masking(ABC):
    """A strategy that selects a masked objective's targets: the `objective.masking` section.

    To write one, subclass it as a frozen, keyword-only dataclass, implement `select`, and train
    with `--set objective.masking.kind=my_module:MyMasking`. Its fields become recipe keys.

    Attributes:
        counts_targets: Set this if `select` reads `Batch.times_targeted`. It must then also add
            its new targets to that array, in place.
    """

    counts_targets: ClassVar[bool] = False

    @abstractmethod
    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        """Choose the tokens that become targets.

        Args:
            batch: The whole step's sequences, concatenated without padding.
            rate: The fraction of the text tokens to select.
            rng: This step's generator. Draw from no other, or a resumed run will differ.

        Returns:
            For each of `batch.ids`, -1 if it is not a target, or else the id of its group. The
            tokens of a group are all masked, all replaced or all left unchanged. Special tokens
            are never targets, whatever is returned for them.
        """


@dataclass(frozen=True, kw_only=True)
class TokenMasking(Masking):
    """Selects tokens independently. With `at_least_one`, an input without a target is redrawn."""

    at_least_one: bool = False

    def groups(self, batch: Batch) -> Ints:
        """Return each token's group id. A group is selected as a whole."""
        return np.arange(len(batch.ids))

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        groups, input_of = self.groups(batch), batch.owners
        selected = np.zeros(len(groups), dtype=bool)
        pending = batch.is_text
        while pending.any():
            selected |= pending & (rng.random(groups[-1] + 1) < rate)[groups]
            if not self.at_least_one:
                break
            pending = batch.is_text & (np.bincount(input_of, weights=selected) == 0)[input_of]
        return np.where(selected, groups, NOT_SELECTED)


@dataclass(frozen=True, kw_only=True)
class WholeWordMasking(TokenMasking):
    """Selects each word with all its subwords. Punctuation counts as a word of its own."""

    def groups(self, batch: Batch) -> Ints:
        return np.cumsum(batch.word_starts) - 1


def parse_policy(policy: str) -> tuple[float, float]:
    """Return the fractions of targets that are masked and replaced, from such as `80-10-10`."""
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
    """Apply the policy to the selected groups. Return the new ids, and which tokens are targets."""
    is_target = (groups != NOT_SELECTED) & batch.is_text
    masked, replaced = parse_policy(policy)
    group_ids, members = np.unique(groups[is_target], return_inverse=True)
    draws = rng.random(len(group_ids))[members]
    mask, inputs = tokenizer.require("mask_token"), batch.ids.copy()
    random_ids = rng.choice(tokenizer.ordinary_ids, len(draws))
    unmasked = np.where(draws < masked + replaced, random_ids, inputs[is_target])
    inputs[is_target] = np.where(draws < masked, mask, unmasked)
    return inputs, is_target


@dataclass(frozen=True, kw_only=True)
class GeometricSpans(Masking):
    """LTG-BERT's span masking (Samuel et al., 2023).

    Spans of geometric length are drawn, at most `tries` times, until each input has its binomial
    quota of targets. They start within the input's own length. The original draws starts over the
    padded length, so that short inputs can run out of tries.
    """

    tries: PositiveCount = 100

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        sizes = batch.text_lengths
        input_starts, input_of = np.cumsum(sizes) - sizes, batch.owners[batch.is_text]
        missing = np.clip(rng.binomial(sizes, rate), 1, sizes)
        groups = np.full(sizes.sum(), NOT_SELECTED)
        for attempt in range(self.tries):
            pending = np.flatnonzero(missing > 0)
            if not len(pending):
                break
            lengths = rng.geometric(1 / 3, len(pending)) % 10
            starts = rng.integers(np.minimum(1 - lengths, 0), sizes[pending])
            starts, ends = starts.clip(0), np.minimum(starts + lengths, sizes[pending])
            covered = ends - starts
            tokens = np.repeat(input_starts[pending] + starts, covered) + positions_within(covered)
            new = tokens[groups[tokens] == NOT_SELECTED]
            missing -= np.bincount(input_of[new], minlength=len(sizes))
            groups[tokens] = attempt * len(sizes) + input_of[tokens]
        return _with_special_tokens(batch, groups)


@dataclass(frozen=True, kw_only=True)
class TiledSpans(Masking):
    """GPT-BERT's span masking (Charpentier and Samuel, 2024).

    Each input is tiled with spans of up to `longest` tokens. Each span draws a random key, and the
    tokens with the lowest keys are selected. A token's key grows by a factor of e each time that it
    is a target, so that all tokens are masked about equally often.
    """

    counts_targets = True

    longest: Annotated[PositiveCount, Field(le=10**6)] = 3

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> Ints:
        sizes, input_of = batch.text_lengths, batch.owners[batch.is_text]
        input_starts = np.cumsum(sizes) - sizes
        # An input of n tokens draws n lengths, which is always enough, and uses the first few.
        lengths = rng.integers(1, self.longest + 1, len(input_of))
        before = np.cumsum(lengths) - lengths
        offsets = before - before[input_starts[input_of]]
        begins = np.zeros(len(input_of), dtype=bool)
        begins[(input_starts[input_of] + offsets)[offsets < sizes[input_of]]] = True
        spans = np.cumsum(begins) - 1

        # This is log(uniform * softmax(counts)), up to a constant for each input.
        keys = batch.times_targeted[batch.is_text] - rng.exponential(size=len(spans))[spans]
        wanted = np.floor(sizes * rate + rng.random(len(sizes))).astype(np.int64).clip(1)
        ranked = keys[np.lexsort((keys, input_of))]
        selected = keys <= ranked[input_starts[input_of] + np.minimum(wanted, sizes)[input_of] - 1]
        batch.times_targeted[batch.is_text] += selected
        return _with_special_tokens(batch, np.where(selected, spans, NOT_SELECTED))


def _with_special_tokens(batch: Batch, text_groups: Ints) -> Ints:
    """Expand the text tokens' group ids to the whole batch."""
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
    """Counts how often each token of the corpus has been a target.

    It is a module so that checkpoints store it. Only batches that are trained on change it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._counts = np.zeros(0, dtype=np.uint16)
        # By thread: one makes the steps' examples ahead, while another makes some to try weights.
        self._pending: dict[int, Batch] = {}

    def with_counts(self, batch: Batch) -> Batch:
        """Return the batch with its `times_targeted`, to which the masking adds in place."""
        known, counts = self._counts, np.zeros_like(batch.ids)
        is_known = batch.places < len(known)
        counts[np.flatnonzero(batch.is_text)[is_known]] = known[batch.places[is_known]]
        self._pending[get_ident()] = counted = replace(batch, times_targeted=counts)
        return counted

    def commit(self) -> None:
        """Store the counts of this thread's latest batch, now that it is to be trained on."""
        if batch := self._pending.pop(get_ident(), None):
            if (missing := int(batch.places.max()) + 1 - len(self._counts)) > 0:
                self._counts = np.pad(self._counts, (0, missing))
            self._counts[batch.places] = batch.times_targeted[batch.is_text].clip(max=2**16 - 1)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._counts)

    def set_extra_state(self, state: Tensor) -> None:
        self._counts = state.numpy().copy()
