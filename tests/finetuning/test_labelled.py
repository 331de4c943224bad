"""The readers of labelled files, and the metrics."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import write_jsonl

from firstwords import InputError
from firstwords.finetuning.data import hold_out
from firstwords.finetuning.readers.items import Classed, Frame, Span
from firstwords.finetuning.readers.tag_schemes import tag_spans
from firstwords.finetuning.tasks.classify import Classify
from firstwords.finetuning.tasks.metrics import (
    answer_scores,
    class_score,
    percent,
)
from firstwords.finetuning.tasks.qa import Qa
from firstwords.finetuning.tasks.srl import Srl, _expressible, arguments
from firstwords.finetuning.tasks.tag import Tag
from firstwords.results.stats.bootstrap import score_interval
from firstwords.results.stats.item_statistics import ItemStatistics
from firstwords.text.conllu import split_words


@pytest.fixture
def read(tmp_path):
    def read(task, name, content, for_training=True):
        (tmp_path / name).write_text(content, "utf-8", newline="")
        return task.read(tmp_path / name, "utf-8", for_training).items

    return read


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


MULTIRC = {"text": "P", "questions": [{"question": "Q", "answers": [{"text": "A", "label": 1}]}]}
WSC = {"span1_text": "Al", "span2_text": "he"}


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "My data\r\n\r\nLabel;Text\r\n1.0; a, b \r\n;\r\n", ("a, b",)),
        ("a.tsv", 'gj04\t1\t\t"A b.\n', ('"A b.',)),
        ("a.tsv", '\ufeffQuality\t#1 ID\t#1 String\t#2 String\n1\t7\t"a\tb\n', ('"a', "b")),
        ("a.jsonl", lines({"passage": "P", "question": "Q", "label": 1}), ("Q", "P")),
        ("a.jsonl", lines({"passage": MULTIRC}), ("Question: Q Answer: A", "P")),
        (
            "a.jsonl",
            lines({"text": "T", "target": WSC, "label": 1}),
            ('Does "he" refer to "Al" in this passage?', "T"),
        ),
    ],
)
def test_each_layout_of_classes(read, name, content, texts):
    (item,) = read(Classify(), name, content)
    assert (item.texts, item.label) == (texts, "1")


def test_labels_may_be_names_numbers_or_truth_values(tmp_path):
    task, labels = Classify(labels=("no", "Yes")), ["YES", 0, True]
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "label": label} for label in labels])
    items = task.check_labels(task.read(file, "utf-8", False)).items
    assert [item.label for item in items] == ["Yes", "no", "Yes"]


def test_the_bias_score_counts_only_where_the_features_disagree(read):
    features = [("test", 1, 0), ("test", 0, 1), ("control", 1, 1), ("training", 0, 0)]
    names = ("condition", "linguistic_feature_label", "surface_feature_label")
    content = lines(*({"sentence": "a", **dict(zip(names, row, strict=True))} for row in features))
    items = read(Classify(), "a.jsonl", content, for_training=False)
    task = Classify().with_labels_from(items)
    scores = [
        task.score_predictions(items, [(n, 1) for n in predicted]).score(np.ones(3))
        for predicted in ([1, 0, 0], [0, 1, 1])
    ]
    assert scores == [1, -1]
    assert len(read(Classify(), "a.jsonl", content)) == 1


def test_each_layout_of_questions(read, tmp_path):
    words = ["Al", "saw", "the", "dog", "."]
    context = " ".join(words)
    (tmp_path / "wiki-sentences.tsv").write_text(f"s:1\t{context}\n")
    answers = [{"text": "the dog", "answer_start": 7}, {"text": "dog"}]
    asked = [{"question": "who was seen?", "answers": answers}, {"question": "?", "answers": []}]
    judged = [{"isValid": False}, {"isValid": True, "spans": [[2, 4], [3, 4]]}]
    verbs = {"1": {"questionLabels": {"who was seen?": {"answerJudgments": judged}}}}
    bank = lines({"sentenceTokens": words, "verbEntries": verbs})
    files = {
        "qamr.tsv": "s:1\t1 2\t7\t0\t1\twho was seen?\t2 3\t8:3\t9:Invalid\n",
        "squad.json": json.dumps({"data": [{"paragraphs": [{"context": context, "qas": asked}]}]}),
        "bank.jsonl": bank,
        "old.qa": f"S1\t1\n{context}\n1\tsaw\t1\nwho\twas\t_\tseen\t_\t_\t_\t?\tthe dog ### dog\n",
        "own.csv": f"Question,Context,Answer,Answer 2\nwho was seen?,{context},the dog,dog\n",
    }
    (tmp_path / "bank.jsonl.gz").write_bytes(gzip.compress(bank.encode()))
    found = [read(Qa(), *file) for file in files.items()]
    for (item,) in [*found, Qa().read(tmp_path / "bank.jsonl.gz", "utf-8", True).items]:
        assert item.texts == ("who was seen?", context)
        assert (item.answers, item.span) == (("the dog", "dog"), (7, 14))
    assert (
        Qa().read(tmp_path / "squad.json", "utf-8", True).counts["left_out_without_an_answer"] == 1
    )


@pytest.mark.parametrize(
    "content",
    [
        "Al\tB-PER\n,\tO\n\n\n",
        "\ufeff-DOCSTART- -X- -X- O\r\n\r\nAl NNP B-PER\r\n, , O",
        '# Made today\nTag\tWord\tNote\n"B-PER"\t"Al"\t"x"\nO\t,\tx\n',
        'word,tag\nAl,B-PER\n",",O\n,\n',
        'word, pos\nAl, B-PER\n",", O\n"",""\n',
        "# sent_id=1\nAl B-PER\n, O\n",
        "# text = Al,\n1-2\tAl,{0}\t_\t_\n1\tAl\t_\tB-PER{0}\n2\t,\t_\tO{0}\n".format("\t_" * 6),
    ],
)
def test_each_layout_of_tags(read, content):
    (item,) = read(Tag(), "a.txt", content)
    assert (item.words, item.tags) == (("Al", ","), ("B-PER", "O"))


def columns(*cells, release=False):
    middle, end = ("X * - -", "") if release else ("X * - - - - *", " -")
    rows = (f"doc 0 {n} w{n} {middle} {cell}{end}\n" for n, cell in enumerate(cells))
    return "#begin document (doc); part 000\n" + "".join(rows) + "\n#end document\n"


def test_each_layout_of_roles(read, tmp_path):
    cells = ("(ARG0* *", "*) (V*)", "(V*) (ARG1*", "(C-V*) *)")
    baby = "2 w0 w1 w2 w3 ||| B-ARG0 I-ARG0 B-V O\n1 w0 w1 w2 w3 ||| O B-V B-ARG1 I-ARG1\n"
    (tmp_path / "bc" / "cnn").mkdir(parents=True)
    found = [
        read(Srl(), "bc/cnn/a.v4_gold_conll", columns(*cells)),
        read(Srl(), "release.txt", columns(*cells, release=True)),
        read(Srl(), "baby.txt", baby),
        Srl().read(tmp_path, "utf-8", True).items,
    ]
    for (item,) in found:
        assert item.frames == (Frame(1, (Span(2, 4, "ARG1"),)), Frame(2, (Span(0, 2, "ARG0"),)))


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        (
            Qa(),
            "a.csv",
            "question,context,answer\nq,a b,a\nq,a b,c",
            "line 3: the answer 'c' is not",
        ),
        (Qa(), "a.csv", "question,context,answer,answer_start\nq,a b,b,0", "line 2.*character 0"),
        (Qa(), "a.csv", "question,answer\nq,a", "a.csv has no column context"),
        (Qa(), "a.json", "[]", "not in SQuAD's layout"),
        (Classify(), "a.csv", "text,mood\na,b", "a.csv has no column label"),
        (Classify(), "a.csv", "text,label\na,b\nc,", "line 3: label is missing"),
        (Tag(), "a.txt", "My data\n\na\tO\nb\tO\n", "line 1: the tag is missing"),
        (Tag(), "a.txt", "O\ta\nB-X\tb\n", "tags in the first column"),
        (Srl(), "a.txt", columns("(V*)", "(ARG0*", "*"), "line 3: unbalanced brackets"),
        (Srl(), "a.txt", columns("(V*)", "*", "*)"), "line 4: unbalanced brackets"),
        (Srl(), "a.txt", columns("(V*)", "* *"), "line 3 has 14 columns"),
        (Srl(), "a.txt", "0 a b ||| B-V", "line 1: give the predicate's number"),
        (Srl(), "a.txt", columns("(V*)", *["*"] * 300), "301 words"),
    ],
)
def test_bad_input_is_named_with_its_line(read, task, name, content, message):
    with pytest.raises(InputError, match=message):
        read(task, name, content)


def test_raw_text_is_split_as_in_a_treebank():
    expected = "She did n't pay Al 's 3.50 , बच्चे ..."
    assert split_words("She didn't pay Al's 3.50, बच्चे...") == expected.split()


@given(st.lists(st.integers(0, 30), min_size=2, max_size=200).filter(lambda g: len(set(g)) > 1))
def test_a_held_out_part_shares_no_group_with_training(groups):
    items = [Classed(texts=(str(g), str(n)), group=str(g)) for n, g in enumerate(groups)]
    kept, held = hold_out(items, 0.1)
    assert kept and held and len(kept) + len(held) == len(items)
    assert not {item.group for item in kept} & {item.group for item in held}


def test_spans_are_read_and_merged_as_by_conll():
    assert tag_spans(["I-A", "I-A", "B-A", "I-B", "O", "S-A", "E-A"]) == [
        (0, 2, "A"), (2, 3, "A"), (3, 4, "B"), (5, 6, "A"), (6, 7, "A"),
    ]  # fmt: skip
    frame = Frame(2, (Span(0, 1, "A"), Span(1, 2, "R-A"), Span(3, 5, "C-A")))
    assert arguments([frame]) == {(2, ((0, 1), (3, 5)), "A"), (2, ((1, 2),), "R-A")}


def test_arguments_that_no_structure_holds_are_counted():
    counts, spans = Counter(), (Span(0, 2, "A"), Span(1, 2, "A"), Span(2, 4, "A"))
    assert _expressible([Frame(2, spans)], {"A": 1}, counts) == {2: [(0, 2, 1)]}
    assert counts["inexpressible_arguments"] == 2


def test_answers_are_scored_as_in_squad():
    assert answer_scores("The Dog!", ["cat", "dog"]) == (1, True)
    assert answer_scores("big big dog", ["a big cat", "bird"]) == (0.4, False)


def test_class_metrics_equal_their_definitions():
    gold, predicted = [1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 1, 1, 0, 0]
    scores = [
        class_score(name, gold, predicted, 2)(np.ones(7)) for name in ("accuracy", "f1", "mcc")
    ]
    assert scores == pytest.approx([400 / 7, 400 / 7, stats.pearsonr(gold, predicted)[0]])
    assert class_score("mcc", gold, [1] * 7, 2)(np.ones(7)) == 0


def resampled_interval(metric, groups):
    statistics = ItemStatistics.of(metric, groups, "text", groups)
    return score_interval(metric(np.ones(len(groups))), statistics)


def test_an_interval_resamples_groups_and_not_their_copies():
    hits = [1] * 150 + [0] * 50
    exact = 100 * np.array(stats.binom.interval(0.95, 200, 0.75)) / 200
    assert resampled_interval(percent(hits * 5), [*range(200)] * 5) == pytest.approx(exact, abs=1)


def test_a_perfect_score_claims_no_certainty():
    assert resampled_interval(percent([1] * 40), range(40)) is None
