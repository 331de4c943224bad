"""Main effects and interactions, on simulated results."""

from itertools import product

import numpy as np
import pytest
from stored_results import saved

from firstwords.results.stats.bootstrap import Resampled, linear_contrast
from firstwords.results.stats.contrasts import Resampler
from firstwords.results.stats.factorial import factorial_effects
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.stored import SeedScores, StoredResult

FACTORS = {"size": ["small", "large"], "text": ["a", "b", "c"]}


def test_an_interactions_interval_covers_the_truth_over_seeds_and_items():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        items, terms = rng.normal(size=(20, 1)), []
        for weight, truth in zip((1, -1, -1, 1), (2.0, 0.5, 0.5, 0.0), strict=True):
            # Each condition has its own effect of items, and each seed its own level.
            values = truth + items + rng.normal(size=(20, 1)) + rng.normal(0, 0.4, size=3)
            metrics = [Metric("mean", np.column_stack([seed, np.ones(20)])) for seed in values.T]
            statistics = ItemStatistics(metrics, np.arange(20), "item", "")
            terms.append((weight, Resampled.of(values.mean(0).tolist(), statistics)))
        low, high = linear_contrast(terms).interval
        covered.append(low < 1 < high)
    assert 0.91 < np.mean(covered) < 0.99


def effects_of(tmp_path, models, compared=FACTORS):
    """`models` has the number of each condition's model, or None for one that is left out."""
    scores = {
        n: SeedScores([StoredResult.read(saved(tmp_path / str(n), n))]) for n in {*models} - {None}
    }
    conditions = [
        (dict(zip(FACTORS, levels, strict=True)), {"test": scores[model]})
        for levels, model in zip(product(*FACTORS.values()), models, strict=True)
        if model
    ]
    found = factorial_effects(FACTORS, compared, conditions, Resampler())
    return {effect.contrast: effect.estimate for effect in found}, {
        n: s.mean for n, s in scores.items()
    }


def test_a_missing_condition_leaves_out_its_whole_block(tmp_path):
    effects, m = effects_of(tmp_path, [1, 2, 3, 4, 5, None])
    assert effects == pytest.approx(
        {
            "large - small": (m[4] - m[1] + m[5] - m[2]) / 2,
            "b - a": (m[2] - m[1] + m[5] - m[4]) / 2,
            "c - a": m[3] - m[1],
            "(large - small) x (b - a)": (m[5] - m[4]) - (m[2] - m[1]),
        }
    )


def test_a_factor_that_changes_no_result_or_is_not_compared_has_no_effect(tmp_path):
    assert effects_of(tmp_path, [1, 1, 1, 2, 2, 2])[0].keys() == {"large - small"}
    assert "b - a" not in effects_of(tmp_path, [1, 2, 3, 4, 5, 6], ["size"])[0]
