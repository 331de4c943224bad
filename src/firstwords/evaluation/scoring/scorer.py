"""Scoring texts in chunks, so that memory use does not grow with their number."""

import gc
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from firstwords.core.console import progress, say
from firstwords.core.errors import InputError
from firstwords.models.language_model import LanguageModel
from firstwords.text.tokenizer.unknown import UnknownTokens

from .batched import BatchedScorer
from .measures import Measures
from .methods import METHODS, TRAILING_MASKS, RequestMaker, WordBoundary
from .settings import Scoring
from .stimulus import Stimulus
from .unigrams import Unigrams
from .windows import Window, windows

# The texts in a chunk share equal inputs and prefixes. Masked scoring gains little from a large
# chunk, and would take so long over one that progress would seem to stall.
CAUSAL_CHUNK_CHARACTERS, MASKED_CHUNK_CHARACTERS = 200_000, 10_000
MAX_TOKENS = 2**20

T = TypeVar("T")


@dataclass(frozen=True)
class ScoredText:
    """A text with the log-probability of each of its scored tokens.

    Attributes:
        text: What the model read, including the prefix.
        start: The number of characters in the prefix.
        encoding: The tokenizer's encoding of `text`.
        first: The index of the first token after the prefix.
        logprobs: [tokens, temperatures], in nats, from token `first` on. Holistic scoring includes
            the special tokens.
        measures: [tokens, width], the numbers of the scorer's `Measures`.
        unigram_logprob: For SLOR, the tokens' log-probability under a unigram model.
    """

    text: str
    start: int
    encoding: Any
    first: int
    logprobs: NDArray[np.float64]
    measures: NDArray[np.float64] | None = None
    unigram_logprob: float = 0.0

    def total(self, reduction: str) -> NDArray[np.float64]:
        """Return the log-probabilities' sum, mean or SLOR, at each temperature."""
        if reduction == "slor":
            return (self.logprobs.sum(0) - self.unigram_logprob) / len(self.logprobs)
        return self.logprobs.mean(0) if reduction == "mean" else self.logprobs.sum(0)

    def spans(self, ends: Sequence[int]) -> list[range]:
        """Return the rows of `logprobs` for the consecutive spans that end at these offsets.

        A token belongs to the span in which it ends.
        """
        token_ends = [end for _, end in self.encoding.offsets[self.first :]]
        cuts = [0, *(bisect_right(token_ends, end) for end in ends[:-1]), len(token_ends)]
        return [range(first, stop) for first, stop in pairwise(cuts)]

    def surprisal(self, span: range) -> float:
        return 0.0 - sum(self.logprobs[span.start : span.stop, 0].tolist())

    def surprisals(self, ends: Sequence[int]) -> list[float]:
        """Return the surprisal of each of the `spans`."""
        return list(map(self.surprisal, self.spans(ends)))


