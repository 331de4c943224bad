"""Fits byte-level tokenizers in the styles of published models. They can encode any script."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Annotated, Any

import tokenizers
from pydantic import Field
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, trainers

from firstwords.core.errors import suggestion
from firstwords.core.settings import Count, PositiveCount

from .case_variants import lower_cased, with_case_variants
from .tokenizer import Tokenizer, sentinel, template_processor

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
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# GPT-4o's rule, with single digits: one punctuation mark may begin a word, as in `don` `'t`.
_GPT_BERT_RULE = (
    rf"[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
    r"| ?\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# The rules of Unicode's SpecialCasing.txt that depend on a language or on a letter's context. The
# library lower-cases each character by itself.
SPECIAL_CASING = {
    "dotless i": {"I": "\u0131", "\u0130": "i"},
    "final sigma": {r"(?<=[\p{L}\p{M}])\u03a3(?![\p{L}\p{M}])": "\u03c2"},
}
DOTLESS_I_LANGUAGES = ("tr", "az")

_RESERVED = [f"<reserved_{number}>" for number in range(11)]
_REPEATS_PER_STRING = 1000


@dataclass(frozen=True, kw_only=True)
class TokenizerStyle:
    """The design of a published tokenizer, apart from its vocabulary.

    Attributes:
        special_tokens: The special tokens, in the order of their ids.
        pre_token: The regular expression for pre-tokens, which merges never cross. A space may
            occur only at the start of one.
        max_bytes: The length at which pre-tokens are cut.
        nfkc: Whether to normalise to NFKC instead of NFC.
        space_after_newline: Whether to insert a space after each newline.
        word_piece: Whether to encode by longest match (WordPiece) instead of by merges (BPE).
        ignore_merges: Whether a pre-token that is in the vocabulary is encoded as one token.
    """

    special_tokens: tuple[str, ...]
    pre_token: str = _GPT2_RULE
    max_bytes: int | None = None
    nfkc: bool = False
    space_after_newline: bool = False
    word_piece: bool = False
    ignore_merges: bool = False

    def backend(self, lowercase: bool, model: Any = None, casing: Sequence[str] = ()) -> Any:
        """Build a `tokenizers.Tokenizer` in this style around `model`, or around an empty BPE.

        `casing` names those of `SPECIAL_CASING` that apply in lower-casing.
        """
        backend = tokenizers.Tokenizer(model or models.BPE())
        normalize: list[Any] = [normalizers.NFKC() if self.nfkc else normalizers.NFC()]
        if lowercase:
            rules = (rule for name in casing for rule in SPECIAL_CASING[name].items())
            normalize += (normalizers.Replace(Regex(capital), small) for capital, small in rules)
            normalize.append(normalizers.Lowercase())
        if self.space_after_newline:
            normalize.append(normalizers.Replace("\n", "\n "))
        backend.normalizer = normalizers.Sequence(normalize)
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
    "babyberta": TokenizerStyle(special_tokens=("<mask>", "<pad>", "<unk>", "<s>", "</s>")),
    "ltg-bert": TokenizerStyle(
        special_tokens=("[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "[PAR]", "[TAB]"),
        pre_token=rf"{_WORD}|\p{{N}}|{_PUNCTUATION}",
        word_piece=True,
    ),
    "gpt-bert": TokenizerStyle(
        special_tokens=("<unk>", "<s>", "</s>", "<pad>", "<mask>", *_RESERVED),
        pre_token=rf"{_CASED_WORD}| ?\p{{N}}|{_PUNCTUATION}",
        max_bytes=24,
        nfkc=True,
        space_after_newline=True,
        ignore_merges=True,
    ),
    "baby-llama": TokenizerStyle(special_tokens=("<pad>", "<s>", "</s>"), nfkc=True),
}
# This one cuts text as the authors' does. The first keeps its name, and so its meaning.
STYLES["gpt-bert-v2"] = replace(STYLES["gpt-bert"], pre_token=_GPT_BERT_RULE)


def cuts_at_spaces(backend: Any) -> bool:
    """Return whether encoding each word separately is sure to give the tokens of the whole text."""
    if not all(token.special for token in backend.get_added_tokens_decoder().values()):
        return False
    casings = (each for n in range(3) for each in combinations(SPECIAL_CASING, n))
    options = product(STYLES.values(), (False, True), casings)
    known = (style.backend(lowercase, casing=casing) for style, lowercase, casing in options)
    return _preprocessing(backend) in map(_preprocessing, known)


def _preprocessing(backend: Any) -> list[Any]:
    state = json.loads(backend.to_str())
    return [state["normalizer"], state["pre_tokenizer"]]


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings:
    """A recipe's `tokenizer` section.

    Attributes:
        source: An existing tokenizer to use. The other settings are for fitting a new one.
        style: A key of `STYLES`.
        vocab_size: The largest number of tokens, special tokens included.
        lowercase: Whether text is lower-cased.
        case_variants: Whether a cased vocabulary is learned from lower-cased text, and then given
            the capitalised forms of its tokens, so that case does not change how a word is split.
        min_count: How often a pair must occur to be merged.
        sentinels: The number of sentinel tokens, for T5's span corruption.
    """

    source: str | None = None
    style: str = "babyberta"
    vocab_size: Annotated[PositiveCount, Field(le=1_000_000)] = 8192
    lowercase: bool = True
    case_variants: bool = False
    min_count: PositiveCount = 2
    sentinels: Annotated[Count, Field(le=1000)] = 0

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise ValueError(f"style is {self.style}. {suggestion(self.style, STYLES)}")
        minimum = 256 + len(self.special_tokens)
        if self.vocab_size < minimum:
            raise ValueError(f"vocab_size must be {minimum} or more, for bytes and special tokens.")

    @property
    def special_tokens(self) -> list[str]:
        return [*STYLES[self.style].special_tokens, *map(sentinel, range(self.sentinels))]


def fit_to_words(
    words: Mapping[str, int], settings: TokenizerSettings, language: str | None = None
) -> Tokenizer:
    """Fit a tokenizer to word counts, which suffice because every style splits at spaces.

    WordPiece vocabularies are also learned by BPE's trainer: the two differ only in how they
    encode. Without a `language`, as in the first release, no special casing applies.
    """
    style, casing = STYLES[settings.style], ["dotless i"] * (language in DOTLESS_I_LANGUAGES)
    if language and any("\u03a3" in word for word in words):
        casing.append("final sigma")
    pre_tokens = _count_pre_tokens(words, style.backend(settings.lowercase, casing=casing))
    if settings.case_variants and not settings.lowercase:
        vocab, merges = _learn_merges(lower_cased(pre_tokens), settings)
        vocab, merges = with_case_variants(vocab, merges, pre_tokens, settings.vocab_size)
    else:
        vocab, merges = _learn_merges(pre_tokens, settings)
    model: models.Model
    if style.word_piece:
        model = models.WordPiece(vocab, continuing_subword_prefix="", max_input_chars_per_word=200)
    else:
        model = models.BPE(vocab, merges, ignore_merges=style.ignore_merges)
    backend = style.backend(settings.lowercase, model, casing)
    backend.add_special_tokens([_special_token(name) for name in settings.special_tokens])
    roles = Tokenizer(backend).roles
    backend.post_processor = template_processor(backend, roles["bos_token"], roles["eos_token"])
    return Tokenizer(backend)


def _special_token(name: str) -> Any:
    """Define a special token. A mask absorbs the space before it, as the hidden word would."""
    is_mask = "mask" in name.lower() or "extra_id" in name
    return AddedToken(name, lstrip=is_mask, special=True, normalized=False)


def _count_pre_tokens(words: Mapping[str, int], backend: Any) -> Counter[str]:
    """Count the pre-tokens. Pre-tokenization is slow, so each distinct word is processed once."""
    normalize, cut = backend.normalizer.normalize_str, backend.pre_tokenizer.pre_tokenize_str
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for pre_token, _ in cut(normalize(f" {word}")):
            counts[pre_token] += count
    return counts


def _learn_merges(
    counts: Counter[str], settings: TokenizerSettings
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Run the library's BPE trainer, and return the vocabulary and the merges."""
    bpe = tokenizers.Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_count,
        special_tokens=settings.special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(_repeat_by_count(counts), trainer)
    learned = json.loads(bpe.to_str())["model"]
    return learned["vocab"], [(left, right) for left, right in learned["merges"]]


def _repeat_by_count(counts: Counter[str]) -> Iterator[str]:
    """Yield each pre-token as often as it occurs, because the trainer takes text and not counts."""
    for pre_token, count in counts.items():
        for done in range(0, count, _REPEATS_PER_STRING):
            yield f"{pre_token} " * min(count - done, _REPEATS_PER_STRING)
