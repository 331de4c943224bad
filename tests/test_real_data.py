"""Checks on the real sets, and on models from the Hub."""

import csv
import json

import pytest
import transformers
from tiny import train_tiny

import firstwords
from firstwords.tasks.suite import SuiteOptions
from firstwords.tasks.suite_files import read_suite

ROBERTA = "FacebookAI/roberta-base"


@pytest.mark.parametrize(
    ("name", "paradigms"),
    [("blimp", 67), ("zorro", 23), ("zhoblimp", 5), ("supplement_filtered", 5)],
)
def test_the_suites_are_found_by_name(real_data, name, paradigms):
    pairs = read_suite(name, SuiteOptions(limit=5)).choices
    assert (len({pair.subset for pair in pairs}), len(pairs)) == (paradigms, 5 * paradigms)


@pytest.mark.parametrize(
    ("model", "method"),
    [(ROBERTA, "pll"), (ROBERTA, "pll-word-l2r"), ("openai-community/gpt2", "causal")],
)
def test_scores_equal_those_of_an_independent_scorer(real_data, model, method):
    reference = json.loads((real_data / "reference-scores.json").read_text("utf-8"))["scores"]
    expected = {text: scores[method] for text, scores in reference.items() if method in scores}
    ours = {row.text: row.logprob for row in firstwords.score(model, expected, method=method)}
    assert ours == pytest.approx(expected, abs=1e-3)


def test_both_copies_of_the_reading_data_are_one_suite(real_data):
    files = ("reading_data.csv", "all_measures.csv")
    official, original = (read_suite(real_data / "eval/reading" / f, SuiteOptions()) for f in files)
    assert [word[:2] for word in official.words] == [word[:2] for word in original.words]
    with (real_data / "eval/reading" / files[0]).open(encoding="utf-8") as file:
        stated = [(row["prev_word"], row["prev_item"]) for row in csv.DictReader(file)]
    assert [word[:2] if word else ("", "") for word in official.previous] == stated


def test_robertas_tokenizer_is_the_large_vocabulary_condition(real_data, corpus, tmp_path):
    train_tiny(corpus, tmp_path, tokenizer=ROBERTA, steps=2)
    text = "The dogs <mask> today, café."
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (tmp_path / "model", ROBERTA))
    assert firstwords.load(tmp_path).vocabulary.size == 50_265
    assert ours(text).input_ids == theirs(text).input_ids
