"""Entropy, rank, offsets, SLOR, margins and perplexity, against transformers and by hand."""

import json
import math
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from experiments import write_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import assert_resamplable, read_corpus

import firstwords
from firstwords import InputError
from firstwords.text.corpus.lines import normalize

TEXTS = ["the dog sleeps here .", "the dog sleep here .", "the zebras near the tree sleep ."]
TRIPLES = [
    [f"the {noun} sleeps", f"the {noun} sleep", f"{noun} the sleeps"]
    for noun in ("dog", "cat", "bird", "girl", "tree")
]


@pytest.fixture(scope="module")
def model(causal_run):
    return firstwords.load(causal_run)


@pytest.mark.parametrize("options", [{}, {"word_boundary": True}, {"temperature": 2}])
def test_entropy_rank_and_top_tokens_are_those_of_transformers(causal_run, model, options):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(causal_run / "model")
    how = {"measures": "entropy,rank", "top": 3, "unit": "bits", **options}
    rows = iter(firstwords.score(model, TEXTS, by="token", **how))
    for text in TEXTS:
        ids = model.tokenizer.backend.encode(text).ids
        logits = theirs(torch.tensor([ids])).logits[0].detach() / options.get("temperature", 1)
        for p, id_, row in zip(logits.softmax(-1).numpy(), ids[1:], rows, strict=False):
            order = np.argsort(-p).tolist()
            assert row.entropy == pytest.approx(stats.entropy(p, base=2), abs=1e-4)
            assert row.rank == order.index(id_) + 1
            tokens = list(map(model.tokenizer.backend.id_to_token, order[:3]))
            assert [each["token"] for each in row.top] == tokens
            assert [each["probability"] for each in row.top] == pytest.approx(
                p[order[:3]], abs=1e-5
            )
    assert next(rows, None) is None
    frame = firstwords.score(model, text, by="token", **how).to_frame()
    assert frame.iloc[-1]["top3_probability"] == pytest.approx(row.top[2]["probability"], abs=1e-5)


def test_a_word_has_the_measures_of_its_first_token_also_in_windows_and_masked(run):
    text = " ".join([TEXTS[2]] * 20)
    tokens, words = (
        firstwords.score(run, text, by=by, measures="entropy") for by in ("token", "word")
    )
    at_start = {token.start: token.entropy for token in reversed(tokens)}
    firsts = [at_start[word.start()] for word in re.finditer(r"\S+", text)]
    assert len(tokens) > 112
    assert [word.entropy for word in words] == firsts
    assert min(firsts) > 0
    with pytest.raises(InputError, match="--measures is about single tokens"):
        firstwords.score(run, text, measures="rank")


@given(
    st.lists(
        st.sampled_from(["the", " ", "  ", "\n", "dog", "e\u0301", "我", "\t", "Zq", ","]),
        max_size=8,
    ),
    st.sampled_from([None, "the cat", "a "]),
)
def test_offsets_are_into_the_text_as_it_was_given(model, parts, prefix):
    text = "".join([*parts, " dog"])
    rows = firstwords.score(model, text, by="token", prefix=prefix)
    assert all(row.piece == text[row.start : row.end] == row.piece.strip() for row in rows)
    assert [row.start for row in rows] == sorted(row.start for row in rows)
    spans = dict.fromkeys((row.start, row.end) for row in rows)
    assert normalize("".join(text[a:b] for a, b in spans)) == normalize("".join(text.split()))


def test_a_users_column_named_start_keeps_its_name(model):
    (row, _) = firstwords.score(model, [{"text": "the dog", "start": "0.4 s"}], by="token")
    assert (row.to_dict()["start"], row.to_dict()["token_start"], row.to_dict()["end"]) == (
        "0.4 s",
        0,
        3,
    )


def slor_by_hand(model, text, sentences):
    counts = Counter(id_ for each in model.tokenizer.encode(sentences) for id_ in each.ids)
    ids, total = model.tokenizer.encode([text])[0].ids, counts.total() + model.tokenizer.size
    unigram = sum(math.log((counts[id_] + 1) / total) for id_ in ids)
    return (firstwords.score(model, text)[0].logprob - unigram) / len(ids)


