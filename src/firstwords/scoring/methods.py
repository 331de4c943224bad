"""Each scoring method, as the questions that it puts to a model about one text."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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


def _examples(
    inputs: Ids, targets: Ids, scored: NDArray[np.bool_], causal: bool = False
) -> Examples:
    return Examples(
        lengths=np.full(len(inputs), inputs.shape[1]),
        inputs=inputs.ravel(),
        targets=targets.ravel(),
        weights=scored.ravel().astype(np.float32),
        causal=np.full(len(inputs), causal),
    )


def _hide_each(texts: Ids, tokenizer: Tokenizer, mask: int) -> tuple[Ids, Ids, NDArray[np.bool_]]:
    """A copy of each text for each of its tokens: with that token hidden, intact, and where."""
    before, after = map(len, tokenizer.frame)
    length = texts.shape[1]
    one_each = np.eye(length, dtype=bool)[before : length - after]
    copies, hidden = np.repeat(texts, len(one_each), axis=0), np.tile(one_each, (len(texts), 1))
    return np.where(hidden, mask, copies), copies, hidden


def _causal(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """The start token is the context of the first word, so that it is scored too."""
    scored = np.arange(1, texts.shape[1]) >= len(tokenizer.frame[0])
    return _examples(texts[:, :-1], texts[:, 1:], np.tile(scored, (len(texts), 1)), causal=True)


def _pll(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """Pseudo-log-likelihood (Salazar et al., 2020): mask each token in turn."""
    return _examples(*_hide_each(texts, tokenizer, tokenizer.require("mask_token")))


def _mntp(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """As PLL, with each prediction read one place to the left."""
    inputs, copies, hidden = _hide_each(texts, tokenizer, tokenizer.require("mask_token"))
    return _examples(inputs, np.roll(copies, -1, axis=1), np.roll(hidden, -1, axis=1))


def _encoder_decoder(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """As PLL, with a sentinel for the mask. The decoder is given it, and says what follows."""
    sentinel = tokenizer.require_sentinels()[0]
    sources, copies, hidden = _hide_each(texts, tokenizer, sentinel)
    prompts = np.tile([tokenizer.require("pad_token"), sentinel], (len(sources), 1))
    answers = np.stack([prompts[:, 1], copies[hidden]], axis=1)
    decoded = _examples(prompts, answers, np.tile([False, True], (len(sources), 1)), causal=True)
    lengths = np.full(len(sources), sources.shape[1])
    return replace(decoded, source=Examples.unscored(lengths, sources.ravel()))


def _holistic(texts: Ids, tokenizer: Tokenizer) -> Examples:
    """BabyBERTa's scoring (Huebner et al., 2021): nothing is masked, and the frame counts too."""
    return _examples(texts, texts, np.ones(texts.shape, dtype=bool))


METHODS = {
    "causal": Method(_causal),
    "pll": Method(_pll),
    "mntp": Method(_mntp),
    "enc-dec": Method(_encoder_decoder),
    "holistic": Method(_holistic, by_token=False),
}
