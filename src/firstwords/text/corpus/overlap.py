"""Finds test items in a corpus."""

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
    """A suite's item has one or more texts, of which any may be a sentence, or two in a row."""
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
        hits = [texts[0] for item in items if (texts := [t for key, t in item if key in found])]
        examples = list(dict.fromkeys(hits))[:EXAMPLES]
        overlaps.append(Overlap(suite=name, items=len(items), found=len(hits), examples=examples))
    return overlaps


def _keys(texts: list[str]) -> list[str]:
    """Without letter case, spaces or punctuation, in which corpora and tests often differ."""
    joined = "\n".join(texts).lower().encode().translate(None, _ASCII_MARKS).decode()
    return (joined if joined.isascii() else _OTHER_MARKS.sub("", joined)).split("\n")
