"""The statistics, against textbook tests and by simulation."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import write_task
from scipy import stats
from statsmodels.stats.multitest import multipletests
from tiny import assert_resamplable, train_tiny

import firstwords
from firstwords import InputError
from firstwords.finetuning.tasks.metrics import class_score, percent
from firstwords.results.stats.bootstrap import Resampled, difference, holm
from firstwords.results.stats.item_statistics import ItemStatistics


def system(correct, groups, by_item=False):
    """`correct` is [seeds, items]."""
    metrics = [percent(row.tolist()) for row in correct]
    item_statistics = ItemStatistics(metrics, np.asarray(groups), "paradigm", "")
    return Resampled.of((100 * correct.mean(1)).tolist(), item_statistics, by_item)


def simulated(rng, seeds, paradigms, seed_sd, paradigm_sd, effect=0.0, by_item=False):
    """Two methods that share the items' difficulty, and differ by chance in seeds and paradigms."""
    groups = np.repeat(np.arange(paradigms), 240 // paradigms)
    shared, pair = rng.normal(1, 1, len(groups)), []
    for shift in (effect, 0):
        skill = shared + shift + rng.normal(0, paradigm_sd, paradigms)[groups]
        skill = skill + rng.normal(0, seed_sd, (seeds, 1))
        pair.append(system(rng.logistic(size=skill.shape) < skill, groups, by_item))
    return difference(*pair)


def rate_of_claims(trials, *design, **more):
    rng = np.random.default_rng(0)
    return np.mean([simulated(rng, *design, **more).p < 0.05 for _ in range(trials)])


@pytest.mark.parametrize(
    ("seeds", "paradigms", "seed_sd", "paradigm_sd"),
    [(1, 80, 0, 0), (1, 8, 0, 1), (1, 24, 0, 1), (2, 24, 1, 0), (3, 24, 1, 0), (3, 12, 0.5, 1)],
)
def test_the_rate_of_false_claims_holds(seeds, paradigms, seed_sd, paradigm_sd):
    # 5%, and 2.3 standard errors of the simulation.
    assert rate_of_claims(600, seeds, paradigms, seed_sd, paradigm_sd) < 0.07


def test_the_simulation_catches_dependent_items_and_finds_real_effects():
    assert rate_of_claims(100, 1, 8, 0, 1, by_item=True) > 0.2
    assert rate_of_claims(100, 3, 24, 0.1, 0.2, effect=1) > 0.8


def test_one_seed_agrees_with_the_paired_t_test_on_paradigms():
    a, b = np.random.default_rng(0).random((2, 1, 400)) < [[[0.7]], [[0.62]]]
    groups = np.arange(400) // 20
    expected = stats.ttest_rel(*(100 * each.reshape(20, 20).mean(1) for each in (a, b)))
    found = difference(system(a, groups), system(b, groups))
    assert found.interval == pytest.approx(expected.confidence_interval(), abs=0.25)
    assert found.p == pytest.approx(expected.pvalue, rel=0.25)


def test_seeds_alone_give_welchs_test():
    a, b = [70.0, 72.5, 71.0], [68.0, 69.0, 66.0, 70.5]
    expected, found = stats.ttest_ind(a, b, equal_var=False), difference(*map(Resampled, (a, b)))
    assert [found.p, *found.interval] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )
    assert difference(Resampled([1.0]), Resampled([2.0])) == (-1, None, None)


@given(st.integers(1, 3), st.integers(1, 30), st.integers(0, 99))
def test_identical_systems_are_never_significant(seeds, items, seed):
    correct = np.random.default_rng(seed).random((seeds, items)) < 0.5
    found = difference(*(system(correct, np.arange(items) // 2) for _ in "ab"))
    assert found.value == 0
    assert found.p in (1, None)


def test_a_few_items_that_all_agree_prove_nothing():
    a, b = np.ones((2, 1, 1000))
    b[0, :4] = 0
    assert (
        difference(system(a, range(1000)), system(b, range(1000))).p == stats.binomtest(4, 4).pvalue
    )


def test_holm_equals_statsmodels():
    ps = [0.04, 0.001, 0.9, 0.011, 0.01, 0.04, 0.3]
    assert holm(ps) == pytest.approx(multipletests(ps, method="holm")[1])


@pytest.mark.parametrize("name", ["f1", "mcc"])
def test_a_resample_of_sums_equals_the_metric_of_the_resampled_items(name):
    rng = np.random.default_rng(0)
    gold, said, drawn = (
        rng.integers(3, size=50),
        rng.integers(3, size=50),
        rng.integers(50, size=50),
    )
    metric = class_score(name, gold, said, 3)
    by_sums = metric.of_sums(np.bincount(drawn, minlength=50) @ metric.sums(np.arange(50)))
    assert by_sums == pytest.approx(class_score(name, gold[drawn], said[drawn], 3)(np.ones(50)))


@pytest.fixture(scope="module")
def runs(corpus, suite, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, steps in (("a", 30), ("b", 0)):
        for seed in range(3):
            done = train_tiny(corpus, folder / f"{name}{seed}", steps=steps, seed=seed, eval=suite)
    assert_resamplable(done.results[0])
    return folder


def score_of(run):
    return json.loads(next(run.glob("results/*.json")).read_text())["score"]


def test_two_runs_are_compared_with_a_warning_about_seeds(runs, cli):
    outcome = cli("compare", runs / "a0", runs / "b0", "--json")
    (row,) = json.loads(outcome.out)["comparisons"]
    assert row["difference"] == pytest.approx(score_of(runs / "a0") - score_of(runs / "b0"))
    assert (row["task"], row["unit"]) == ("synthetic-pairs", "paradigm")
    assert row["interval"][0] < row["difference"] < row["interval"][1]
    assert "too few seeds" in cli("compare", runs / "a0", runs / "b0").out
    assert firstwords.compare(runs / "a0", runs / "a0").comparisons[0].p == 1


def test_a_glob_gives_seeds(runs):
    result = firstwords.compare(runs / "a*", [runs / f"b{n}" for n in range(3)], by_item=True)
    (row,) = result.comparisons
    assert (row.unit, row.seeds, result.notes) == ("seed and item", (3, 3), [])
    assert row.score_a == pytest.approx(np.mean([score_of(runs / f"a{n}") for n in range(3)]))


def test_other_items_are_refused(runs, suite, tmp_path):
    firstwords.evaluate(runs / "a0", suite, limit=2, out=tmp_path)
    with pytest.raises(InputError, match="not tested on the same items"):
        firstwords.compare(tmp_path, runs / "b0")
    with pytest.raises(InputError, match="has no results"):
        firstwords.compare(runs / "a0" / "tokenizer", runs / "b0")


def test_fine_tuning_seeds_are_resampled(runs, tmp_path):
    files = {"train": write_task(tmp_path, "tag", 30), "test": write_task(tmp_path, "tag", 20, 1)}
    a, b = (
        firstwords.finetune(runs / f"{name}0", "tag", tmp_path / name, epochs=1, seeds=2, **files)
        for name in "ab"
    )
    (row,) = firstwords.compare(a.run, b.run).comparisons
    assert row.difference == pytest.approx(a.results[0].score - b.results[0].score)
    assert (row.seeds, row.unit) == ((2, 2), "seed and item")
