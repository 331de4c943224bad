"""Estimates an n-gram model by interpolated, modified Kneser-Ney (Chen and Goodman, 1998).

The details are KenLM's (Heafield et al., 2013): an n-gram that starts its sentence keeps its raw
count, and the unigrams are interpolated with the uniform distribution.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from firstwords.models.language_model import LanguageModel, new_model
from firstwords.models.ngram import Ngram

Ints = NDArray[np.integer]
# For counts of 1, 2, and 3 or more, where the text is too small or too regular to estimate them.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
# That of the start token, which is never predicted. Its logarithm must be finite.
NEVER = 1e-20


@dataclass
class _Ngrams:
    """The distinct n-grams of one length, with their keys as in `NgramTable`."""

    keys: NDArray[np.int64]
    counts: NDArray[np.int32]


def estimate(model: LanguageModel, ids: Ints, is_first: NDArray[np.bool_]) -> LanguageModel:
    """Return a model like `model`, estimated from sentences whose tokens `ids` are concatenated.

    `is_first` marks each sentence's start token.
    """
    settings, size = model.architecture, model.vocabulary.size
    assert isinstance(settings, Ngram)
    unigrams, *longer = _adjusted_counts(ids, is_first, settings.order, size)
    counted = replace(settings, counts=tuple(len(each.keys) for each in longer))

    own, backoff = _discounted(unigrams.counts, np.zeros(size, np.int32), 1)
    probabilities = own + backoff / (size - 1)
    probabilities[ids[0]] = NEVER
    weights: dict[str, NDArray[Any]] = {"embedding.weight": probabilities[:, None]}
    contexts = size
    for number, each in enumerate(filter(lambda ngrams: len(ngrams.keys), longer)):
        own, backoff = _discounted(each.counts, (each.keys // size).astype(np.int32), contexts)
        parts: dict[str, NDArray[Any]] = {"keys": each.keys, "own": own, "backoff": backoff}
        weights |= {f"tables.{number}.{name}": values for name, values in parts.items()}
        contexts = len(each.keys)
    estimated = new_model(counted, model.tokenizer, model.methods, size)
    tensors = {name: torch.from_numpy(values) for name, values in weights.items()}
    estimated.backbone.load_state_dict(tensors, assign=True)
    return replace(estimated, unigram_counts=model.unigram_counts)


def _adjusted_counts(
    ids: Ints, is_first: NDArray[np.bool_], order: int, size: int
) -> list[_Ngrams]:
    """Count the n-grams of each length. The longest keep their counts.

    A shorter one counts the distinct tokens that precede it, unless it starts its sentence.
    """
    found = [_Ngrams(np.arange(size), np.bincount(ids[~is_first], minlength=size).astype(np.int32))]
    # The index of the n-gram that ends at each token, where the sentence so far is long enough.
    indices, is_whole = ids.astype(np.int32), np.ones(len(ids), bool)
    for _ in range(order - 1):
        is_whole = np.append(False, is_whole[:-1] & ~is_first[1:])
        keys = indices[:-1][is_whole[1:]].astype(np.int64) * size + ids[is_whole]
        by_key = keys.argsort().astype(np.int32)
        keys = keys[by_key]
        is_new = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
        keys, firsts = keys[is_new], np.flatnonzero(is_new)
        suffixes = indices[is_whole][by_key[firsts]]
        preceding = np.bincount(suffixes, minlength=len(found[-1].keys)).astype(np.int32)
        found[-1].counts = np.where(preceding, preceding, found[-1].counts)
        found.append(_Ngrams(keys, np.diff(firsts, append=len(by_key)).astype(np.int32)))
        numbers = np.empty(len(by_key), np.int32)
        numbers[by_key] = is_new.cumsum(dtype=np.int32) - 1
        indices[is_whole] = numbers
    return found


def _discounted(
    counts: Ints, contexts: Ints, context_count: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each n-gram's own share of its context, and the share that each context has left."""
    taken = np.array([0, *discounts(counts)], np.float32)[np.minimum(counts, 3)]
    totals = np.bincount(contexts, counts, context_count).astype(np.float32)
    left = np.bincount(contexts, taken, context_count).astype(np.float32)
    own = (counts.astype(np.float32) - taken) / totals[contexts]
    return own, np.divide(left, totals, out=np.ones_like(left), where=totals > 0)


def discounts(counts: Ints) -> tuple[float, ...]:
    """Return what is taken from a count of 1, of 2, and of 3 or more."""
    n = np.bincount(np.minimum(counts, 5), minlength=6).tolist()  # how many have each count
    if not all(n[1:4]):
        return FALLBACK_DISCOUNTS
    y = n[1] / (n[1] + 2 * n[2])
    estimates = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return estimates if min(estimates) > 0 else FALLBACK_DISCOUNTS
