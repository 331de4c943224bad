"""The tasks' metrics, each a function of the items' weights so that it can be bootstrapped."""

import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import regex

from firstwords.results.stats.item_statistics import Metric
from firstwords.text.scripts import UNSPACED

_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")
_UNSPACED_CHARACTER = regex.compile(rf"(?={UNSPACED})\X")


def percent(hits: Sequence[float], totals: Sequence[float] | None = None) -> Metric:
    """Return the sum of `hits` as a percentage of the sum of `totals`, or of the item count."""
    return Metric("percent", np.column_stack([hits, totals or [1] * len(hits)]).astype(float))


def span_f1(gold: Sequence[Collection[Any]], predicted: Sequence[Collection[Any]]) -> Metric:
    """Return the micro-averaged F1 over exactly matching spans."""
    pairs = list(zip(gold, predicted, strict=True))
    return percent([2 * len({*g} & {*p}) for g, p in pairs], [len(g) + len(p) for g, p in pairs])


def f1_by_label(
    gold: Sequence[Collection[tuple[Any, ...]]], predicted: Sequence[Collection[tuple[Any, ...]]]
) -> dict[str, float]:
    """Return the F1 of each label. The label is the last element of each entry."""
    hits = Counter(e[-1] for g, p in zip(gold, predicted, strict=True) for e in {*g} & {*p})
    totals = Counter(entry[-1] for entries in (*gold, *predicted) for entry in entries)
    return {label: 200 * hits[label] / totals[label] for label in sorted(totals)}


def class_score(
    metric: str,
    gold: Sequence[int],
    predicted: Sequence[int],
    classes: int,
    counted: Sequence[bool] | None = None,
) -> Metric:
    """Return accuracy, F1 or the Matthews correlation (MCC), the last two over `counted` items.

    F1 is that of the second class, or the macro average if there are more than two. An undefined
    MCC is 0.
    """
    if metric == "accuracy":
        return percent(np.equal(gold, predicted).tolist())
    terms = np.column_stack([gold, predicted, counted or [True] * len(gold)])
    return Metric(metric, terms.astype(float), classes)


def answer_scores(predicted: str, answers: Sequence[str]) -> tuple[float, bool]:
    """Return MLQA's token F1 and exact match, each the maximum over the gold answers."""
    tokens, golds = _tokens(predicted), [_tokens(answer) for answer in answers]
    shared = ((Counter(tokens) & Counter(gold)).total() for gold in golds)
    scores = (2 * n / (len(tokens) + len(g)) for n, g in zip(shared, golds, strict=True) if n)
    return max(scores, default=0.0), tokens in golds


def _tokens(text: str) -> list[str]:
    """Lower-case the text, and drop punctuation and English articles.

    In a script without spaces, each character is a token.
    """
    bare = regex.sub(r"\b(a|an|the)\b", " ", _PUNCTUATION.sub("", text.lower()))
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", bare).split()
