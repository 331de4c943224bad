"""Adds pieces that are learned from a corpus to an existing tokenizer, whose ids all stay.

First come the characters that it lacks. Then the commonest pairs of neighbouring pieces are merged,
as in BPE, starting from how the old tokenizer splits each word.
"""

import heapq
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import tokenizers

from firstwords.core.errors import InputError

from .tokenizer import Tokenizer

MIN_COUNT = 2
Pair = tuple[str, str]


class Extension(NamedTuple):
    """The larger tokenizer and, for each of its new ids in order, the old ids that it replaces."""

    tokenizer: Tokenizer
    old_pieces: list[list[int]]


def extended(
    tokenizer: Tokenizer, words: Mapping[str, int], count: int, first_id: int
) -> Extension:
    """Add at most `count` pieces, with ids from `first_id` on. `words` are the corpus's counts."""
    state = json.loads(tokenizer.backend.to_str())
    model, old = state["model"], tokenizer.backend.get_vocab()
    if model["type"] not in ("BPE", "WordPiece", "Unigram") or model.get("end_of_word_suffix"):
        raise InputError("--extend-vocabulary is for BPE, WordPiece and Unigram. Leave it out.")
    if tokenizer.size > first_id:
        raise InputError("--extend-vocabulary needs a model with a row for each of its tokens.")
    prefix, pre_tokens = model.get("continuing_subword_prefix") or "", _pre_tokens(tokenizer, words)
    # Added tokens, and a model's spare rows, keep their ids only if the list has no gaps.
    names = {id_: name for name, id_ in old.items()}
    pieces = [names.get(id_, f"<unused_{id_}>") for id_ in range(first_id)]
    unknown = [id_ for id_ in (tokenizer.unknown_id,) if id_ is not None]
    new = {piece: unknown for piece, _ in _lacking(tokenizer, pre_tokens, prefix)[:count]}
    spell = _rebuilt(state, [*pieces, *new], [], {}).model.tokenize
    pieces += new
    split = [([pieces[token.id] for token in spell(word)], n) for word, n in pre_tokens.items()]
    merges, origins, total = [], {}, sum(len(each) * n for each, n in split)

    def joined(pair: Pair) -> str | None:
        """A merge into an old piece would change how text without new pieces is split."""
        piece = pair[0] + pair[1].removeprefix(prefix)
        return None if piece in old or any(names[id_] in pair for id_ in unknown) else piece

    for (left, right), piece, frequency in _merges(split, joined):
        if len(new) >= count:
            break
        merges.append((left, right))
        if piece not in new:
            new[piece] = [id_ for each in (left, right) for id_ in new.get(each) or [old[each]]]
            origins[piece] = frequency / total, (left, right)
    backend = _rebuilt(state, [*pieces, *origins], merges, origins)
    return Extension(Tokenizer(backend, tokenizer.roles), list(new.values()))


def _pre_tokens(tokenizer: Tokenizer, words: Mapping[str, int]) -> Counter[str]:
    backend, counts = tokenizer.backend, Counter[str]()
    for word, count in words.items():
        text = backend.normalizer.normalize_str(f" {word}") if backend.normalizer else f" {word}"
        cut = backend.pre_tokenizer.pre_tokenize_str(text) if backend.pre_tokenizer else [(text, 0)]
        for pre_token, _ in cut:
            counts[pre_token] += count
    return counts


def _lacking(tokenizer: Tokenizer, pre_tokens: Counter[str], prefix: str) -> list[tuple[str, int]]:
    """Return the single characters that the unknown words need, the commonest first."""
    known, lacking = tokenizer.backend.get_vocab(), Counter[str]()
    for word, count in pre_tokens.items():
        if any(each.id == tokenizer.unknown_id for each in tokenizer.backend.model.tokenize(word)):
            for piece in (word[0], *(prefix + character for character in word[1:])):
                lacking[piece] += count * (piece not in known)
    return (+lacking).most_common()


def _merges(
    words: Sequence[tuple[list[str], int]], joined: Callable[[Pair], str | None]
) -> Iterator[tuple[Pair, str, int]]:
    """Yield BPE's merges, pieces and counts. The library's trainer starts only from characters."""
    counts, holders = Counter[Pair](), defaultdict[Pair, set[int]](set)

    def tally(number: int, sign: int) -> set[Pair]:
        pieces, count = words[number]
        pairs = [pair for pair in pairwise(pieces) if joined(pair)]
        for pair in pairs:
            counts[pair] += sign * count
            holders[pair].add(number)
        return set(pairs)

    for number in range(len(words)):
        tally(number, 1)
    heap = [(-count, pair) for pair, count in counts.items()]
    heapq.heapify(heap)
    while heap and -heap[0][0] >= MIN_COUNT:
        stale, pair = heapq.heappop(heap)
        if -stale != counts[pair]:
            continue
        yield pair, (piece := str(joined(pair))), counts[pair]
        changed: set[Pair] = set()
        for number in holders.pop(pair):
            changed |= tally(number, -1)
            pieces, at = words[number][0], 0
            while at < len(pieces) - 1:
                if (pieces[at], pieces[at + 1]) == pair:
                    pieces[at : at + 2] = [piece]
                at += 1
            changed |= tally(number, 1)
        for each in changed:
            heapq.heappush(heap, (-counts[each], each))


def _rebuilt(
    state: Mapping[str, Any],
    pieces: Sequence[str],
    merges: Sequence[Pair],
    origins: Mapping[str, tuple[float, Pair]],
) -> Any:
    """Return the tokenizer with these pieces. `origins` has each merged one's share and pair."""
    model = dict(state["model"])
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        rarest = min(scores.values())
        for piece, (share, pair) in origins.items():
            # A piece is used only if it outscores its two halves.
            halves = sum(scores.get(each, rarest) for each in pair)
            scores[piece] = max(math.log(share), 0.99 * halves)
        model["vocab"] = [[piece, scores.get(piece, rarest)] for piece in pieces]
    else:
        model["vocab"] = {piece: id_ for id_, piece in enumerate(pieces)}
    if model["type"] == "BPE":
        model["merges"] = [*model["merges"], *merges]
    return tokenizers.Tokenizer.from_str(json.dumps({**state, "model": model}))
