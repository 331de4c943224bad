"""Scores texts a bounded number at a time, so that memory is flat in their number."""

import gc
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.models.language_model import LanguageModel

from .batched import BatchedScorer
from .methods import METHODS, TRAILING_MASKS, LogprobRequest, WordBoundary
from .settings import Scoring
from .stimulus import Stimulus
from .windows import Window, windows

# The texts of one chunk share equal inputs and prefixes. Masked scoring gains little from a large
# one, and takes so long over it that progress would seem to stall.
CAUSAL_CHARACTERS_AT_ONCE, CHARACTERS_AT_ONCE = 200_000, 10_000
ASKED_TOKENS_AT_ONCE = 2**20

T = TypeVar("T")


@dataclass(frozen=True)
class ScoredText:
    """`encoding` is of `text`, which is what the model read, prefix and all.

    `logprobs` is [tokens, temperatures], in nats, for the tokens from number `first` on.
    Under holistic scoring it has the control tokens too.
    """

    text: str
    start: int
    encoding: Any
    first: int
    logprobs: NDArray[np.float64]

    def total(self, reduction: str) -> NDArray[np.float64]:
        return self.logprobs.mean(0) if reduction == "mean" else self.logprobs.sum(0)

    def surprisals(self, ends: Sequence[int]) -> list[float]:
        """Of the stretches that end at these characters. A token counts where it ends."""
        surprisals = [0.0] * len(ends)
        offsets = self.encoding.offsets[self.first :]
        for (_, end), logprob in zip(offsets, self.logprobs[:, 0].tolist(), strict=True):
            surprisals[min(bisect_left(ends, end), len(ends) - 1)] -= logprob
        return surprisals


