import csv
import json
import tracemalloc

import pytest
import torch
import torch.nn.functional as F
import transformers
from tiny import VARIANTS, sentences, tiny_learner

import firstwords
from firstwords import FirstwordsError, InputError
from firstwords.hub.export import export
from firstwords.scoring.scorer import TEXTS_AT_ONCE, Scorer
from firstwords.tasks.pair_files import read_suite

TEXT = "the big dogs sleep, unbothered ."
PAIRS = [("the dog runs .", "the dog run ."), ("the dogs run .", "the dogs runs .")]


def write_pairs(path, pairs=PAIRS, start="", end="\n"):
    rows = (json.dumps({"sentence_good": good, "sentence_bad": bad}) for good, bad in pairs)
    path.write_text(start + end.join(rows) + end, "utf-8", newline="")
    return path


def by_transformers(folder, method):
    """One forward pass for each token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    kind = {"causal": "CausalLM", "enc-dec": "Seq2SeqLM"}.get(method, "MaskedLM")
    auto = getattr(transformers, f"AutoModelFor{kind}")
    model, ids = auto.from_pretrained(folder, trust_remote_code=True), tokenizer(TEXT).input_ids
    if method == "holistic":
        return [-F.cross_entropy(model(torch.tensor([ids])).logits[0], torch.tensor(ids)).item()]
    sentinel, scores = tokenizer.convert_tokens_to_ids("<extra_id_0>"), []
    for i, token in enumerate(ids):
        if token in tokenizer.all_special_ids:
            continue
        gap = sentinel if method == "enc-dec" else tokenizer.mask_token_id
        hidden = torch.tensor([ids[:i] if method == "causal" else [*ids[:i], gap, *ids[i + 1 :]]])
        if method == "enc-dec":
            logits = model(hidden, labels=torch.tensor([[sentinel, token]])).logits[0, 1]
        else:
            logits = model(hidden).logits[0, i if method == "pll" else i - 1]
        scores.append(logits.log_softmax(-1)[token].item())
    return scores


@pytest.mark.parametrize("variant", ["roberta", "gpt2", "gpt-bert", "boot-bert", "t5"])
def test_each_method_equals_a_loop_in_transformers(variant, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    model, folder = tiny_learner(variant).model, tmp_path / variant
    export(model, folder)
    for method in model.methods:
        expected = by_transformers(folder, method)
        (ours,) = firstwords.score(folder, TEXT, method=method)
        assert ours.logprob == pytest.approx(sum(expected), abs=1e-3)
        if method != "holistic":
            tokens = firstwords.score(folder, TEXT, method=method, by="token")
            assert [-token.surprisal for token in tokens] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_item_scores_the_same_alone_and_among_others(variant):
    model, texts = tiny_learner(variant).model, [TEXT * 3, "dogs", TEXT, "cats", "dogs"]
    together = [row.logprob for row in firstwords.score(model, texts)]
    assert together == pytest.approx(
        [firstwords.score(model, t)[0].logprob for t in texts], abs=1e-4
    )


@pytest.mark.parametrize("variant", ["roberta", "gpt2"])
def test_words_sum_to_their_sentence(variant):
    model, text = tiny_learner(variant).model, '"Well," she couldn\'t re-enter  the café.'
    words = firstwords.score(model, text, by="word")
    assert [row.word for row in words] == text.split()
    assert min(row.surprisal for row in words) > 0
    total = firstwords.score(model, text)[0].logprob
    assert sum(row.surprisal for row in words) == pytest.approx(-total)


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
    suite = read_suite(write_pairs(tmp_path / "a.jsonl", start="\ufeff", end="\r\n\r\n"))
    assert [(pair.good, pair.bad) for pair in suite.pairs] == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "bad\ngood\nbad\n", "line 3: the number of sentences is odd"),
        ("a.jsonl", '{"sentence_good": "a"}', "line 1: sentence_bad is missing"),
        ("a.jsonl", "\ngood,bad", "line 2: this is not a JSON object"),
        ("a.txt", "bad\n" + "dog " * 200, "line 1: the text has 200 tokens"),
    ],
    ids=["odd", "missing", "not JSON", "long"],
)
def test_a_bad_suite_is_named_with_its_line(run, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        firstwords.evaluate(run, tmp_path / name)


def test_the_scorers_memory_is_flat_in_the_number_of_texts():
    model = tiny_learner("gpt2").model
    scorer, forwarded, peaks = Scorer(model), [], []
    model.backbone.register_forward_hook(lambda _, rows, out: forwarded.append(len(rows[0].ids)))
    for count in (2 * TEXTS_AT_ONCE, 8 * TEXTS_AT_ONCE):
        texts = [f"{sentences()[i % 500]} {sentences()[i // 500]}" for i in range(count)]
        tracemalloc.start()
        assert sum(1 for _ in scorer.score(texts)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    assert max(forwarded) < 2100
