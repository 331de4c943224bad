"""The main effects and interactions of a study's factors."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

from firstwords.core.errors import InputError
from firstwords.results.comparison import Effect
from firstwords.results.sameness import difference_of_tests
from firstwords.results.stored import SeedScores, StoredResult

from . import bootstrap
from .contrasts import Resampler

MAX_FACTORS_IN_A_TERM = 3
Levels = Mapping[str, str]
# A weight for each system, which is known by its results.
Weights = dict[tuple[StoredResult, ...], float]


def factorial_effects(
    factors: Mapping[str, Sequence[str]],
    compared: Collection[str],
    conditions: Sequence[tuple[Levels, Mapping[str, SeedScores]]],
    resample: Resampler,
) -> list[Effect]:
    """Estimate, for each task, every effect that involves one of the `compared` factors.

    A main effect is a level minus its factor's first, and an interaction is a difference of such
    differences. A single factor has none, since its differences say all.
    """
    varied = {factor: levels for factor, levels in factors.items() if levels[1:]}
    tasks = dict.fromkeys(task for _, cells in conditions for task in cells)
    effects = []
    for task in tasks if len(varied) > 1 else ():
        scored = [(levels, cells[task]) for levels, cells in conditions if task in cells]
        for term in _terms(varied, compared):
            if effect := _estimate(task, term, _weights(term, scored), resample):
                effects.append(effect)
    adjusted = iter(bootstrap.holm([each.p for each in effects if each.p is not None]))
    return [each if each.p is None else replace(each, p_holm=next(adjusted)) for each in effects]


def _terms(
    factors: Mapping[str, Sequence[str]], compared: Collection[str]
) -> Iterator[dict[str, tuple[str, str]]]:
    """Yield each effect, as a level and the first level of each of its factors."""
    for size in range(1, MAX_FACTORS_IN_A_TERM + 1):
        for names in combinations(factors, size):
            if any(name in compared for name in names):
                pairs = ([(level, factors[n][0]) for level in factors[n][1:]] for n in names)
                yield from (dict(zip(names, each, strict=True)) for each in product(*pairs))


def _weights(
    term: Mapping[str, tuple[str, str]], scored: Sequence[tuple[Levels, SeedScores]]
) -> Weights:
    """Weigh the systems so that their sum is the effect, averaged over the other factors.

    Levels of the others count only if all the effect's conditions have results with them. Where
    conditions share their results, the weights are added, and may cancel.
    """
    blocks: dict[tuple[str, ...], list[tuple[int, SeedScores]]] = {}
    for levels, scores in scored:
        if all(levels[factor] in pair for factor, pair in term.items()):
            sign = math.prod(1 if levels[f] == level else -1 for f, (level, _) in term.items())
            others = tuple(level for factor, level in levels.items() if factor not in term)
            blocks.setdefault(others, []).append((sign, scores))
    complete = [block for block in blocks.values() if len(block) == 2 ** len(term)]
    signs = Counter[tuple[StoredResult, ...]]()
    for sign, scores in (each for block in complete for each in block):
        signs[tuple(scores.results)] += sign
    return {results: sign / len(complete) for results, sign in signs.items() if sign}


def _estimate(
    task: str, term: Mapping[str, tuple[str, str]], weights: Weights, resample: Resampler
) -> Effect | None:
    """Return None for an effect without conditions, or across tests that differ."""
    if not weights:
        return None
    first = SeedScores(next(iter(weights)))
    if any(difference_of_tests(first.results[0], results[0]) for results in weights):
        return None
    try:
        terms = [(w, resample(SeedScores(results), first)) for results, w in weights.items()]
    except InputError:  # the table of differences names the cause
        return None
    differences = [f"{level} - {reference}" for level, reference in term.values()]
    estimate = bootstrap.linear_contrast(terms)
    return Effect(
        task=task,
        metric=first.first["metric"],
        term=" x ".join(term),
        contrast=" x ".join(f"({d})" for d in differences) if differences[1:] else differences[0],
        estimate=estimate.value,
        interval=estimate.interval,
        p=estimate.p,
        conditions=len(weights),
    )
