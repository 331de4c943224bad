"""The correction of Pimentel and Meister (2024), and of Oh and Schuler (2024).

Where tokens carry a leading space, a word's tokens do not say that the word has ended. So the
probability of a space after the word is added, and that of the space before it is taken off.
"""

from collections.abc import Iterator

import numpy as np

from firstwords.core.errors import InputError
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .methods import LogprobRequest
from .windows import Window

# Targets that stand for the rows of `WordBoundary.sets`, counted from its end.
UNSPACED, SPACED = -2, -1
# A space and a line break as byte-level tokenizers write them, and SentencePiece's space.
_SPACES = ("Ġ", "Ċ", "▁")


class WordBoundary:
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
