"""Rewriting a corpus, and the texts that a model is tested on."""

import sys

import pytest
from experiments import write_csv
from hypothesis import given
from hypothesis import strategies as st
from tiny import assert_same_weights, read_corpus, train_tiny

import firstwords
from firstwords import InputError
from firstwords.text.rewriting import Rewriter

TEXT = "The dog sleeps here. A cat runs.\nThe bird sings today.\n\nMy cat sleeps.\n"


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(body):
        (tmp_path / "rules.py").write_text(f"def change(sentence):\n    return {body}\n")
        monkeypatch.delitem(sys.modules, "rules", raising=False)
        return "rules:change"

    yield write
    sys.modules.pop("rules", None)


@given(
    st.lists(st.text("abc,", min_size=1, max_size=3), min_size=1, max_size=12), st.integers(0, 9)
)
def test_the_built_in_rules_keep_the_words(words, seed):
    sentence, shuffle = " ".join(words), Rewriter("shuffle", seed)
    assert Rewriter("Reverse")(sentence).split() == words[::-1]
    assert sorted(shuffle(sentence).split()) == sorted(words)
    assert shuffle(sentence) == Rewriter("shuffle", seed)(sentence)


def test_a_shuffle_depends_on_the_seed_and_on_the_sentence():
    orders = {
        Rewriter("shuffle", seed)(f"a b c d e f g {end}").replace(end, "h")
        for seed in (0, 1)
        for end in "xy"
    }
    assert len(orders) == 4


def test_each_sentence_is_rewritten_and_stays_one_sentence(cli, text, tmp_path):
    outcome = cli("prepare", text, "--rewrite", "reverse", "--out", tmp_path / "out")
    written = "here. sleeps dog The\nruns. cat A\ntoday. sings bird The\n\nsleeps. cat My\n"
    assert (tmp_path / "out/1-text.txt").read_text() == written
    assert "before: The dog sleeps here.\n  after:  here. sleeps dog The" in outcome.out
    marked = firstwords.prepare(text, tmp_path / "marked", rewrite=lambda s: f"Yes. {s}")
    assert firstwords.prepare(marked.folder, tmp_path / "again").sentences == marked.sentences == 4


def test_conditions_share_the_word_counts_of_the_rewritten_whole(text, write_module):
    how = {"rewrite": write_module("sentence.replace('cat', 'lion')"), "held_out": 0}
    whole, reared = read_corpus(text, **how), read_corpus(text, remove="cat runs", **how)
    assert list(reared.sentences())[-1] == "My lion sleeps."
    assert reared.word_counts() == whole.word_counts()
    assert whole.word_counts()["lion"] == 2


def test_training_on_a_rule_equals_training_on_its_text_and_notices_an_edit(
    corpus, tmp_path, write_module
):
    rule = write_module("sentence.replace('dog', 'wolf')")
    firstwords.prepare(corpus, tmp_path / "text", rewrite=rule)
    train_tiny(tmp_path / "text", tmp_path / "a", steps=3)
    train_tiny(corpus, tmp_path / "b", steps=3, rewrite=rule)
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match=r"holds another run: its corpus.rewrite"):
        train_tiny(corpus, tmp_path / "b", steps=3, rewrite=write_module("sentence + ' !'"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "1 / ('bird' not in sentence) and sentence",
            "failed on 'The bird sings today.': ZeroDivisionError",
        ),
        ("None", "gave None for 'The dog sleeps here.', which is no text"),
        ("sentence.split()", r"gave \['The', "),
        ("' '", "which is no text"),
        ("sentence", "changes no sentence"),
    ],
)
def test_a_faulty_function_is_named_with_its_sentence(text, tmp_path, write_module, body, message):
    with pytest.raises(InputError, match=message):
        train_tiny(text, tmp_path / "run", steps=1, rewrite=write_module(body))
    assert not (tmp_path / "run").exists()


def test_score_and_eval_rewrite_their_texts(causal_run, tmp_path):
    model = firstwords.load(causal_run)
    (row,) = firstwords.score(model, "The dog sleeps. A cat runs.", rewrite="reverse")
    assert row.logprob == firstwords.score(model, "sleeps. dog The runs. cat A")[0].logprob
    assert row.to_dict()["original"] == "The dog sleeps. A cat runs."

    pair = ["the big dog near a tree sleeps", "the big dog near a tree sleep"]
    file = write_csv(tmp_path / "a.csv", [["good", "bad"], pair])
    (plain,), (shuffled,) = (
        firstwords.evaluate(model, file, rewrite=how).results for how in (None, "shuffle")
    )
    good, bad = (shuffled.rows[0][f"{side}_rewritten"] for side in ("good", "bad"))
    assert pair[1] != bad == good.replace("sleeps", "sleep")
    assert shuffled.rows[0]["bad_logprob"] == pytest.approx(
        firstwords.score(model, bad)[0].logprob, abs=1e-4
    )
    assert (shuffled.variant, shuffled.items_fingerprint) == (
        "rewrite-shuffle",
        plain.items_fingerprint,
    )
    (tmp_path / "b.txt").write_text("\n".join([*pair, "a cat runs"]))
    for how in (None, "reverse"):
        firstwords.evaluate(
            model, perplexity=tmp_path / "b.txt", rewrite=how, out=tmp_path / str(how)
        )
    assert firstwords.compare(tmp_path / "reverse", tmp_path / "None").comparisons[0].difference > 0
    with pytest.raises(InputError, match=r"a.csv, line 2: --rewrite gave None"):
        firstwords.evaluate(model, file, rewrite=lambda sentence: None)
    with pytest.raises(InputError, match="continues a prefix"):
        firstwords.score(model, "sleeps", prefix="the dog", rewrite="reverse")
    with pytest.raises(InputError, match="Give reverse, shuffle, or a function"):
        firstwords.score(model, "the dog", rewrite="revers")
