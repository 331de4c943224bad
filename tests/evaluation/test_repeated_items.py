"""Rows of one `item` are not independent, in a result's interval and in `compare`."""

import numpy as np
import pandas
import pytest
from scipy.special import ndtri
from tiny import sentences, tiny_learner

import firstwords
from firstwords.evaluation.suites.repeated_items import design_effect
from firstwords.results.stats.estimators import accuracy_interval


@pytest.fixture(scope="module")
def models():
    return [tiny_learner("gpt2", seed=seed).model for seed in (0, 1)]


def versions(count, **columns):
    """Return a table in which each item is repeated under `count` conditions."""
    items = pandas.DataFrame(columns).rename_axis("item").reset_index()
    return items.merge(pandas.DataFrame({"condition": range(count)}), how="cross")


@pytest.mark.parametrize("conditions", [4, 8])
def test_repeating_items_adds_no_certainty(models, tmp_path, conditions):
    def outcome(count):
        file = tmp_path / f"{count}.csv"
        versions(count, good=sentences()[:24], bad=sentences()[24:48]).to_csv(file, index=False)
        folders = [tmp_path / f"{name}{count}" for name in "ab"]
        for model, folder in zip(models, folders, strict=True):
            (result,) = firstwords.evaluate(model, file, out=folder).results
        (difference,) = firstwords.compare(*folders).comparisons
        return [*result.interval, *difference.interval, difference.p]

    assert outcome(conditions) == pytest.approx(outcome(1))


def test_repeating_wugs_adds_no_certainty(models, tmp_path):
    forms = list(map("\t".join, zip(sentences()[:20], sentences()[20:40], strict=True)))

    def interval(count):
        table = versions(count, sentences=forms, ratio=np.linspace(0, 1, 20))
        table.to_json(file := tmp_path / "wugs.jsonl", orient="records", lines=True)
        return firstwords.evaluate(models[0], file).results[0].interval

    assert interval(3) == pytest.approx(interval(1))


@pytest.mark.parametrize(
    ("items", "accuracies", "shared"),
    [
        (24, [0.7] * 4, 0.0),
        (24, [0.5, 0.6, 0.8, 0.9], 0.7),
        (8, [0.6] * 4, 0.6),
        (30, [0.96] * 6, 0.8),
        (30, [0.05] * 2, 0.95),
    ],
)
def test_the_interval_covers_95_in_100(items, accuracies, shared):
    """`shared` is the part of a row's difficulty that is its item's."""
    rng, count, covered = np.random.default_rng(0), len(accuracies), []
    numbers, weights = np.tile(np.arange(items), count), [1 / count] * count
    subsets = np.arange(count * items).reshape(count, items).tolist()
    for _ in range(600):
        own = np.sqrt(1 - shared) * rng.normal(size=(count, items))
        right = np.sqrt(shared) * rng.normal(size=items) + own < ndtri(accuracies)[:, None]
        effect = design_effect(right.ravel().astype(float), numbers, subsets, weights)
        low, high = accuracy_interval(right.sum(1) / effect, [items / effect] * count, weights)
        covered.append(low <= 100 * np.mean(accuracies) <= high)
    assert 0.935 < np.mean(covered) < 0.995
