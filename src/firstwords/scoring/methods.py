"""Each scoring method, as the questions that it puts to a model about one text."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..models.examples import Examples
from ..tokenizer.tokenizer import Tokenizer

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Method:
    """`ask` takes [n, T] framed texts of one length. Its targets go text by text, in order.

    A method that is not `by_token` gives only a sentence's mean, and no surprisals.
    """

    ask: Callable[[Ids, Tokenizer], Examples]
    by_token: bool = True


def _examples(inputs: Ids, targets: Ids, scored: NDArray[np.bool_]) -> Examples:
    return Examples(
        lengths=np.full(len(inputs), inputs.shape[1]),
        inputs=inputs.ravel(),
        targets=targets.ravel(),
        weights=scored.ravel().astype(np.float32),
        causal=np.zeros(len(inputs), dtype=bool),
    )


def _pll(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """Pseudo-log-likelihood (Salazar et al., 2020): mask each token in turn."""
    before, after = map(len, tokenizer.frame)
    length = texts.shape[1]
    one_each = np.eye(length, dtype=bool)[before : length - after]
    copies, masked = np.repeat(texts, len(one_each), axis=0), np.tile(one_each, (len(texts), 1))
    return _examples(np.where(masked, tokenizer.require("mask_token"), copies), copies, masked)


def _holistic(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """BabyBERTa's scoring (Huebner et al., 2021): nothing is masked, and the frame counts too."""
    return _examples(texts, texts, np.ones(texts.shape, dtype=bool))


METHODS = {"pll": Method(_pll), "holistic": Method(_holistic, by_token=False)}
