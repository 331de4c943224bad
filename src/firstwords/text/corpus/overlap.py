"""Detects contamination: test items that occur in a training corpus."""

import string
from collections.abc import Mapping, Sequence
from itertools import pairwise

import regex

from .lines import normalize
from .prepared import PreparedCorpus
from .summary import Overlap

EXAMPLES = 5
_ASCII_MARKS = (string.punctuation + " ").encode()
_OTHER_MARKS = regex.compile(r"\p{P}+")


def find_overlap(
    corpus: PreparedCorpus, suites: Mapping[str, Sequence[Sequence[str]]]
) -> list[Overlap]:
    """Count the items of each suite that occur in the corpus.

    `suites` gives each item's texts. An item is found if any of its texts equals a sentence of the
    corpus, or two consecutive sentences.
    """
    keyed = {
        name: [list(zip(_keys([*map(normalize, item)]), item, strict=True)) for item in items]
        for name, items in suites.items()
    }
    wanted = {key for items in keyed.values() for item in items for key, _ in item} - {""}
    found: set[str] = set()
    keys: list[str] = []
    for batch in corpus.batches() if wanted else ():
        keys = keys[-1:] + _keys(batch)
        found |= wanted.intersection(keys) | wanted.intersection(map("".join, pairwise(keys)))
    overlaps = []
    for name, items in keyed.items():
        matches = ([text for key, text in item if key in found] for item in items)
        hits = [texts[0] for texts in matches if texts]
        examples = list(dict.fromkeys(hits))[:EXAMPLES]
        overlaps.append(Overlap(suite=name, items=len(items), found=len(hits), examples=examples))
    return overlaps


def _keys(texts: list[str]) -> list[str]:
    """Remove letter case, spaces and punctuation, in which corpora and tests often differ."""
    joined = "\n".join(texts).lower().encode().translate(None, _ASCII_MARKS).decode()
    return (joined if joined.isascii() else _OTHER_MARKS.sub("", joined)).split("\n")
