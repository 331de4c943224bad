"""Reading times, against statsmodels, and the ages at which words are learned."""

import json
import math
from itertools import combinations

import numpy as np
import pandas
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from tiny import assert_resamplable, sentences, tiny_learner, train_tiny

import firstwords
from firstwords import InputError
from firstwords.evaluation.suites.acquisition import crossing
from firstwords.evaluation.suites.reading import EYE_TRACKING, SELF_PACED


@pytest.fixture(scope="module")
def model():
    return tiny_learner("gpt2").model


@pytest.fixture
def words(model):
    """A row for each word, with a time that depends on its surprisal."""
    frame = pandas.DataFrame(
        r.to_dict() for r in firstwords.score(model, sentences()[:40], by="word")
    )
    rng = np.random.default_rng(0)
    frame["length"], frame["log_frequency"] = frame.word.str.len(), rng.normal(size=len(frame))
    frame["rt"] = np.exp(5 + 0.1 * frame.surprisal + rng.normal(0, 0.1, len(frame)))
    return frame


def test_babylms_measure_equals_statsmodels(model, words, tmp_path):
    by_item, rng = words.groupby("item"), np.random.default_rng(1)
    frame = words.assign(
        item=[
            " ".join(sentences()[r.item - 1].split()[: r.position - 1]) for r in words.itertuples()
        ],
        context_length=words.position - 1,
        Subtlex_log10=words.log_frequency.mask(words.index % 17 == 0),
        prev_length=by_item.length.shift(),
        prev=by_item.surprisal.shift().mask(words.position < 3),
        **{name: words.rt + rng.normal(0, 40, len(words)) for name in (*EYE_TRACKING, SELF_PACED)},
    )[words.position > 1]
    frame.drop(columns=["surprisal", "prev"]).to_csv(tmp_path / "reading.csv")

    def gain(measure, *more):
        terms = ["Subtlex_log10", "length", "context_length", *more]
        formula = f"{measure} ~ " + " + ".join([*terms, *map(":".join, combinations(terms, 2))])
        base, full = (smf.ols(f, frame).fit().rsquared for f in (formula, f"{formula} + surprisal"))
        return 100 * (full - base) / (1 - base)

    eyes, paced = np.mean(list(map(gain, EYE_TRACKING))), gain(SELF_PACED, "prev_length", "prev")
    (result,) = firstwords.evaluate(model, tmp_path / "reading.csv").results
    assert result.subsets == pytest.approx({"eye_tracking": eyes, "self_paced": paced}, rel=1e-4)
    assert result.score == pytest.approx((eyes + paced) / 2, rel=1e-4)
    assert_resamplable(result)
    assert result._item_statistics.groups.max() + 1 == 40


@pytest.mark.parametrize("spillover", [0, 2])
def test_the_gain_in_log_likelihood_equals_statsmodels(model, words, spillover, tmp_path):
    words.loc[::11, "rt"] = np.nan
    readers = pandas.concat([words.assign(gaze=words.rt * share) for share in (0.8, 1.2, 0)])
    shuffled = readers.drop(columns=["surprisal", "rt"]).sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "own.csv", sep=";", decimal=",", index=False)

    terms = {}
    for name in ("length", "log_frequency", "surprisal"):
        terms[name] = [f"{name}{lag}" for lag in range(spillover + 1)]
        for lag, term in enumerate(terms[name]):
            words[term] = words.groupby("item")[name].shift(lag)
    formula = "np.log(rt) ~ " + " + ".join(["position", *terms["length"], *terms["log_frequency"]])
    base = smf.ols(formula, words).fit()
    full = smf.ols(" + ".join([formula, *terms["surprisal"]]), words).fit()

    options = {"measure": "Gaze", "spillover": spillover}
    (result,) = firstwords.evaluate(model, tmp_path / "own.csv", **options).results
    assert result.score == pytest.approx(full.llf - base.llf, rel=1e-4)
    assert (result.items, result.left_out) == (full.nobs, len(words) - full.nobs)
    assert result.details["slope_0_back"] == pytest.approx(full.params["surprisal0"], rel=1e-4)
    assert_resamplable(result)


def test_english_frequencies_stand_in_for_a_missing_column(model, words, tmp_path):
    words.drop(columns="log_frequency").to_csv(tmp_path / "own.csv")
    rows = firstwords.evaluate(model, tmp_path / "own.csv").results[0].rows
    frequencies = {row["word"]: row["log_frequency"] for row in rows}
    assert frequencies["the"] == max(frequencies.values()) > 7


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: w.drop(index=2), "item 1 has no word at position 3"),
        (lambda w: w.assign(item=1), "Give each condition's text an item of its own"),
        (lambda w: w.drop(columns="rt"), "--measure"),
        (lambda w: w.assign(rt="slow"), "line 2: rt is 'slow'"),
        (lambda w: w[:9], "the regression needs 21 words"),
        (lambda w: w.drop(columns="log_frequency").assign(word="qzxq" + w.word), "not English"),
    ],
)
def test_a_bad_table_of_times_is_explained(model, words, spoil, message, tmp_path):
    spoil(words).to_csv(tmp_path / "own.csv")
    with pytest.raises(InputError, match=message):
        firstwords.evaluate(model, tmp_path / "own.csv")


def test_a_fitted_curve_crosses_where_the_true_one_does():
    x = np.arange(16.0, 31)
    y = 0.8 * expit(0.5 * (x - 22)) + 0.05
    assert crossing(x, y, 0.5) == pytest.approx(22 + 2 * math.log(0.45 / 0.35))
    assert crossing(x, y, 0.9) is None
    assert crossing(x, y, 0.06) is None


def test_age_of_acquisition_follows_a_runs_milestones(corpus, run, tmp_path):
    changes = {"corpus.held_out": 0.2, "train.lr": 3e-3}
    trained = train_tiny(
        corpus, tmp_path / "run", "gpt2", changes, words="21k", milestones="log"
    ).run
    vocabulary = sorted({word for text in sentences() for word in text.split() if word.isalpha()})
    ages = dict(zip(vocabulary, np.linspace(18, 28, len(vocabulary)), strict=True))
    norms = [
        {"definition": w, **{m: expit(m - age) for m in range(16, 31)}} for w, age in ages.items()
    ]
    pandas.DataFrame(norms).to_csv(tmp_path / "norms.csv")

    (result,) = firstwords.evaluate(trained, tmp_path / "norms.csv").results
    learned = [row for row in result.rows if row["model_log10_words"]]
    assert result.items == len(learned) > 10
    pairs = [(ages[row["word"]], row["model_log10_words"]) for row in learned]
    assert result.score == pytest.approx(stats.pearsonr(*np.transpose(pairs)).statistic, abs=1e-4)

    (tmp_path / "own.json").write_text(json.dumps({"dog": [{"context": "near the"}]}))
    (own,) = firstwords.evaluate(
        trained, tmp_path / "norms.csv", contexts=tmp_path / "own.json"
    ).results
    (expected,) = firstwords.score(trained / "milestones" / "chck_5K", "dog", prefix="near the")
    assert own.rows[0]["surprisal_5000"] == pytest.approx(-expected.logprob, abs=1e-5)
    with pytest.raises(InputError, match="--milestones log"):
        firstwords.evaluate(run, tmp_path / "norms.csv")
