"""The published byte-level tokenizers, apart from their vocabularies."""

import json
from dataclasses import dataclass
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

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
