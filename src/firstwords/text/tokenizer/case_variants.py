"""Gives a BPE vocabulary that was learned on lower-cased text the capitalised forms of its tokens.

A cased BPE would spell a rare `Dogs` as `D og s`, beside the one token `dogs`. Here each merge is
repeated for the forms that its token takes, so that letter case does not change how a word is
split. Strings are in the byte-level alphabet, with one character for each byte.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from tokenizers import decoders, models, pre_tokenizers

Merge = tuple[str, str]
# A rarer form, such as a long word in capitals, is spelled in shorter pieces.
MIN_FORM_COUNT = 5

_DECODER = decoders.ByteLevel()
_ENCODER = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def lower_cased(counts: Mapping[str, int]) -> Counter[str]:
    """Add up the counts of the pre-tokens that differ only in case."""
    lower = Counter[str]()
    for pre_token, count in counts.items():
        lower[_lower(pre_token)] += count
    return lower


def with_case_variants(
    vocab: Mapping[str, int], merges: Sequence[Merge], counts: Mapping[str, int], size: int
) -> tuple[dict[str, int], list[Merge]]:
    """Return the first merges, each with its variants, that give at most `size` tokens.

    Args:
        vocab: The vocabulary that was learned from `lower_cased(counts)`.
        merges: Its merges, in order.
        counts: The counts of the pre-tokens as they are written.
        size: The most tokens, special ones and bytes included.
    """
    forms, merged = _count_forms(vocab, merges, counts), {left + right for left, right in merges}
    tokens = dict.fromkeys(t for t in sorted(vocab, key=vocab.__getitem__) if t not in merged)
    kept: dict[Merge, None] = {}
    for left, right in merges:
        common = (form for form, count in forms[left + right].items() if count >= MIN_FORM_COUNT)
        variants = dict.fromkeys([left + right, *sorted(common)])
        if len(tokens) + sum(form not in tokens for form in variants) > size:
            break
        tokens |= variants
        kept |= dict.fromkeys((form[: len(left)], form[len(left) :]) for form in variants)
    usable = [merge for merge in kept if all(side in tokens for side in merge)]
    return {token: id_ for id_, token in enumerate(tokens)}, usable


def _count_forms(
    vocab: Mapping[str, int], merges: Sequence[Merge], counts: Mapping[str, int]
) -> dict[str, Counter[str]]:
    """Count how each token is written, also where it is only a step towards a longer one."""
    bpe, forms = models.BPE(dict(vocab), list(merges)), defaultdict[str, Counter[str]](Counter)

    def add(tokens: Sequence[str], written: str, count: int) -> None:
        spans = pairwise(accumulate(map(len, tokens), initial=0))
        for token, (start, end) in zip(tokens, spans, strict=True):
            forms[token][written[start:end]] += count

    for pre_token, count in counts.items():
        lower = _lower(pre_token)
        tokens = [token.value for token in bpe.tokenize(lower)]
        add(tokens, pre_token, count)
        # Any word can begin a sentence, whether or not it does in this corpus.
        if (text := _DECODER.decode([lower])).startswith(" "):
            add(tokens, _respelled(lower, f" {text[1:2].upper()}{text[2:]}"), MIN_FORM_COUNT)
    for merge in reversed(merges):
        for written, count in forms["".join(merge)].items():
            add(merge, written, count)
    return forms


def _lower(pre_token: str) -> str:
    return _respelled(pre_token, _DECODER.decode([pre_token]).lower())


def _respelled(token: str, text: str) -> str:
    """Return `text` in the byte-level alphabet or, if its bytes do not line up, the token."""
    ((spelled, _),) = _ENCODER.pre_tokenize_str(text)
    return spelled if len(spelled) == len(token) and "\ufffd" not in text else token
