"""Intervals stay in their metric's range and hold their rate, in a short run of the benchmark."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from firstwords.finetuning.tasks.metrics import class_score, percent
from firstwords.results.stats import bootstrap
from firstwords.results.stats.item_statistics import PERCENT, ItemStatistics

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))


@pytest.mark.parametrize(
    "name",
    [
        "Accuracy, 22 items of 4 rows, near 100",
        "Accuracy, 6 groups of 30",
        "Accuracy, 50 items, 3 seeds, near 100",
        "F1, 100 items, near 0",
        "MCC, 100 items, near 1",
        "Spearman, 50 items, near 1",
    ],
)
def test_intervals_and_p_values_hold_their_rates(name):
    _, covered, _, difference_covered, claims = SIMULATION["rates"](SIMULATION["CASES"][name], 120)
    # 5%, and 2.5 standard errors of the simulation.
    assert min(covered, difference_covered) > 90 and claims < 10


def test_a_score_near_zero_gets_wilsons_interval():
    items = ItemStatistics.of(percent([1] * 4 + [0] * 96), range(100), "item", [])
    expected = np.multiply(proportion_confint(4, 100, method="wilson"), 100)
    assert bootstrap.score_interval(4, items) == pytest.approx(expected, abs=0.25)


def test_a_mean_of_perfect_seeds_is_no_surer_than_its_items():
    system = bootstrap.Resampled([100.0, 100.0], bounds=PERCENT)
    assert bootstrap.mean_of_intervals(system, [(89.6, 100.0)] * 2) == (89.6, 100)


@given(st.sampled_from(["accuracy", "f1", "mcc"]), st.integers(1, 2), st.integers(0, 999))
def test_every_interval_is_in_range_and_agrees_with_p(metric, seeds, draw):
    rng, systems = np.random.default_rng(draw), []
    gold = rng.integers(2, size=8)
    for error_rate in rng.choice([0.05, 0.5, 0.95], 2):
        wrong = rng.random((seeds, 8)) < error_rate
        metrics = [class_score(metric, gold, gold ^ each, 2) for each in wrong]
        items = ItemStatistics(metrics, np.arange(8), "item", "")
        systems.append(bootstrap.Resampled.of([each(np.ones(8)) for each in metrics], items))
    lowest, highest = (-1, 1) if metric == "mcc" else (0, 100)
    low, high = bootstrap.mean_interval(systems[0]) or (lowest, highest)
    assert lowest <= low <= systems[0].mean <= high <= highest
    _, (low, high), p = bootstrap.difference(*systems)
    assert lowest - highest <= low < high <= highest - lowest
    assert (p < 0.05) == (not low <= 0 <= high)