def test_slor_uses_the_models_own_corpus_or_another(causal_run, model, corpus, tmp_path):
    prepared = read_corpus(corpus)
    training = [
        s for s, held in zip(prepared.sentences(), prepared.held_out, strict=True) if not held
    ]
    own = firstwords.score(causal_run / "model", TEXTS, reduction="slor")
    assert [s.logprob for s in own] == pytest.approx(
        [slor_by_hand(model, t, training) for t in TEXTS], abs=1e-5
    )

    (other := tmp_path / "other.txt").write_text("the dog .\nthe the cat .\n")
    pairs = write_csv(tmp_path / "a.csv", [["good", "bad"], TEXTS[::2]])
    (result,) = firstwords.evaluate(model, pairs, reduction="slor", unigrams=other).results
    expected = slor_by_hand(model, TEXTS[2], ["the dog .", "the the cat ."])
    assert result.rows[0]["bad_logprob"] == pytest.approx(expected, abs=1e-5)
    assert (result.reduction, result.variant) == ("slor", "unigrams-other")

    shutil.copytree(causal_run / "model", tmp_path / "bare")
    (tmp_path / "bare/unigram_counts.json").unlink()
    with pytest.raises(InputError, match=r"Name that corpus.* --unigrams"):
        firstwords.score(tmp_path / "bare", TEXTS, reduction="slor")
    with pytest.raises(InputError, match="--unigrams is for --reduction slor"):
        firstwords.score(model, TEXTS, unigrams=other)


def test_the_margin_is_over_the_best_wrong_candidate(model, tmp_path):
    file = write_csv(tmp_path / "a.csv", [["right", "wrong", "worse"], *TRIPLES])
    how = {"good": "right", "bad": "wrong,worse", "out": tmp_path / "out"}
    (accuracy,) = firstwords.evaluate(model, file, **how).results
    (result,) = firstwords.evaluate(model, file, metric="margin", **how).results
    scores = [[row.logprob for row in firstwords.score(model, texts)] for texts in TRIPLES]
    margins = [good - max(bad) for good, *bad in scores]
    assert [row["margin"] for row in result.rows] == pytest.approx(margins, abs=1e-4)
    assert result.score == result.subsets["a"] == pytest.approx(np.mean(margins), abs=1e-4)
    interval = tuple(stats.ttest_1samp(margins, 0).confidence_interval())
    assert result.interval == pytest.approx(interval, abs=1e-3)
    assert result.details == {"accuracy": accuracy.score}
    assert {f.stem for f in (tmp_path / "out").glob("*.json")} == {"a-causal", "a-margin-causal"}
    assert_resamplable(result)


def test_repeating_each_item_does_not_narrow_the_margins_interval(model, tmp_path):
    def interval(copies):
        rows = [[n, c, *texts[:2]] for n, texts in enumerate(TRIPLES) for c in "abc"[:copies]]
        file = write_csv(tmp_path / "a.csv", [["item", "condition", "good", "bad"], *rows])
        return firstwords.evaluate(model, file, metric="margin").results[0].interval

    assert interval(3) == pytest.approx(interval(1))


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.txt", "{}\t{}"), ("a.tsv", '"{}"\t"{}"'), ("a.txt", "{};{}"), ("a.csv", '{},"{}"')],
)
def test_clams_lines_and_turblimps_columns_give_the_items_of_a_plain_table(
    model, tmp_path, name, form
):
    plain = write_csv(tmp_path / "plain/a.csv", [["good", "bad", "bad2"], *TRIPLES])
    lines = [
        form.format(n == 0, text) + "\r\n" for texts in TRIPLES for n, text in enumerate(texts)
    ]
    (tmp_path / name).write_text("".join(lines))
    expected, labelled = (
        firstwords.evaluate(model, f).results[0].rows for f in (plain, tmp_path / name)
    )
    assert labelled == expected
    rows = [["good_sentence", "bad_sentence"], *(texts[:2] for texts in TRIPLES)]
    (pairs,) = firstwords.evaluate(
        model, write_csv(tmp_path / "b.csv", rows, delimiter=";")
    ).results
    assert [row["bad"] for row in pairs.rows] == [row["bad"] for row in expected]
    for broken, message in [
        (lines[1:], "line 1 is False"),
        (lines[:4], "line 4: no False sentence"),
    ]:
        (tmp_path / name).write_text("".join(broken))
        with pytest.raises(InputError, match=message):
            firstwords.evaluate(model, tmp_path / name)


def test_perplexity_is_per_byte_and_per_word(cli, causal_run, model, run, tmp_path):
    texts = [*TEXTS, "the café here ."]
    (file := tmp_path / "some.txt").write_text("\n\n".join(texts), "utf-8")
    outcome = cli("eval", causal_run, "--perplexity", file, "--json", "--out", tmp_path / "out")
    (result,) = json.loads(outcome.out)["results"]
    bits = -sum(row.logprob for row in firstwords.score(model, texts, unit="bits"))
    assert (result["task"], result["metric"]) == ("some", "bits_per_byte")
    assert result["score"] == pytest.approx(bits / (len("".join(texts)) + 1))
    assert result["details"]["word_perplexity"] == pytest.approx(2 ** (bits / 21))
    assert result["interval"][0] < result["score"] < result["interval"][1]
    (masked,) = firstwords.evaluate(run, perplexity=file, out=tmp_path / "masked").results
    assert "pseudo-perplexity" in masked.warnings[0]
    assert_resamplable(masked)
