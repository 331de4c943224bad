"""Fits a byte-level tokenizer, which can spell any text in any script."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import tokenizers
from pydantic import Field
from tokenizers import AddedToken, models, pre_tokenizers, trainers

from firstwords.core.errors import suggestion
from firstwords.core.settings import Count, PositiveCount

from .styles import STYLES
from .tokenizer import Tokenizer, frame_processor, sentinel

_REPEATS_AT_ONCE = 1000


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings:
    """`source` names an existing tokenizer; the other settings are for fitting a new one."""

    source: str | None = None
    style: str = "babyberta"
    vocab_size: Annotated[PositiveCount, Field(le=1_000_000)] = 8192
    lowercase: bool = True
    min_count: PositiveCount = 2
    sentinels: Annotated[Count, Field(le=1000)] = 0

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise ValueError(f"style is {self.style}. {suggestion(self.style, STYLES)}")
        least = 256 + len(self.special_tokens)
        if self.vocab_size < least:
            raise ValueError(
                f"vocab_size is {self.vocab_size}; the bytes and special tokens need {least}."
            )

    @property
    def special_tokens(self) -> list[str]:
        return [*STYLES[self.style].special_tokens, *map(sentinel, range(self.sentinels))]


def fit_to_words(words: Mapping[str, int], settings: TokenizerSettings) -> Tokenizer:
    """Every style cuts at spaces, so the words' counts are all that matters of a text."""
    style = STYLES[settings.style]
    pre_tokens = _count_pre_tokens(words, style.backend(settings.lowercase))
    vocabulary, merges = _learn_merges(pre_tokens, settings)
    model: models.Model
    if style.word_piece:
        # WordPiece's trainer is BPE's; the two differ only in how they encode.
        model = models.WordPiece(
            vocabulary, continuing_subword_prefix="", max_input_chars_per_word=200
        )
    else:
        model = models.BPE(vocabulary, merges, ignore_merges=style.whole_entries_first)
    backend = style.backend(settings.lowercase, model)
    backend.add_special_tokens(
        [
            # A mask takes the space before it, as the word that it hides would.
            AddedToken(name, lstrip=_hides_text(name), special=True, normalized=False)
            for name in settings.special_tokens
        ]
    )
    roles = Tokenizer(backend).roles
    backend.post_processor = frame_processor(backend, roles["bos_token"], roles["eos_token"])
    return Tokenizer(backend)


def _hides_text(name: str) -> bool:
    return "mask" in name.lower() or "extra_id" in name


def _count_pre_tokens(words: Mapping[str, int], backend: Any) -> Counter[str]:
    """The library's rules are slow, so each distinct word goes through them only once."""
    normalize, cut = backend.normalizer.normalize_str, backend.pre_tokenizer.pre_tokenize_str
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for pre_token, _ in cut(normalize(f" {word}")):
            counts[pre_token] += count
    return counts


def _learn_merges(
    counts: Counter[str], settings: TokenizerSettings
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    learner = tokenizers.Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_count,
        special_tokens=settings.special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    learner.train_from_iterator(_spelled_out(counts), trainer)
    learned = json.loads(learner.to_str())["model"]
    return learned["vocab"], [(left, right) for left, right in learned["merges"]]


def _spelled_out(counts: Counter[str]) -> Iterator[str]:
    """The trainer takes text, and no counts."""
    for pre_token, count in counts.items():
        for done in range(0, count, _REPEATS_AT_ONCE):
            yield f"{pre_token} " * min(count - done, _REPEATS_AT_ONCE)
