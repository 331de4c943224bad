import json
import math
import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import CPU, VARIANTS, fit, one_sequence, sentences, tiny_learner, tiny_tokenizer

import firstwords
from firstwords import InputError
from firstwords.evaluation.scoring import scorer as scorer_module
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.evaluation.scoring.windows import windows
from firstwords.hub.export import export
from firstwords.models.prefix_tree import prefix_tree_batches
from firstwords.text.tokenizer.fit import TokenizerSettings

TEXT = "the big dogs sleep, unbothered ."


def by_transformers(folder, method):
    """One forward pass for each token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    kind = {"causal": "CausalLM", "enc-dec": "Seq2SeqLM"}.get(method, "MaskedLM")
    auto = getattr(transformers, f"AutoModelFor{kind}")
    model, ids = auto.from_pretrained(folder, trust_remote_code=True), tokenizer(TEXT).input_ids
    if method == "holistic":
        return [-F.cross_entropy(model(torch.tensor([ids])).logits[0], torch.tensor(ids)).item()]
    words = tokenizer(TEXT).word_ids()
    sentinel, scores = tokenizer.convert_tokens_to_ids("<extra_id_0>"), []
    for i, token in enumerate(ids):
        if token in tokenizer.all_special_ids:
            continue
        gap = sentinel if model.config.model_type == "t5" else tokenizer.mask_token_id
        rest = [
            gap if method == "pll-word-l2r" and words[j] == words[i] else ids[j]
            for j in range(i + 1, len(ids))
        ]
        hidden = torch.tensor([ids[:i] if method == "causal" else [*ids[:i], gap, *rest]])
        if model.config.model_type == "bart":
            logits = model(hidden, labels=torch.tensor([ids])).logits[0, i]
        elif method == "enc-dec":
            logits = model(hidden, labels=torch.tensor([[sentinel, token]])).logits[0, 1]
        else:
            logits = model(hidden).logits[0, i if "pll" in method else i - 1]
        scores.append(logits.log_softmax(-1)[token].item())
    return scores


@pytest.mark.parametrize("variant", ["roberta", "gpt2", "gpt-bert", "boot-bert", "t5"])
def test_each_method_equals_a_loop_in_transformers(variant, tmp_path, copied_code):
    model, folder = tiny_learner(variant).model, tmp_path / variant
    export(model, folder)
    assert_equals_transformers(folder, model.methods)


def assert_equals_transformers(folder, methods):
    for method in [*methods, *["pll-word-l2r"] * ("pll" in methods)]:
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


SHAPE = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "pad_token_id": 1}
FOREIGN = {
    "BertForMaskedLM": ({"intermediate_size": 16, "initializer_range": 0.5}, "both", "pll"),
    "MobileBertForMaskedLM": ({"embedding_size": 8, "intra_bottleneck_size": 8}, "both", "pll"),
    "GPTNeoXForCausalLM": ({"intermediate_size": 16, "initializer_range": 0.5}, "start", "causal"),
    "T5ForConditionalGeneration": (
        {"feed_forward_proj": "gated-gelu", "d_ff": 16, "decoder_start_token_id": 1},
        "end",
        "enc-dec",
    ),
    "BartForConditionalGeneration": (
        {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.2},
        "both",
        "enc-dec",
    ),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_models_of_other_designs_equal_a_loop_in_transformers(name, tmp_path):
    settings, framing, method = FOREIGN[name]
    plain = fit([sentences()], TokenizerSettings(vocab_size=400))
    tokenizer = tiny_tokenizer() if name.startswith("T5") else plain
    model_class = getattr(transformers, name)
    config = model_class.config_class(vocab_size=tokenizer.size, **SHAPE, **settings)
    torch.manual_seed(0)
    model_class(config).save_pretrained(tmp_path)
    tokenizer.framed(framing).save(tmp_path)
    assert_equals_transformers(tmp_path, [method])
    alone, among = (firstwords.score(tmp_path, texts)[0] for texts in ("dogs", ["dogs", TEXT]))
    assert alone.logprob == pytest.approx(among.logprob, abs=1e-4)


def test_a_models_own_code_runs_only_when_trusted(tmp_path, copied_code):
    model, folder = tiny_learner("gpt-bert").model, tmp_path / "theirs"
    export(model, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "model_type": "theirs"}))
    with pytest.raises(InputError, match="--trust-remote-code"):
        firstwords.score(folder, TEXT)
    assert not any(copied_code.rglob("theirs"))
    for method in model.methods:
        (theirs,) = firstwords.score(folder, TEXT, method=method, trust_remote_code=True)
        (ours,) = firstwords.score(model, TEXT, method=method)
        assert theirs.logprob == pytest.approx(ours.logprob, abs=1e-3)


def rows_read_by(model):
    read = []
    model.backbone.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0]))
    return read


@pytest.mark.parametrize("variant", ["gpt2", "opt-alibi", "llama", "ltg-causal", "gpt-bert"])
def test_shared_prefixes_give_the_plain_scores_for_less_work(variant, monkeypatch):
    model = tiny_learner(variant).model
    texts, read = [*sentences()[:300], "the", "the " * 100, TEXT * 5], rows_read_by(model)

    def work():
        read.clear()
        rows = firstwords.score(model, texts, method="causal", by="token")
        return [row.surprisal for row in rows], sum(len(rows.ids) for rows in read)

    shared, fewer = work()
    monkeypatch.setattr(type(model.architecture), "reads", frozenset({"causal"}))
    plain, more = work()
    assert shared == pytest.approx(plain, abs=1e-4)
    assert fewer < 0.9 * more


@given(st.sets(st.lists(st.integers(0, 2), min_size=1, max_size=40).map(tuple), min_size=1))
def test_each_token_of_a_tree_sees_just_its_own_beginning(sequences):
    waiting = sorted(sequences)
    for rows, paths in prefix_tree_batches(sorted(sequences), 200, CPU):
        width = rows.allowed.shape[1]
        for path in paths:
            assert tuple(rows.ids[path].tolist()) == waiting.pop(0)
            assert rows.positions[path].tolist() == list(range(len(path)))
            places = rows.places[path].tolist()
            for count, place in enumerate(places, 1):
                seen = rows.allowed.flatten(0, 1)[place].nonzero()[:, 0] + place // width * width
                assert seen.tolist() == places[:count]
    assert not waiting


def test_an_input_that_two_sentences_share_is_read_once():
    model = tiny_learner().model
    read = rows_read_by(model)
    firstwords.score(model, ["the dog sleeps", "the dog sleep", "the dog sleeps"])
    assert sum(len(rows.ids) for rows in read) == (2 * 3 - 1) * 5


@given(st.integers(1, 80), st.integers(0, 79), st.integers(1, 24), st.booleans())
def test_windows_score_each_token_once_with_enough_context(length, first, room, looks_ahead):
    ids, scored = list(range(length)), []
    for window in windows(ids, ids, first, ([-1], [-2]), room, looks_ahead):
        assert len(window.ids) == min(room, length) + 2
        for place in window.scored:
            token = window.ids[place]
            scored.append(token)
            assert token == place + window.shift
            assert place - 1 >= min(token, room // (4 if looks_ahead else 2))
            ahead = window.text.stop - 1 - place
            assert ahead >= min(length - 1 - token, room // 4) * looks_ahead
    assert scored == ids[first:]


@pytest.mark.parametrize("variant", ["roberta", "gpt2", "gpt-bert", "t5"])
def test_a_text_longer_than_the_context_is_scored_whole(variant, capsys):
    model = tiny_learner(variant, {"model.max_length": 24}).model
    words = ("the dog sleeps here . cats run today " * 9).split()
    rows = firstwords.score(model, " ".join(words), by="word")
    assert [row.word for row in rows] == words
    assert "sliding windows" in capsys.readouterr().err
    room = 24 - sum(map(len, model.tokenizer.frame))
    ends = (words[:room], words[-room:])
    head, tail = (firstwords.score(model, " ".join(end), by="word") for end in ends)
    expected = [head[1].surprisal, tail[-1].surprisal]
    assert [rows[1].surprisal, rows[-1].surprisal] == pytest.approx(expected, abs=1e-4)


def test_holistic_scoring_counts_each_token_of_a_long_text_once():
    model = tiny_learner("roberta", {"model.max_length": 24}).model
    assert firstwords.score(model, "the dog " * 40, method="holistic")[0].tokens == 82


@pytest.mark.parametrize("variant", ["roberta", "gpt2", "t5"])
def test_a_continuation_is_the_end_of_the_whole(variant):
    model = tiny_learner(variant).model
    whole = firstwords.score(model, TEXT, by="word")[3:]
    end = firstwords.score(model, "sleep, unbothered .", prefix="the big dogs", by="word")
    assert [(row.word, row.surprisal) for row in end] == [(w.word, w.surprisal) for w in whole]


@pytest.mark.parametrize(
    ("stimulus", "joined"),
    [
        (Stimulus(" b  c", "a "), ("a b c", 1)),
        (Stimulus("B: No.", "A: Yes?\r\n"), ("A: Yes?\nB: No.", 7)),
        (Stimulus("自己", "他，"), ("他，自己", 2)),
        (Stimulus("ness", "good", attached=True), ("goodness", 4)),
        (Stimulus("pen", "the ", attached=True), ("the pen", 3)),
    ],
)
def test_how_a_text_joins_its_prefix(stimulus, joined):
    assert stimulus.joined() == joined


def next_logprobs(model, ids, temperature=1):
    examples = one_sequence(ids)
    examples.causal[:], examples.weights[-1] = True, 1
    logits = model.backbone.eval().logits(model.backbone.at_targets(examples))[0]
    return (logits / temperature).log_softmax(-1).detach()


def test_temperature_unit_mean_and_start_token():
    model = tiny_learner("gpt2").model
    start, the, dog = model.tokenizer.backend.encode("the dog").ids
    (cool,) = firstwords.score(model, "dog", prefix="the", temperature=0.5, unit="bits")
    assert cool.logprob == pytest.approx(next_logprobs(model, [start, the], 0.5)[dog] / math.log(2))
    (bare,) = firstwords.score(model, "dog", prefix="the", start_token=False)
    assert bare.logprob == pytest.approx(next_logprobs(model, [the])[dog])
    total, mean = (firstwords.score(model, TEXT, reduction=r)[0] for r in ("sum", "mean"))
    assert mean.logprob == pytest.approx(total.logprob / total.tokens)


def test_the_word_boundary_correction_follows_its_formula():
    model = tiny_learner("gpt2", {"model.max_length": 24}).model
    vocabulary = model.tokenizer.backend.get_vocab()
    marks = [id_ for token, id_ in vocabulary.items() if token[0] in "ĠĊ" or token == "</s>"]

    def corrected(context, word):
        before, both = (model.tokenizer.backend.encode(t).ids for t in (context, context + word))
        pieces = sum(next_logprobs(model, both[:i])[both[i]] for i in range(len(before), len(both)))
        opens, closes = (next_logprobs(model, ids)[marks].logsumexp(0) for ids in (before, both))
        return -float(pieces + closes - opens)

    expected = [corrected("the", " dogs,"), corrected("the dogs,", " unbothered")]
    for rows in (
        firstwords.score(model, "the dogs, unbothered", by="word", word_boundary=True)[1:],
        firstwords.score(model, "dogs, unbothered", prefix="the", by="word", word_boundary=True),
    ):
        assert [row.surprisal for row in rows] == pytest.approx(expected, abs=1e-4)
    assert (
        min(r.surprisal for r in firstwords.score(model, TEXT * 9, by="word", word_boundary=True))
        > 0
    )


@pytest.mark.parametrize("variant", ["roberta", "gpt-bert", "t5"])
def test_a_reader_does_not_see_the_words_to_come(variant):
    reader = Scorer.of(tiny_learner(variant).model).for_surprisal()
    first, second = reader.score([Stimulus("the dog sleeps"), Stimulus("the dog runs today")])
    np.testing.assert_allclose(first.logprobs[:2], second.logprobs[:2], atol=1e-5)


def test_a_masked_reader_predicts_the_first_of_three_masks():
    model = tiny_learner().model
    start, the, _, end = model.tokenizer.backend.encode("the dog").ids
    read = rows_read_by(model)
    list(Scorer.of(model).for_surprisal().score([Stimulus("dog", "the")]))
    assert read[0].ids.tolist() == [start, the, *[model.vocabulary.mask] * 3, end]


@pytest.mark.parametrize(
    ("variant", "options", "message"),
    [
        ("gpt2", {"method": "pll"}, "not trained for pll scoring. Use causal"),
        ("roberta", {"method": "plll"}, "Did you mean pll"),
        ("roberta", {"word_boundary": True}, "is for causal scoring"),
        ("roberta", {"method": "holistic", "by": "word"}, "gives no surprisals"),
        ("gpt2", {"start_token": False}, "Item 1: with no start token"),
        ("gpt2", {"temperature": 0}, "above 0"),
        ("gpt2", {"unit": "bit"}, "Did you mean bits"),
    ],
)
def test_what_cannot_be_scored_is_named_before_any_compute(variant, options, message):
    model = tiny_learner(variant).model
    read = rows_read_by(model)
    with pytest.raises(InputError, match=message):
        firstwords.score(model, TEXT, **options)
    assert not read


def test_the_scorers_memory_is_flat_in_the_number_of_texts(monkeypatch):
    monkeypatch.setattr(scorer_module, "CAUSAL_CHUNK_CHARACTERS", 20_000)
    model = tiny_learner("gpt2").model
    read, peaks = [], []
    model.backbone.register_forward_pre_hook(lambda _, rows: read.append(len(rows[0].ids)))
    for count in (2, 16):
        pairs = product(sentences()[:count], sentences())
        tracemalloc.start()
        scores = Scorer.of(model).score(Stimulus(f"{b} {a}") for a, b in pairs)
        assert sum(1 for _ in scores) == 500 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    assert max(read) <= 2048
