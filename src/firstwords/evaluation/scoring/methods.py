"""Each scoring method, as the questions that it puts to a model about a window of text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstwords.core.errors import InputError
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .windows import Ids, Window

# BabyLM's number, which keeps a masked model from taking the word for the sentence's last.
TRAILING_MASKS = 3


class LogprobRequest(NamedTuple):
    """How likely is `target` in the output at place `at`, given these inputs?

    The answer, times `sign`, counts for the token at the window's `place`. An encoder-decoder
    model encodes `source`. A negative target stands for a set of tokens.
    """

    place: int
    target: int
    inputs: Ids
    at: int
    source: Ids = ()
    sign: int = 1


Ask = Callable[[Window], Iterator[LogprobRequest]]


@dataclass(frozen=True)
class Method:
    """`asker` takes the tokenizer, and whether to hide all that follows each token.

    A method that is not `by_token` gives only a sentence's score, and no surprisals.
    """

    asker: Callable[[Tokenizer, bool], Ask]
    by_token: bool = True


def _causal(tokenizer: Tokenizer, incremental: bool) -> Ask:
    def ask(window: Window) -> Iterator[LogprobRequest]:
        inputs = window.ids[: window.scored.stop - 1]
        return (LogprobRequest(t, window.ids[t], inputs, t - 1) for t in window.scored)

    return ask


def _hidden(window: Window, t: int, cover: Ids, incremental: bool) -> Ids:
    """The window with `cover` in place of tokens from `t` on."""
    rest = window.text.stop if incremental else t + len(cover)
    return window.ids[:t] + cover + window.ids[rest:]


def _masked(read_back: int = 0, whole_word: bool = False) -> Callable[[Tokenizer, bool], Ask]:
    def asker(tokenizer: Tokenizer, incremental: bool) -> Ask:
        mask = (tokenizer.require("mask_token"),)

        def ask(window: Window) -> Iterator[LogprobRequest]:
            for t in window.scored:
                end, words = t + 1, window.words
                while whole_word and end < window.text.stop and words[end] == words[t]:
                    end += 1
                cover = mask * (TRAILING_MASKS if incremental else end - t)
                inputs = _hidden(window, t, cover, incremental)
                yield LogprobRequest(t, window.ids[t], inputs, t - read_back)

        return ask

    return asker


def _encoder_decoder(tokenizer: Tokenizer, incremental: bool) -> Ask:
    """T5's decoder is given the sentinel that hides the token; BART's, the text before it."""
    has_sentinels = bool(tokenizer.sentinels)
    gap = tokenizer.sentinels[0] if has_sentinels else tokenizer.id_of("mask_token")
    if gap is None:
        raise InputError(
            "This encoder-decoder model has no sentinel or mask token, so it cannot fill a gap. "
            "Use a pre-trained one, such as T5 or BART."
        )
    start = tokenizer.require("pad_token")

    def ask(window: Window) -> Iterator[LogprobRequest]:
        for t in window.scored:
            given = (gap,) if has_sentinels else window.ids[:t]
            source = _hidden(window, t, (gap,), incremental)
            yield LogprobRequest(t, window.ids[t], (start, *given), len(given), source)

    return ask


def _holistic(tokenizer: Tokenizer, incremental: bool) -> Ask:
    """BabyBERTa's scoring (Huebner et al., 2021): nothing is masked, and the frame counts too."""

    def ask(window: Window) -> Iterator[LogprobRequest]:
        first = window.scored.start if window.scored.start + window.shift else 0
        last = len(window.ids) if window.ends_text else window.scored.stop
        return (LogprobRequest(t, window.ids[t], window.ids, t) for t in range(first, last))

    return ask


METHODS = {
    "causal": Method(_causal),
    # Salazar et al. (2020); Kauf and Ivanova (2023); Charpentier and Samuel (2024).
    "pll": Method(_masked()),
    "pll-word-l2r": Method(_masked(whole_word=True)),
    "mntp": Method(_masked(read_back=1)),
    "enc-dec": Method(_encoder_decoder),
    "holistic": Method(_holistic, by_token=False),
}


# Targets that stand for the rows of `WordBoundary.sets`, counted from its end.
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

    def ask(self, window: Window) -> Iterator[LogprobRequest]:
        """Causal questions. The probability of each space moves to the token before it."""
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
