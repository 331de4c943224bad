"""Controlled rearing: chooses the sentences to remove or add, or those of the matching control."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import regex
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.settings import import_named

from .prepared import Mask, PreparedCorpus
from .selection import fill
from .settings import CorpusSettings

Matcher = Callable[[str], object]
DRAWS = 50


def choose(
    corpus: PreparedCorpus, action: str, settings: CorpusSettings, given: Matcher | None
) -> tuple[Mask, Counter[str]]:
    """`action` is `remove` or `add`. The control takes only sentences that do not match."""
    chosen = _matches(corpus, given or _matcher(action, settings), action)
    words = int(corpus.words[chosen].sum())
    if not words:
        raise InputError(
            f"No sentence matches --{action}, so this condition would change nothing. A pattern "
            "heeds letter case unless it starts with (?i)."
        )
    if settings.control:
        others = np.flatnonzero(~chosen)
        if corpus.words[others].sum() < words:
            raise InputError(
                f"The sentences that match --{action} have {words:,} words, and the others have "
                "fewer, so there can be no control. Match fewer."
            )
        chosen = np.zeros_like(chosen)
        chosen[others] = _as_many(corpus.words[others], words, settings.seed)
    done = {"remove": "removed", "add": "added"}[action] + " at random" * settings.control
    counts = {"sentences": chosen.sum(), "words": corpus.words[chosen].sum()}
    return chosen, Counter({f"rearing: {unit} {done}": int(n) for unit, n in counts.items()})


def _as_many(sizes: NDArray[np.int32], words: int, seed: int) -> Mask:
    """A draw may end a few words short, if no sentence is that short. The nearest one is kept."""
    rng, best = np.random.default_rng(seed), np.zeros(len(sizes), bool)
    for _ in range(DRAWS):
        best = max(best, fill(sizes, words, rng), key=lambda taken: int(sizes[taken].sum()))
        if sizes[best].sum() == words:
            break
    return best


def _matcher(action: str, settings: CorpusSettings) -> Matcher:
    if pattern := getattr(settings, action):
        return regex.compile(pattern).search
    name = getattr(settings, f"{action}_if")
    if not (":" in name and callable(function := import_named(name, f"--{action}-if"))):
        raise InputError(f"--{action}-if is {name}. Name a function, as in my_module:is_passive.")
    return function


def _matches(corpus: PreparedCorpus, matcher: Matcher, action: str) -> Mask:
    def matches(sentence: str) -> bool:
        try:
            return bool(matcher(sentence))
        except Exception as error:
            raise InputError(f"--{action}-if failed on {sentence[:200]!r}: {error!r}.") from error

    return np.fromiter(map(matches, corpus.sentences()), bool, len(corpus.words))
