"""Chooses the sentences to remove or add in controlled rearing, or those of a matched control."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import regex
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.user_code import import_named

from .prepared import Mask, PreparedCorpus
from .selection import fill
from .settings import CorpusSettings

Matcher = Callable[[str], object]
MAX_DRAWS = 50


def choose_sentences(
    corpus: PreparedCorpus, action: str, settings: CorpusSettings, matcher: Matcher | None
) -> tuple[Mask, Counter[str]]:
    """Return a mask of the sentences to `remove` or `add` (the `action`), and their counts.

    A `matcher` overrides the pattern or function in the settings. For a control, sentences that do
    not match are sampled instead, up to the same size.
    """
    chosen = _matches(corpus, matcher or _matcher_from_settings(action, settings), action)
    unit = settings.count
    sizes = corpus.words if unit == "words" else corpus.sizes(unit)
    if not (total := int(sizes[chosen].sum())):
        raise InputError(
            f"No sentence matches --{action}, so this condition would change nothing. A pattern "
            "is case-sensitive unless it starts with (?i)."
        )
    if settings.control:
        others = np.flatnonzero(~chosen)
        if sizes[others].sum() < total:
            raise InputError(
                f"The sentences that match --{action} have {total:,} {unit}, and the others have "
                "fewer, so there can be no control of the same size. Use a narrower pattern."
            )
        chosen = np.zeros_like(chosen)
        chosen[others] = _sample_words(sizes[others], total, settings.seed)
    done = "removed" if action == "remove" else "added"
    done = f"{done} at random" if settings.control else done
    counts = {"sentences": chosen.sum(), unit: sizes[chosen].sum()}
    return chosen, Counter({f"rearing: {name} {done}": int(n) for name, n in counts.items()})


def _sample_words(sizes: NDArray[np.int32], words: int, seed: int) -> Mask:
    """Sample sentences that total `words`, given each one's size.

    A draw falls short when no remaining sentence is small enough, so the best of several is kept.
    """
    rng, best = np.random.default_rng(seed), np.zeros(len(sizes), bool)
    for _ in range(MAX_DRAWS):
        best = max(best, fill(sizes, words, rng), key=lambda taken: int(sizes[taken].sum()))
        if sizes[best].sum() == words:
            break
    return best


def _matcher_from_settings(action: str, settings: CorpusSettings) -> Matcher:
    if pattern := getattr(settings, action):
        return regex.compile(pattern).search
    name = getattr(settings, f"{action}_if")
    function = import_named(name, f"--{action}-if") if ":" in name else None
    if not callable(function):
        raise InputError(f"--{action}-if is {name}. Name a function, as in my_module:is_passive.")
    return function


def _matches(corpus: PreparedCorpus, matcher: Matcher, action: str) -> Mask:
    """Apply the matcher to every sentence, and name the sentence if it raises."""

    def matches(sentence: str) -> bool:
        try:
            return bool(matcher(sentence))
        except Exception as error:
            raise InputError(f"--{action}-if failed on {sentence[:200]!r}: {error!r}.") from error

    return np.fromiter(map(matches, corpus.sentences()), bool, len(corpus.words))
