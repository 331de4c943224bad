"""Fits a byte-level tokenizer, which can spell any text in any script."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import tokenizers
from pydantic import Field
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, trainers

from firstwords.core.errors import suggestion
from firstwords.core.settings import Count, PositiveCount

from .tokenizer import Tokenizer, frame_processor, sentinel

# Combining marks and joiners count as letters, so that vowel signs stay inside their word.
# Runs are capped, so that text without spaces is fitted in linear time.
_MARKS = r"\p{M}\x{200C}\x{200D}"
_WORD = rf"'s|'t|'re|'ve|'m|'ll|'d| ?[\p{{L}}{_MARKS}]{{1,32}}"
_CASED_WORD = (
    rf" ?[\p{{Lu}}\p{{Lt}}]{{0,32}}[\p{{Ll}}\p{{Lm}}\p{{Lo}}{_MARKS}]{{1,32}}"
    r"| ?[\p{Lu}\p{Lt}]{1,32}"
)
_PUNCTUATION = r" ?[^\s\p{L}\p{M}\p{N}]{1,32}|\s"
_GPT2_RULE = rf"{_WORD}| ?\p{{N}}{{1,32}}|{_PUNCTUATION}"

_REPEATS_AT_ONCE = 1000


@dataclass(frozen=True, kw_only=True)
class Style:
    """`pre_token` matches the stretches that merges stay within. Only a space may begin one."""

    special_tokens: tuple[str, ...]
    pre_token: str = _GPT2_RULE
    max_bytes: int | None = None
    nfkc: bool = False
    space_after_newline: bool = False
    word_piece: bool = False
    whole_entries_first: bool = False

    def backend(self, lowercase: bool, model: Any = None) -> Any:
        backend = tokenizers.Tokenizer(model or models.BPE())
        backend.normalizer = normalizers.Sequence(
            [normalizers.NFKC() if self.nfkc else normalizers.NFC()]
            + [normalizers.Lowercase()] * lowercase
            + [normalizers.Replace("\n", "\n ")] * self.space_after_newline
        )
        steps = [
            # A space before the first word, but none after a `<mask>` in the middle of a text.
            pre_tokenizers.Metaspace(replacement=" ", prepend_scheme="first", split=False),
            pre_tokenizers.Split(Regex(self.pre_token), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
        if self.max_bytes:
            steps.append(pre_tokenizers.Split(Regex(f".{{1,{self.max_bytes}}}"), "isolated"))
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
        backend.decoder = decoders.ByteLevel()
        return backend


STYLES = {
    "babyberta": Style(special_tokens=("<mask>", "<pad>", "<unk>", "<s>", "</s>")),
    "ltg-bert": Style(
        special_tokens=("[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "[PAR]", "[TAB]"),
        pre_token=rf"{_WORD}|\p{{N}}|{_PUNCTUATION}",
        word_piece=True,
    ),
    "gpt-bert": Style(
        special_tokens=(
            *("<unk>", "<s>", "</s>", "<pad>", "<mask>"),
            *(f"<reserved_{number}>" for number in range(11)),
        ),
        pre_token=rf"{_CASED_WORD}| ?\p{{N}}|{_PUNCTUATION}",
        max_bytes=24,
        nfkc=True,
        space_after_newline=True,
        whole_entries_first=True,
    ),
    "baby-llama": Style(special_tokens=("<pad>", "<s>", "</s>"), nfkc=True),
}


def cuts_at_spaces(backend: Any) -> bool:
    """Whether a text's tokens are sure to be those of its words, each encoded by itself."""
    if not all(token.special for token in backend.get_added_tokens_decoder().values()):
        return False
    ours = (style.backend(lowercase) for style in STYLES.values() for lowercase in (False, True))
    return _rules(backend) in map(_rules, ours)


def _rules(backend: Any) -> list[Any]:
    state = json.loads(backend.to_str())
    return [state["normalizer"], state["pre_tokenizer"]]


def words_of(texts: list[str]) -> list[str]:
    """All the words of normalised sentences, each with the space that it has before it."""
    return "\n".join(texts).replace(" ", "\n ").split("\n")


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