@dataclass(frozen=True)
class Scorer:
    """Scores stimuli with one model and one set of scoring settings.

    Attributes:
        model: The language model.
        scoring: The settings, with the method filled in.
        incremental: Whether to hide the text that follows each token, even from a masked model.
        sweep: More temperatures, whose scores follow those at `scoring.temperature`.
        measures: What to compute at each token besides its log-probability.
        unigrams: The source of the frequencies that SLOR needs.
    """

    model: LanguageModel
    scoring: Scoring
    incremental: bool = False
    sweep: Sequence[float] = ()
    measures: Measures = field(default_factory=Measures)
    unigrams: Unigrams = field(default_factory=Unigrams)

    @classmethod
    def of(cls, model: LanguageModel, scoring: Scoring | None = None, **options: Any) -> "Scorer":
        """Build a scorer, or raise if the model or its tokenizer cannot support the settings."""
        scorer = cls(model, (scoring or Scoring()).for_model(model.methods), **options)
        scorer._prepare()
        return scorer

    @property
    def method(self) -> str:
        return str(self.scoring.method)

    @property
    def by_token(self) -> bool:
        return METHODS[self.method].by_token

    def reduction(self, default: str = "sum") -> str:
        """Return the reduction that the user chose, or else `default` (holistic scoring: mean)."""
        return self.scoring.reduction or (default if self.by_token else "mean")

    def for_surprisal(self) -> "Scorer":
        """Return a scorer that, like a human reader, cannot see the words still to come."""
        self.require_surprisals()
        return replace(self, incremental=True, sweep=())

    def require_surprisals(self) -> None:
        if not self.by_token:
            raise InputError(f"{self.method} scoring gives no surprisals. Use --method pll.")

    def check(self, stimuli: Iterable[Stimulus]) -> None:
        """Raise for a stimulus that cannot be scored, and warn of what will be scored badly."""
        limit, long, unknown = self._max_tokens, 0, UnknownTokens(self.model.tokenizer)
        for stimulus, text in chain.from_iterable(self._encode(stimuli)):
            if text.first == len(text.encoding):
                raise InputError(f"{stimulus.place}: there is no text to score. Remove it.")
            if not (text.first or self.scoring.start_token):
                raise InputError(
                    f"{stimulus.place}: with no start token and no prefix, the first word "
                    "has no context. Give it a prefix, or leave out --no-start-token."
                )
            long += len(text.encoding) > limit
            unknown.add(stimulus.place, text.text, text.encoding)
        unknown.warn()
        if long:
            say(f"Texts of over {limit:,} tokens are read in sliding windows: {long:,} of them.")

    def score(self, stimuli: Iterable[Stimulus]) -> Iterator[ScoredText]:
        """Yield the scores of stimuli that have passed `check`, in the order given."""
        make_requests, batched = self._prepare()
        for chunk in self._encode(stimuli):
            pairs = ((text, window) for _, text in chunk for window in self._windows(text))
            with _gc_paused():
                for batch in _chunks(pairs, lambda p: len(p[1].ids) * len(p[1].scored), MAX_TOKENS):
                    self._score_windows(batch, make_requests, batched)
            yield from (text for _, text in chunk)

    def windowed(
        self, stimuli: Iterable[Stimulus]
    ) -> Iterator[list[tuple[ScoredText, list[Window]]]]:
        """Yield chunks of the stimuli, each with the windows in which the model would read it."""
        for chunk in self._encode(stimuli):
            yield [(text, list(self._windows(text))) for _, text in chunk]

    def score_with_progress(self, stimuli: Sequence[Stimulus], label: str) -> Iterator[ScoredText]:
        with progress(label, len(stimuli)) as advance:
            for done, text in enumerate(self.score(stimuli), 1):
                advance(done, "")
                yield text

    def _score_windows(
        self, batch: list[tuple[ScoredText, Window]], make: RequestMaker, batched: BatchedScorer
    ) -> None:
        """Compute the windows' log-probabilities, and add them to the rows of their texts."""
        by_window = [list(make(window)) for _, window in batch]
        logprobs = batched.logprobs([request for each in by_window for request in each])
        parts = np.split(logprobs, np.cumsum([len(each) for each in by_window[:-1]], dtype=int))
        for (text, window), requests, numbers in zip(batch, by_window, parts, strict=True):
            shift = window.shift - text.first + self._scored_before(text.first)
            part = numbers[:, : 1 + len(self.sweep)]
            if text.measures is not None:
                of_tokens = numbers[[request.target >= 0 for request in requests], part.shape[1] :]
                text.measures[window.scored.start + shift : window.scored.stop + shift] = of_tokens
            if not self.scoring.word_boundary:
                first = requests[0].position + shift
                text.logprobs[first : first + len(part)] = part
                continue
            for request, logprob in zip(requests, part, strict=True):
                # The space that ends the prefix counts for no scored token.
                if request.position + shift >= 0:
                    text.logprobs[request.position + shift] += request.sign * logprob

    def _prepare(self) -> tuple[RequestMaker, BatchedScorer]:
        """Return the function that makes a window's requests, and the scorer that answers them."""
        tokenizer, temperatures = self.model.tokenizer, (self.scoring.temperature, *self.sweep)
        batched = BatchedScorer(
            self.model, self.method == "causal", temperatures, None, self.measures
        )
        if self.measures.top > (size := self.model.vocabulary.size):
            raise InputError(f"--top is {self.measures.top}, and the model has only {size} tokens.")
        if not self.scoring.word_boundary:
            return METHODS[self.method].request_maker(tokenizer, self.incremental), batched
        boundary = WordBoundary(tokenizer, self.model.vocabulary.size)
        return boundary.requests, replace(batched, token_sets=boundary.sets)

    @property
    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after each window's text."""
        if not self.scoring.start_token:
            return [], []
        before, after = self.model.tokenizer.frame
        if self.method in ("causal", "mntp") and not before:
            before = [self.model.tokenizer.require("bos_token")]
        return before, [] if self.method == "causal" else after

    @property
    def _max_tokens(self) -> int:
        """The most tokens of text that fit in one window."""
        masks = TRAILING_MASKS - 1 if self.incremental and self.method != "causal" else 0
        reserved = masks + sum(map(len, self._special_tokens))
        return max(self.model.architecture.context_length - reserved, 1)

    def _windows(self, text: ScoredText) -> Iterator[Window]:
        two_sided = self.method != "causal" and not self.incremental
        ids, words = text.encoding.ids, text.encoding.word_ids
        return windows(ids, words, text.first, self._special_tokens, self._max_tokens, two_sided)

    def _encode(self, stimuli: Iterable[Stimulus]) -> Iterator[list[tuple[Stimulus, ScoredText]]]:
        """Yield chunks of tokenized stimuli, whose log-probabilities are still zero."""
        budget = CAUSAL_CHUNK_CHARACTERS if self.method == "causal" else MASKED_CHUNK_CHARACTERS
        for chunk in _chunks(stimuli, lambda s: len(s.prefix) + len(s.text) + 10, budget):
            texts, starts = zip(*map(self._joined, chunk), strict=True)
            encodings = self.model.tokenizer.encode(list(texts))
            yield list(zip(chunk, map(self._unscored, texts, starts, encodings), strict=True))

    def _joined(self, stimulus: Stimulus) -> tuple[str, int]:
        return stimulus.joined()

    def _first_scored(self, encoding: Any, start: int) -> int:
        """Return the index of the first token that ends after `start` characters of context."""
        return bisect_right([end for _, end in encoding.offsets], start) if start else 0

    def _unscored(self, text: str, start: int, encoding: Any) -> ScoredText:
        first = self._first_scored(encoding, start)
        count = len(encoding) - first + self._scored_before(first)
        count += 0 if self.by_token else len(self._special_tokens[1])
        logprobs, width = np.zeros((count, 1 + len(self.sweep))), self.measures.width
        measures, unigram = np.zeros((count, width)) if width else None, 0.0
        if self.scoring.reduction == "slor":
            unigram = float(self._unigram_logprobs[encoding.ids[first:]].sum())
        return ScoredText(text, start, encoding, first, logprobs, measures, unigram)

    @cached_property
    def _unigram_logprobs(self) -> NDArray[np.float64]:
        return self.unigrams.logprobs(self.model)

    def _scored_before(self, first: int) -> int:
        """Count the special tokens that are scored before the text, as holistic scoring does."""
        return 0 if self.by_token or first else len(self._special_tokens[0])


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would waste time on the many acyclic requests."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _chunks(items: Iterable[T], size: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Yield lists of consecutive items. Each ends once its total size reaches the budget."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if total >= budget:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
