"""Scorers that give a model the very tokens that BabyLM's 2026 evaluator gives it.

An entry must hold what the organisers would compute. They differ from `Scorer` only at the edges,
which docs/babylm.md lists.
"""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import numpy as np
import tokenizers

from .methods import TRAILING_MASKS, LogprobRequest
from .scorer import ScoredText, Scorer
from .stimulus import Stimulus

WORDS_PER_CHUNK = 4096


@dataclass(frozen=True)
class OfficialScorer(Scorer):
    """Scores texts as they are written, with no normalising, and each token in its place.

    Attributes:
        scores_space: Whether the space between a prefix and its text belongs to the text. That
            matters only where the space is a token of its own.
    """

    scores_space: bool = False

    def for_surprisal(self) -> Scorer:
        """A masked model sees a word's later pieces, as in the age-of-acquisition test."""
        return self

    def _joined(self, stimulus: Stimulus) -> tuple[str, int]:
        space = " " if stimulus.prefix and not stimulus.attached else ""
        start = len(stimulus.prefix if self.scores_space else stimulus.prefix + space)
        return stimulus.prefix + space + stimulus.text, start

    def _first_scored(self, encoding: Any, start: int) -> int:
        """A bare space that starts a sentence covers none of its characters, and is skipped."""
        return bisect_right([end for _, end in encoding.offsets], start)

    @property
    def _max_tokens(self) -> int:
        return super()._max_tokens if self.model.architecture.has_length_limit else sys.maxsize


@dataclass(frozen=True)
class OfficialReadingScorer(OfficialScorer):
    """Scores a word after its context as the reading test does.

    That test turns each later piece of a word into text, and encodes it again on its own. A
    tokenizer that puts a space before a text then gives another token than the word has.
    """

    def score(self, stimuli: Iterable[Stimulus]) -> Iterator[ScoredText]:
        _, batched = self._prepare()
        remaining = iter(stimuli)
        while words := list(islice(remaining, WORDS_PER_CHUNK)):
            by_word = [list(self._requests(word)) for word in words]
            logprobs = batched.logprobs([request for each in by_word for request in each])
            parts = np.split(logprobs.astype(float), list(accumulate(map(len, by_word))))
            for word, part in zip(words, parts, strict=False):
                yield ScoredText(*self._joined(word), None, 0, part)

    def _requests(self, word: Stimulus) -> Iterator[LogprobRequest]:
        backend, context, tokenizer = self._backend, word.prefix, self.model.tokenizer
        masks = "" if self.method == "causal" else tokenizer.roles["mask_token"] * TRAILING_MASKS
        for number, piece in enumerate(backend.encode(word.text, add_special_tokens=False).ids):
            text = backend.decode([piece], skip_special_tokens=False)
            target = backend.encode(text, add_special_tokens=False).ids[0] if number else piece
            ids = tuple(backend.encode(context + masks).ids)
            position = len(ids) - 1
            if masks:
                first_mask = len(ids) - len(tokenizer.frame[1]) - TRAILING_MASKS
                position = first_mask - (self.method == "mntp")
            yield LogprobRequest(number, target, ids, position)
            context += text

    @cached_property
    def _backend(self) -> Any:
        """The tokenizer as transformers has it, which takes a literal `<mask>` for the token."""
        return tokenizers.Tokenizer.from_str(self.model.tokenizer.backend.to_str())