@dataclass(frozen=True)
class Scorer:
    """An `incremental` one hides what follows each token, whatever the method.

    `sweep` holds further temperatures, whose scores come after those at the scoring's own.
    """

    model: LanguageModel
    scoring: Scoring
    incremental: bool = False
    sweep: Sequence[float] = ()

    @classmethod
    def of(cls, model: LanguageModel, scoring: Scoring | None = None) -> "Scorer":
        scorer = cls(model, (scoring or Scoring()).for_model(model.methods))
        scorer._asking()
        return scorer

    @property
    def method(self) -> str:
        return str(self.scoring.method)

    @property
    def by_token(self) -> bool:
        return METHODS[self.method].by_token

    def reduction(self, usual: str = "sum") -> str:
        return self.scoring.reduction or (usual if self.by_token else "mean")

    def as_reader(self) -> "Scorer":
        """For surprisals as a reader has them, without sight of the words to come."""
        self.require_surprisals()
        return replace(self, incremental=True, sweep=())

    def require_surprisals(self) -> None:
        if not self.by_token:
            raise InputError(f"{self.method} scoring gives no surprisals. Use --method pll.")

    def check(self, stimuli: Iterable[Stimulus]) -> None:
        """Refuse what has no score, and say how many texts will need windows."""
        room, long = self._room, 0
        for chunk in self._encoded(stimuli):
            for stimulus, scored in chunk:
                if scored.first == len(scored.encoding):
                    raise InputError(f"{stimulus.place}: there is no text to score. Remove it.")
                if not (scored.first or self.scoring.start_token):
                    raise InputError(
                        f"{stimulus.place}: with no start token and no prefix, the first word "
                        "has no context. Give it a prefix, or leave out --no-start-token."
                    )
                long += len(scored.encoding) > room
        if long:
            say(f"Texts of over {room:,} tokens are read in sliding windows: {long:,} of them.")

    def score(self, stimuli: Iterable[Stimulus]) -> Iterator[ScoredText]:
        """In the order given. The stimuli have passed `check`."""
        ask, answerer = self._asking()
        for chunk in self._encoded(stimuli):
            texts = [scored for _, scored in chunk]
            asked = ((text, window) for text in texts for window in self._windows(text))
            sized = ((pair, len(pair[1].ids) * len(pair[1].scored)) for pair in asked)
            with _without_collection():
                for batch in _in_lots(sized, ASKED_TOKENS_AT_ONCE):
                    lists = [list(ask(window)) for _, window in batch]
                    answers = answerer.logprobs([question for each in lists for question in each])
                    parts = np.split(answers, np.cumsum([len(each) for each in lists]))
                    for (text, window), questions, part in zip(batch, lists, parts, strict=False):
                        self._credit(text, window, questions, part)
            yield from texts

    def _asking(self) -> tuple[Any, BatchedScorer]:
        tokenizer, temperatures = self.model.tokenizer, (self.scoring.temperature, *self.sweep)
        answerer = BatchedScorer(self.model, self.method == "causal", temperatures)
        if not self.scoring.word_boundary:
            return METHODS[self.method].asker(tokenizer, self.incremental), answerer
        boundary = WordBoundary(tokenizer, self.model.vocabulary.size)
        return boundary.ask, replace(answerer, token_sets=boundary.sets)

    @property
    def _frame(self) -> tuple[list[int], list[int]]:
        tokenizer = self.model.tokenizer
        before, after = tokenizer.frame
        if self.method in ("causal", "mntp") and not before and self.scoring.start_token:
            before = [tokenizer.require("bos_token")]
        return (
            (before * self.scoring.start_token, []) if self.method == "causal" else (before, after)
        )

    @property
    def _room(self) -> int:
        masks = (TRAILING_MASKS - 1) * (self.incremental and self.method != "causal")
        return max(self.model.architecture.max_length - sum(map(len, self._frame)) - masks, 1)

    def _windows(self, text: ScoredText) -> Iterator[Window]:
        looks_ahead = self.method != "causal" and not self.incremental
        ids, words = text.encoding.ids, text.encoding.word_ids
        return windows(ids, words, text.first, self._frame, self._room, looks_ahead)

    def _encoded(self, stimuli: Iterable[Stimulus]) -> Iterator[list[tuple[Stimulus, ScoredText]]]:
        """In chunks, with scores of zero."""
        sized = ((s, len(s.prefix) + len(s.text) + 10) for s in stimuli)
        budget = CAUSAL_CHARACTERS_AT_ONCE if self.method == "causal" else CHARACTERS_AT_ONCE
        for chunk in _in_lots(sized, budget):
            joined = [stimulus.joined() for stimulus in chunk]
            encodings = self.model.tokenizer.encode([text for text, _ in joined])
            yield [
                (stimulus, self._unscored(text, start, encoding))
                for stimulus, (text, start), encoding in zip(chunk, joined, encodings, strict=True)
            ]

    def _unscored(self, text: str, start: int, encoding: Any) -> ScoredText:
        first = bisect_right([end for _, end in encoding.offsets], start) if start else 0
        count = len(encoding) - first + self._lead(first)
        count += 0 if self.by_token else len(self._frame[1])
        return ScoredText(text, start, encoding, first, np.zeros((count, 1 + len(self.sweep))))

    def _lead(self, first: int) -> int:
        """The control tokens that are scored before the text."""
        return 0 if self.by_token or first else len(self._frame[0])

    def _credit(
        self,
        text: ScoredText,
        window: Window,
        questions: Sequence[LogprobRequest],
        answers: NDArray[np.float32],
    ) -> None:
        shift = window.shift - text.first + self._lead(text.first)
        if not self.scoring.word_boundary:
            first = questions[0].place + shift
            text.logprobs[first : first + len(answers)] = answers
            return
        for question, answer in zip(questions, answers, strict=True):
            # The space that ends the prefix counts for no scored token.
            if question.place + shift >= 0:
                text.logprobs[question.place + shift] += question.sign * answer


@contextmanager
def _without_collection() -> Iterator[None]:
    """Questions are many and form no cycles, so searching them for some is time lost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _in_lots(sized: Iterable[tuple[T, int]], budget: int) -> Iterator[list[T]]:
    lot, total = [], 0
    for item, size in sized:
        lot.append(item)
        total += size
        if total >= budget:
            yield lot
            lot, total = [], 0
    if lot:
        yield lot
