"""Suites of candidates: their formats, their arithmetic and their files."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from tiny import assert_resamplable, sentences, tiny_learner, write_jsonl

import firstwords
from firstwords import FirstwordsError, InputError
from firstwords.evaluation.suites.suite import SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite
from firstwords.results.stats.estimators import accuracy_interval, correlation

PAIRS = [("the dog runs .", "the dog run ."), ("the dogs run .", "the dogs runs .")]


def write_pairs(path, pairs=PAIRS, start="", end="\n"):
    rows = (json.dumps({"sentence_good": good, "sentence_bad": bad}) for good, bad in pairs)
    path.write_text(start + end.join(rows) + end, "utf-8", newline="")
    return path


def texts_of(path):
    choices = read_suite(path, SuiteOptions()).choices
    return [tuple(candidate.text for candidate in choice.candidates) for choice in choices]


def ranked(model, texts, **options):
    scores = firstwords.score(model, texts, **options)
    return [row.text for row in sorted(scores, key=lambda row: -row.logprob)]


@pytest.fixture(scope="module")
def model():
    return tiny_learner("gpt2").model


def test_constant_logits_score_half_with_the_ties_counted(tmp_path):
    model = tiny_learner().model
    torch.nn.init.zeros_(model.backbone.embedding.weight)
    torch.nn.init.zeros_(model.backbone.output_bias)
    (result,) = firstwords.evaluate(model, write_pairs(tmp_path / "a.jsonl")).results
    assert (result.score, result.ties) == (50, 2)


def test_nan_weights_are_an_error(tmp_path):
    model = tiny_learner().model
    torch.nn.init.constant_(model.backbone.head_dense.weight, torch.nan)
    with pytest.raises(FirstwordsError, match="NaN"):
        firstwords.evaluate(model, write_pairs(tmp_path / "a.jsonl"))


def test_subsets_count_equally_and_the_limit_applies_to_each(run, tmp_path):
    scores = {row.text: row.logprob for row in firstwords.score(run, PAIRS[0])}
    worse, better = sorted(scores, key=scores.get)
    write_pairs(tmp_path / "right.jsonl", [(better, worse)] * 5)
    (tmp_path / "wrong.txt").write_text(f"{better}\n{worse}\n")
    (result,) = firstwords.evaluate(firstwords.load(run), tmp_path, limit=3).results
    assert (result.subsets, result.score, result.items) == ({"right": 100, "wrong": 0}, 50, 4)


def test_result_files_have_a_row_per_item_and_no_formula(run, tmp_path):
    suite = write_pairs(tmp_path / "own.jsonl", [*PAIRS, ("=1+1", "@dog")])
    (result,) = firstwords.evaluate(run, suite, out=tmp_path / "out").results
    rows = list(csv.DictReader((tmp_path / "out" / "own-pll.csv").read_text().splitlines()))
    assert [row["good"] for row in rows] == [PAIRS[0][0], PAIRS[1][0], "'=1+1"]
    assert float(rows[0]["good_logprob"]) == result.rows[0]["good_logprob"]
    assert json.loads((tmp_path / "out" / "own-pll.json").read_text())["score"] == result.score


def test_a_byte_order_mark_and_blank_lines_change_no_pair(tmp_path):
    suite = write_pairs(tmp_path / "a.jsonl", start="\ufeff", end="\r\n\r\n")
    assert texts_of(suite) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "bad\ngood\nbad\n", "line 3: the number of sentences is odd"),
        ("a.jsonl", '{"sentence_good": "a"}', "has no column sentence_bad"),
        ("a.csv", "good,bad\na,b\nc,", "line 3: bad is missing"),
        ("a.csv", "left,right\na,b", "its columns are left, right"),
        ("a.jsonl", "\ngood,bad", "line 2: this is not a JSON object"),
    ],
)
def test_a_bad_suite_is_named_with_its_line(run, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        firstwords.evaluate(run, tmp_path / name)


def test_sum_and_mean_can_disagree_and_the_result_names_which(run, tmp_path):
    model = tiny_learner().model
    the, dog = model.tokenizer.encode(["the dog"])[0].ids
    rest = math.log((1 - math.exp(-2) - math.exp(-2.5)) / (model.vocabulary.size - 2))
    with torch.no_grad():
        model.backbone.embedding.weight.zero_()
        model.backbone.output_bias.fill_(rest)[[the, dog]] = torch.tensor([-2, -2.5])
    suite = write_pairs(tmp_path / "a.jsonl", [("the the the the", "dog dog dog")])
    for reduction, score, logprob in [("sum", 0, -8), ("mean", 100, -2)]:
        done = firstwords.evaluate(model, suite, reduction=reduction, out=tmp_path)
        (result,) = done.results
        assert (result.score, result.reduction) == (score, reduction)
        assert result.rows[0]["good_logprob"] == pytest.approx(logprob, abs=1e-4)
        assert f"pll, {reduction}" in str(done)
    assert {file.name for file in tmp_path.glob("*.csv")} == {"a-pll.csv", "a-pll-mean.csv"}


def test_a_missing_suite_is_named_before_the_model_is_opened(suite, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "roberta"}')
    with pytest.raises(InputError, match="The suite fifth was not found"):
        firstwords.evaluate(tmp_path, [suite, "fifth"])


def test_a_sweep_is_one_pass_and_says_that_it_is_tuned(suite, tmp_path):
    model, passes = tiny_learner("gpt2").model, []
    model.backbone.register_forward_hook(lambda *_: passes.append(1))
    (plain,) = firstwords.evaluate(model, suite).results
    once = len(passes)
    done = firstwords.evaluate(model, suite, sweep=True, out=tmp_path)
    first, tuned = done.results
    assert (first, len(passes)) == (plain, 2 * once)
    assert tuned.tuned_on_test and "tuned on the test items" in str(done)
    assert tuned.score == pytest.approx(max(tuned.sweep.values()))
    assert len(set(tuned.sweep.values())) > 1
    for temperature in (0.05, tuned.temperature, 3):
        (alone,) = firstwords.evaluate(model, suite, temperature=temperature).results
        assert alone.score == pytest.approx(tuned.sweep[f"{temperature:g}"])
    assert len(list(tmp_path.glob("*.json"))) == 2


def test_phenomena_average_their_paradigms(model, tmp_path):
    better, worse = ranked(model, PAIRS[0])
    rows = [
        {"sentence_good": good, "sentence_bad": bad, "UID": uid, "linguistics_term": term}
        for uid, term, good, bad in [
            *[("a", "argument_structure", better, worse)] * 3,
            ("b", "s-selection", worse, better),
            ("c", "binding", better, better),
        ]
    ]
    (result,) = firstwords.evaluate(model, write_jsonl(tmp_path / "a.jsonl", rows)).results
    assert result.phenomena == {"argument_structure": 50, "binding": 50}
    assert [(line["items"], line["ties"]) for line in result.breakdown[:2]] == [(4, 0), (1, 1)]


def test_own_pairs_keep_their_columns_and_take_a_prefix(model, tmp_path):
    file = tmp_path / "own.csv"
    file.write_text("Item;Condition;Prefix;Good;Bad;list\n7;near;the dog;runs;run;B\n")
    (row,) = firstwords.evaluate(model, file).results[0].rows
    assert (row["subset"], row["good"], row["list"]) == ("near", "the dog runs", "B")
    (expected,) = firstwords.score(model, "runs", prefix="the dog")
    assert row["good_logprob"] == pytest.approx(expected.logprob, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "keys", "subset"),
    [
        (
            "comps_wugs_dist-before",
            ("prefix_acceptable", "prefix_unacceptable", "property_phrase"),
            "wugs_dist_before",
        ),
        ("ewok", ("Context1", "Context2", "Target1"), "social"),
    ],
)
def test_one_phrase_is_scored_in_two_contexts(model, tmp_path, name, keys, subset):
    item = dict(zip(keys, ("the dog", "the big cats", "runs today ."), strict=True))
    file = write_jsonl(tmp_path / f"{name}.jsonl", [{**item, "Domain": "social", "Target2": "x"}])
    (row,) = firstwords.evaluate(model, file).results[0].rows
    expected = [firstwords.score(model, item[keys[2]], prefix=item[k])[0].logprob for k in keys[:2]]
    assert row["subset"] == subset
    assert [row["good_logprob"], row["bad_logprob"]] == pytest.approx(expected, abs=1e-4)


def test_entity_tracking_averages_within_files_and_drops_nothing(model, tmp_path):
    order = ranked(model, ["dog .", "cat .", "tree .", "dogs .", "cats ."], prefix="near the")

    def item(operations, options):
        return {"input_prefix": "near the ", "numops": operations, "options": options}

    right, wrong = order, order[::-1]
    write_jsonl(tmp_path / "regular.jsonl", [item(0, right), item(0, right), item(1, wrong)])
    write_jsonl(tmp_path / "ambiref.jsonl", [item(0, right), item(0, ["nothing .", *order[1:]])])
    (result,) = firstwords.evaluate(model, tmp_path).results
    assert result.subsets == {"ambiref_0_ops": 100, "regular_0_ops": 100, "regular_1_ops": 0}
    assert (result.score, result.items, result.left_out) == (75, 4, 1)


def test_global_piqa_takes_the_mean_and_the_label(model, tmp_path):
    unlikely = ranked(model, ["does", "runs", "we", "big", "near", "them"], prefix="the dog")[-1]
    options = [unlikely, "sleeps near the tree", "finds the big cats today .", "we run ."]
    best = ranked(model, options, prefix="the dog", reduction="mean")[0]
    assert best != ranked(model, options, prefix="the dog")[0]
    four = {f"solution{k}": option for k, option in enumerate(options)}
    two = {"solution0": "runs", "solution1": "runs", "label": 1}
    rows = [{"prompt": "the dog", **row} for row in ({**four, "label": options.index(best)}, two)]
    (result,) = firstwords.evaluate(model, write_jsonl(tmp_path / "piqa.jsonl", rows)).results
    assert result.subsets == {"parallel": 100, "nonparallel": 50}
    assert (result.reduction, result.ties) == ("mean", 1)


def test_the_wug_test_is_spearmans_correlation(model, tmp_path):
    forms, ratios = np.reshape(sentences()[:24], (12, 2)).tolist(), np.arange(12) // 2 / 6
    rows = [{"sentences": "\t".join(f), "ratio": r} for f, r in zip(forms, ratios, strict=True)]
    (result,) = firstwords.evaluate(model, write_jsonl(tmp_path / "wug.jsonl", rows)).results
    scores = [[row.logprob for row in firstwords.score(model, pair)] for pair in forms]
    shares = torch.tensor(scores, dtype=torch.float64).log_softmax(1)[:, 0]
    assert result.score == pytest.approx(stats.spearmanr(shares, ratios).statistic)
    assert_resamplable(result)


def test_intervals_equal_the_textbook_ones():
    expected = np.multiply(proportion_confint(81, 100, method="agresti_coull"), 100)
    assert accuracy_interval([81], [100], [1]) == pytest.approx(expected, abs=0.05)
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    assert correlation(a, a + b).interval == pytest.approx(
        stats.pearsonr(a, a + b).confidence_interval()
    )


def test_the_interval_of_a_mean_of_subsets_covers_95_in_100():
    rng, shares, counts = np.random.default_rng(0), [0.5, 0.7, 0.98, 0.9], [20, 200, 50, 10]
    found = [
        accuracy_interval(rng.binomial(counts, shares), counts, [0.25] * 4) for _ in range(3000)
    ]
    assert 0.935 < np.mean([low <= 77 <= high for low, high in found]) < 0.97
