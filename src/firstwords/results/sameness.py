"""Whether two saved results have the same settings, are of the same test, or of the same models.

Fingerprints decide where both results have them. The first release stored none, and so its results
are known by their rows.
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from firstwords.core.errors import InputError

from .stored import StoredResult

# The columns of a result's rows that belong to the test, and what a difference in them means.
_TEST_COLUMNS = {
    "gold": "right answers",
    "good": "right answers",
    "ratio": "right answers",
    "surface": "right answers",
    "child_months": "right answers",
    "subset": "subsets",
    "phenomenon": "phenomena",
}
_TEXT_COLUMNS = ("text", "text1", "text2", "question", "word", "first")
# Another device changes a log-probability by far less than this.
_TOLERANCE = 1e-4
Row = dict[str, str]


def settings_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with which a result was measured, by the names that users know."""
    is_swept = bool(summary["sweep"])
    return {
        "method": summary["method"],
        "reduction": summary["reduction"],
        "temperature": "tuned on the test items" if is_swept else summary["temperature"],
        "word boundary": summary["word_boundary"],
        "start token": summary["start_token"],
        "variant": summary["variant"],
        "choice of epoch on the test items": summary["tuned_on_test"] and not is_swept,
    }


def settings_difference(a: StoredResult, b: StoredResult) -> str:
    """Name each setting that differs, as in `method pll against causal`, or return nothing."""

    def shown(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return f"{value:.12g}" if isinstance(value, float) else str(value) or "none"

    ours, theirs = settings_of(a.summary), settings_of(b.summary)
    differing = (name for name in ours if ours[name] != theirs[name])
    return "; ".join(f"{n} {shown(ours[n])} against {shown(theirs[n])}" for n in differing)


def difference_of_tests(a: StoredResult, b: StoredResult) -> str:
    """Say how two results' tests differ, or return nothing if no difference can be found."""
    ours, theirs = a.summary, b.summary
    if ours["metric"] != theirs["metric"]:
        return f"the metric is {ours['metric']} against {theirs['metric']}"
    if ours["items"] != theirs["items"]:
        return f"{ours['items']:,} items against {theirs['items']:,}"
    if a == b or (is_same := _have_same("items_fingerprint", a, b)):
        return ""
    with suppress(InputError):
        first, second = a.item_statistics(), b.item_statistics()
        if first and second and first.fingerprint != second.fingerprint:
            return "the items differ, or their order"
    with suppress(InputError):
        if found := _difference_of_rows(_rows_by_seed(a)[0], _rows_by_seed(b)[0]):
            return found
    return "" if is_same is None else "the items differ, or their right answers or groups"


def unverified(a: StoredResult, b: StoredResult) -> str:
    """Say why it cannot be told whether two results are of one test, or return nothing."""
    if a != b and _have_same("items_fingerprint", a, b) is None:
        try:
            _rows_by_seed(a), _rows_by_seed(b)
        except InputError as error:
            return f"{error} So it is not checked that the right answers are the same."
    return ""


def includes(whole: StoredResult, part: StoredResult) -> bool:
    """Say whether the models of `part` are all among those of `whole`, given the same test."""
    counts = len(whole.seed_scores), len(part.seed_scores)
    is_same = _have_same("model_fingerprint", whole, part)
    if whole == part or (is_same is not None and counts[0] == counts[1]):
        return whole == part or bool(is_same)
    if counts[0] < counts[1] or not has_scores_of(whole, part):
        return False
    try:
        theirs, ours = _rows_by_seed(whole), _rows_by_seed(part)
    except InputError:
        return _have_equal_statistics(whole, part)
    return all(any(_agree(rows, other) for other in theirs) for rows in ours)


def has_scores_of(whole: StoredResult, part: StoredResult) -> bool:
    return all(any(_close(a, b) for b in whole.seed_scores) for a in part.seed_scores)


def _have_same(fingerprint: str, a: StoredResult, b: StoredResult) -> bool | None:
    """Compare a fingerprint, or return None if one of the results lacks it."""
    ours, theirs = a.summary[fingerprint], b.summary[fingerprint]
    return bool(ours == theirs) if ours and theirs else None


def _have_equal_statistics(a: StoredResult, b: StoredResult) -> bool:
    with suppress(InputError):
        if (first := a.item_statistics()) and (second := b.item_statistics()):
            ours, theirs = ([metric.terms for metric in each.metrics] for each in (first, second))
            return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, _TOLERANCE, 0)
    return False


def _rows_by_seed(result: StoredResult) -> list[list[Row]]:
    header, *cells = result.read_rows()
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    if not result.summary["seed_scores"]:
        return [rows]
    return [list(same) for _, same in groupby(rows, lambda row: row.pop("seed", ""))]


def _difference_of_rows(ours: list[Row], theirs: list[Row]) -> str:
    """Compare the test's own columns, in such a way that a spreadsheet's changes do not count."""
    shared = ours[0].keys() & theirs[0].keys()
    texts = [column for column in (*_TEXT_COLUMNS, "good") if column in shared]
    for column in (column for column in _TEST_COLUMNS if column in shared):
        first, second = (
            Counter(tuple(_value(row[c]) for c in (*texts, column)) for row in rows)
            for rows in (ours, theirs)
        )
        if column in ("subset", "phenomenon") and _members(first) == _members(second):
            continue  # only their names differ
        if count := max((first - second).total(), (second - first).total()):
            return f"the {_TEST_COLUMNS[column]} differ, in {count:,} of {len(ours):,} items"
    return ""


def _members(labelled: Counter[tuple[Any, ...]]) -> set[frozenset[tuple[Any, ...]]]:
    """Return the sets of items that share a label, which is the last cell of each."""
    members: dict[object, set[tuple[Any, ...]]] = {}
    for *item, label in labelled:
        members.setdefault(label, set()).add(tuple(item))
    return set(map(frozenset, members.values()))


def _agree(ours: list[Row], theirs: list[Row]) -> bool:
    """Say whether two tables have the same cells, up to rounding, in the columns that both have."""
    shared = ours[0].keys() & theirs[0].keys() - {"item", "group"}
    pairs = ((a[c], b[c]) for a, b in zip(ours, theirs, strict=False) for c in shared)
    are_close = (a == b or _close(_value(a), _value(b)) for a, b in pairs)
    return len(ours) == len(theirs) and bool(shared) and all(are_close)


def _value(cell: str) -> float | str:
    with suppress(ValueError):
        if math.isfinite(number := float(cell)):
            return float(f"{number:.9g}")
    return cell.strip().casefold()


def _close(a: float | str, b: float | str) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return a == b
    return math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=1e-6)
