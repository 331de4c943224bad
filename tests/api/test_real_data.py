"""Checks on the real sets, and on models from the Hub."""

import csv
import json
import re
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from tiny import read_corpus, tiny_tokenizer, train_tiny

import firstwords
from firstwords.evaluation.suites.suite import SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite
from firstwords.finetuning.crf.bio_crf import BioCrf
from firstwords.finetuning.crf.tree_crf import TreeScores
from firstwords.finetuning.features import FeatureEncoder
from firstwords.finetuning.readers.items import Frame
from firstwords.finetuning.tasks.registry import TASKS
from firstwords.finetuning.tasks.srl import Srl
from firstwords.text.corpus.lines import normalize

ROBERTA = "FacebookAI/roberta-base"


@pytest.mark.parametrize(
    ("name", "paradigms"),
    [("blimp", 67), ("zorro", 23), ("zhoblimp", 5), ("supplement_filtered", 5)],
)
def test_the_suites_are_found_by_name(real_data, name, paradigms):
    pairs = read_suite(name, SuiteOptions(limit=5)).choices
    assert (len({pair.subset for pair in pairs}), len(pairs)) == (paradigms, 5 * paradigms)


@pytest.mark.parametrize("count", [2, 10, 200, 1000])
def test_any_beginning_of_a_zorro_file_is_taken_for_minimal_pairs(real_data, tmp_path, count):
    for file in (real_data / "eval/zorro").glob("*.txt"):
        lines = file.read_text("utf-8").splitlines()[: 2 * count]
        (tmp_path / file.name).write_text("\n".join(lines), "utf-8")
    assert len(read_suite(tmp_path, SuiteOptions()).choices) == 23 * count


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


@pytest.mark.parametrize(
    ("kind", "file", "count"),
    [
        ("qa", "qamr/filtered/test.tsv", 18_770),
        ("qa", "qasrl_bank/qasrl-v2_1/orig/dev.jsonl.gz", 38_487),
        ("qa", "qasrl_2015/wiki1.train.qa", 6_414),
        ("qa", "qasrl_2015/wiki1.dev.qa", 2_183),
        ("qa", "qasrl_2015/wiki1.test.qa", 2_201),
        ("srl", "propbank_ewt/test.gold_conll", 2_058),
        ("tag", "ud_english_ewt/en_ewt-ud-test.conllu", 2_077),
        ("classify", "glue_original/CoLA/dev.tsv", 1_043),
        ("classify", "glue_original/MRPC/train.tsv", 3_668),
        ("classify", "glue_original/RTE/train.tsv", 2_490),
        ("classify", "glue_original/MultiRC/val.jsonl", 4_848),
    ],
)
def test_labelled_files_have_their_published_sizes(real_data, kind, file, count):
    assert len(TASKS.built_in[kind]().read(real_data / "eval" / file, "utf-8", True).items) == count


def test_distilberts_f1_on_qamr(real_data, tmp_path):
    folder = real_data / "eval/qamr"
    rows = (folder / "filtered/test.tsv").read_text("utf-8").splitlines()[::40]
    (tmp_path / "sample.tsv").write_text("\n".join(rows), "utf-8")
    (tmp_path / "wiki-sentences.tsv").symlink_to(folder / "wiki-sentences.tsv")
    model = "distilbert/distilbert-base-cased-distilled-squad"
    (result,) = firstwords.evaluate(model, tmp_path / "sample.tsv").results
    assert (result.items, result.score) == (470, pytest.approx(77.9, abs=1))


@pytest.mark.parametrize("crf", ["tree", "bio"])
def test_gold_roles_survive_encoding_and_decoding(real_data, crf):
    items = Srl().read(real_data / "eval/propbank_ewt/test.gold_conll", "utf-8", True).items
    task, counts, decoded = Srl().with_labels_from(items), Counter(), []
    chain = BioCrf(len(task.labels))
    for feature in task.features(items, FeatureEncoder(tiny_tokenizer(), 512, False), counts):
        n, frames = len(feature.item.words), []
        for predicate, arguments in feature.gold.items():
            # Scores under which the best structure is the gold one.
            arcs, roles = torch.zeros(1, n, n), torch.zeros(1, n, dtype=torch.long)
            tags = roles.clone()
            arcs[0, predicate] = 1
            for start, end, role in arguments:
                arcs[0, start, start + 1 : end], roles[0, start] = 2, role
                tags[0, start:end], tags[0, start] = 2 * role, 2 * role - 1
            if crf == "tree":
                logprobs = torch.eye(len(task.labels) + 1)[roles] - 1
                where = torch.tensor([[0], [predicate], [n]])
                (spans,) = TreeScores(arcs, None, logprobs, *where).best(task.labels)
            else:
                emissions = torch.eye(len(chain.transitions))[tags]
                (spans,) = chain.best(emissions, torch.tensor([n]), task.labels)
            frames.append(Frame(predicate, tuple(spans)))
        decoded.append(frames)
    assert task.score_predictions(items, decoded).score(np.ones(len(items))) == 100
    assert not counts["inexpressible_arguments"]


def test_a_treebanks_words_spell_its_own_text_comments(real_data):
    path = real_data / "eval/ud_english_ewt/en_ewt-ud-test.conllu"
    written = re.findall(r"^# text = (.*)", path.read_text("utf-8"), re.MULTILINE)
    assert [line for _, line in read_corpus(path).lines() if line] == list(map(normalize, written))


def test_gpt2_gets_syntaxgyms_published_results(real_data):
    folder = real_data / "eval/syntaxgym"
    with (folder / "gpt2_published.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["suite"] == "subordination"]
    suite = folder / "json/subordination.json"
    (result,) = firstwords.evaluate("openai-community/gpt2", suite).results
    assert [row["correct"] for row in result.rows] == [row["correct"] == "True" for row in rows]


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("syntaxgym", {}, "545 items in 21 subsets"),
        ("syntaxgym/csv", {}, "48 items in 2 subsets"),
        ("wilcox", {"contrast": (("x", "(np2;%what_gap%)"),)}, "50 items in 4 conditions"),
        (
            "sap/items_ClassicGP.pivot.csv",
            {"contrast": (("x", "(2;%NPS_AMB%)"),)},
            "24 items in 6 conditions",
        ),
        ("aann", {"good": "construction", "bad": ("order_swap", "no_article")}, "1,000 items"),
        ("clams", {}, "1,260 items in 2 subsets"),
        ("turblimp", {}, "2,000 items in 2 subsets"),
    ],
)
def test_published_stimuli_are_read_unedited(real_data, name, options, size):
    assert read_suite(name, SuiteOptions(**options)).size() == size
