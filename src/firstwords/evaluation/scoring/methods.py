"""The scoring methods. Each turns a window of text into log-probability requests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstwords.core.errors import InputError
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .windows import Ids, Window

# As in BabyLM, several masks end a truncated text, so that the word does not seem to be its last.
TRAILING_MASKS = 3


class LogprobRequest(NamedTuple):
    """A request for the log-probability of one token, given an input.

    Attributes:
        position: The position, in the window, of the token that the result counts for.
        target: The token's id. A negative one stands for a set of tokens.
        inputs: The ids that the model is given (its decoder, if it has an encoder too).
        output_position: The position in `inputs` whose output predicts the target.
        source: The ids that an encoder-decoder model encodes.
        sign: 1 to add the result to the token's score, or -1 to subtract it.
    """

    position: int
    target: int
    inputs: Ids
    output_position: int
    source: Ids = ()
    sign: int = 1


RequestMaker = Callable[[Window], Iterator[LogprobRequest]]


@dataclass(frozen=True)
class Method:
    """A way to score text.

    Attributes:
        request_maker: Builds the function that makes a window's requests. Its arguments are the
            tokenizer, and whether to hide the text that follows each token.
        by_token: Whether single tokens get surprisals, and not only the sentence a score.
    """

    request_maker: Callable[[Tokenizer, bool], RequestMaker]
    by_token: bool = True


def _causal(tokenizer: Tokenizer, incremental: bool) -> RequestMaker:
    """Score each token given the tokens before it."""

    def requests(window: Window) -> Iterator[LogprobRequest]:
        inputs = window.ids[: window.scored.stop - 1]
        return (LogprobRequest(t, window.ids[t], inputs, t - 1) for t in window.scored)

    return requests


def _masked_ids(window: Window, t: int, masks: Ids, incremental: bool) -> Ids:
    """Return the window's ids with `masks` at `t`. If `incremental`, the later text is dropped."""
    rest = window.text.stop if incremental else t + len(masks)
    return window.ids[:t] + masks + window.ids[rest:]


def _masked(offset: int = 0, whole_word: bool = False) -> Callable[[Tokenizer, bool], RequestMaker]:
    """Score by pseudo-log-likelihood, masking each token in turn (Salazar et al., 2020).

    Args:
        offset: How many positions before the mask the prediction is read. It is 1 for masked
            next-token prediction (Charpentier and Samuel, 2024).
        whole_word: Also mask the later tokens of the same word (Kauf and Ivanova, 2023).
    """

    def request_maker(tokenizer: Tokenizer, incremental: bool) -> RequestMaker:
        mask = (tokenizer.require("mask_token"),)

        def requests(window: Window) -> Iterator[LogprobRequest]:
            for t in window.scored:
                end, words = t + 1, window.words
                while whole_word and end < window.text.stop and words[end] == words[t]:
                    end += 1
                masks = mask * (TRAILING_MASKS if incremental else end - t)
                inputs = _masked_ids(window, t, masks, incremental)
                yield LogprobRequest(t, window.ids[t], inputs, t - offset)

        return requests

    return request_maker


def _encoder_decoder(tokenizer: Tokenizer, incremental: bool) -> RequestMaker:
    """Hide each token in turn from the encoder, and score it with the decoder.

    T5's decoder is given the sentinel that hides the token; BART's is given the text before it.
    """
    has_sentinels = bool(tokenizer.sentinels)
    gap = tokenizer.sentinels[0] if has_sentinels else tokenizer.id_of("mask_token")
    if gap is None:
        raise InputError(
            "This encoder-decoder model has no sentinel or mask token, so it cannot fill a gap. "
            "Use a pre-trained one, such as T5 or BART."
        )
    start = tokenizer.require("pad_token")

    def requests(window: Window) -> Iterator[LogprobRequest]:
        for t in window.scored:
            decoder_ids = (gap,) if has_sentinels else window.ids[:t]
            source = _masked_ids(window, t, (gap,), incremental)
            yield LogprobRequest(t, window.ids[t], (start, *decoder_ids), len(decoder_ids), source)

    return requests


def _holistic(tokenizer: Tokenizer, incremental: bool) -> RequestMaker:
    """Score every token, special ones too, with nothing masked (Huebner et al., 2021)."""

    def requests(window: Window) -> Iterator[LogprobRequest]:
        first = window.scored.start if window.scored.start + window.shift else 0
        last = len(window.ids) if window.ends_text else window.scored.stop
        return (LogprobRequest(t, window.ids[t], window.ids, t) for t in range(first, last))

    return requests


METHODS = {
    "causal": Method(_causal),
    "pll": Method(_masked()),
    "pll-word-l2r": Method(_masked(whole_word=True)),
    "mntp": Method(_masked(offset=1)),
    "enc-dec": Method(_encoder_decoder),
    "holistic": Method(_holistic, by_token=False),
}


# These negative targets index the rows of `WordBoundary.sets`.
UNSPACED, SPACED = -2, -1
# A space and a line break as byte-level tokenizers write them, and SentencePiece's space.
_SPACES = ("Ġ", "Ċ", "▁")


class WordBoundary:
    """The word-probability correction of Pimentel and Meister (2024) and Oh and Schuler (2024).

    When tokens carry a leading space, a word's tokens do not say that the word has ended. So the
    log-probability of a space after the word is added, and that of the space before it subtracted.

    Attributes:
        sets: A [2, V] mask of the tokens without a leading space, and of those with one.
    """

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        vocabulary = tokenizer.backend.get_vocab()
        self._spaced = {id_ for token, id_ in vocabulary.items() if token.startswith(_SPACES)}
        if not self._spaced:
            raise InputError(
                "--word-boundary is for tokenizers whose tokens start with a space, and this "
                "one's do not. Leave it out."
            )
        self.sets = np.zeros((2, size), dtype=bool)
        self.sets[SPACED, list(self._spaced)] = True
        self.sets[UNSPACED] = ~self.sets[SPACED]
        if (end := tokenizer.id_of("eos_token")) is not None:
            self.sets[:, end] = True

    def requests(self, window: Window) -> Iterator[LogprobRequest]:
        """Yield causal requests that move each space's probability to the token before it."""
        ids, scored = window.ids, window.scored
        for t in scored:
            yield LogprobRequest(t, ids[t], ids, t - 1)
            if ids[t] in self._spaced:
                yield LogprobRequest(t, SPACED, ids, t - 1, sign=-1)
                yield LogprobRequest(t - 1, SPACED, ids, t - 1)
            elif t + window.shift == 0:
                yield LogprobRequest(t, UNSPACED, ids, t - 1, sign=-1)
        if window.ends_text:
            yield LogprobRequest(scored[-1], SPACED, ids, scored[-1])
