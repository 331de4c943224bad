"""The LSTM against PyTorch's, and the n-gram model against the textbook's formulas."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from tiny import CPU, log_of, random_examples, read_corpus, tiny_learner

import firstwords
from firstwords import InputError
from firstwords.models.rows import pack
from firstwords.pretraining.kneser_ney import discounts

TEXTS = ["the dog near the tree sleeps today .", "zebra zebra the dog sleep", "the"]
SMALL = {"tokenizer.vocab_size": 500}


def test_the_lstm_has_the_states_and_gradients_of_pytorchs():
    learner = tiny_learner("lstm")
    backbone, examples, theirs = (
        learner.backbone,
        random_examples(learner),
        torch.nn.LSTM(32, 32, 2),
    )
    pairs = {}
    for n, layer in enumerate(backbone.layers):
        pairs |= {f"weight_ih_l{n}": layer.input.weight, f"bias_ih_l{n}": layer.input.bias}
        pairs |= {f"weight_hh_l{n}": layer.recurrent.weight}
    theirs.load_state_dict(pairs | {f"bias_hh_l{n}": torch.zeros(128) for n in (0, 1)})
    embedded = backbone.embedding(torch.from_numpy(examples.inputs))
    expected = torch.cat([theirs(each)[0] for each in embedded.split(examples.lengths.tolist())])
    states = backbone(pack(examples, CPU))
    torch.testing.assert_close(states, expected)
    (states.square().sum() + expected.square().sum()).backward()
    for name, ours in pairs.items():
        torch.testing.assert_close(ours.grad, theirs.get_parameter(name).grad, rtol=1e-4, atol=1e-4)


def kneser_ney(sentences, order, size):
    """Return p(word, context), as Chen and Goodman (1998) define it."""
    raw = Counter(
        tuple(s[i : i + n])
        for s in sentences
        for n in range(1, order + 1)
        for i in range(len(s) - n + 1)
    )
    start, counts = sentences[0][0], Counter(gram[1:] for gram in raw if gram[1:])
    counts.update({g: c for g, c in raw.items() if len(g) == order or g[0] == start})
    del counts[start,]
    following = {}
    for gram, count in counts.items():
        following.setdefault(gram[:-1], {})[gram[-1]] = count

    @cache
    def discount(length, count):
        n = Counter(c for gram, c in counts.items() if len(gram) == length)
        if not (n[1] and n[2] and n[3]):
            return min(count, 3) / 2
        y = n[1] / (n[1] + 2 * n[2])
        d = [0, 1 - 2 * y * n[2] / n[1], 2 - 3 * y * n[3] / n[2], 3 - 4 * y * n[4] / n[3]]
        return d[min(count, 3)] if min(d[1:]) > 0 else min(count, 3) / 2

    def p(word, context):
        lower = p(word, context[1:]) if context else 1 / (size - 1)
        if not (seen := following.get(context)):
            return lower
        own, length = seen.get(word, 0), len(context) + 1
        left = sum(discount(length, count) for count in seen.values())
        return (own - discount(length, own) + left * lower) / sum(seen.values())

    return p


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_the_ngram_model_has_the_textbooks_probabilities(corpus, tmp_path, order):
    changes = {**SMALL, "model.order": order, "corpus.held_out": 0}
    model = firstwords.load(firstwords.train(corpus, tmp_path, recipe="ngram", set=changes).run)
    encode, vocabulary = model.tokenizer.backend.encode, model.vocabulary
    sentences = [[*encode(s).ids, vocabulary.end] for s in read_corpus(corpus).sentences()]
    p, expected = kneser_ney(sentences, order, vocabulary.size), []
    for ids in (encode(text).ids for text in TEXTS):
        expected += [p(ids[t], tuple(ids[max(t - order + 1, 0) : t])) for t in range(1, len(ids))]
    rows = firstwords.score(model, TEXTS, by="token")
    np.testing.assert_allclose([row.surprisal for row in rows], -np.log(expected), atol=1e-4)


def test_the_discounts_are_chen_and_goodmans():
    counts = np.repeat([1, 2, 3, 4, 9], [100, 30, 12, 6, 5])
    assert discounts(counts) == pytest.approx((0.625, 1.25, 1.75))


def test_an_ngram_run_is_a_run_like_any_other(corpus, suite, tmp_path, copied_code, capsys):
    how = {"recipe": "ngram", "set": {**SMALL, "train.batch_tokens": 100}, "eval": suite}
    done = firstwords.train(corpus, tmp_path / "a", epochs=3, milestones=[2000], **how)
    part = firstwords.train(corpus, tmp_path / "b", words=log_of(done.run)[0]["words_seen"], **how)
    assert "reads its text once" in capsys.readouterr().err
    prepared = read_corpus(corpus).summary
    assert done.words_seen == prepared["words"] - prepared["held_out_words"]
    assert done.results[0].score > 60
    assert done.held_out_loss < part.held_out_loss == log_of(done.run)[0]["held_out_loss"]
    early, _ = firstwords.score(done.run, TEXTS[0], milestones=True)
    assert early.logprob == firstwords.score(part.run, TEXTS[0])[0].logprob
    assert firstwords.compare(done.run, part.run).comparisons[0].p is not None
    assert "Counted the n-grams" in firstwords.report(done.run).read_text()

    network = transformers.AutoModelForCausalLM.from_pretrained(
        done.run / "model", trust_remote_code=True
    )
    ids = torch.tensor([firstwords.load(done.run).tokenizer.backend.encode(TEXTS[0]).ids])
    (scored,) = firstwords.score(done.run, TEXTS[0], reduction="mean")
    assert network(ids, labels=ids).loss.item() == pytest.approx(-scored.logprob, abs=1e-5)
    np.testing.assert_allclose(network(ids).logits.detach().exp().sum(-1), 1, atol=1e-5)
    made = network.generate(ids[:, :3], attention_mask=torch.ones(1, 3), max_new_tokens=1)
    assert made[0, -1] == network(ids).logits[0, 2].argmax()

    (done.run / "model/model.safetensors").unlink()
    again = firstwords.train(corpus, done.run, epochs=3, milestones=[2000], **how)
    assert again.results == done.results
    for use in (
        lambda: firstwords.embed(done.run, TEXTS),
        lambda: firstwords.train(corpus, tmp_path / "c", init=done.run),
    ):
        with pytest.raises(InputError, match="An n-gram model has no network"):
            use()


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("ngram", {"train.lr": 0.1}, "train.lr has no effect, as an n-gram model is counted"),
        ("ngram", {"model.layers": 4}, "layers does not apply"),
        ("ngram", {"model.order": 0}, "from 1 to 10"),
        ("lstm", {"model.heads": 4}, "heads does not apply"),
        ("lstm", {"objective.kind": "masked"}, "cannot read"),
    ],
)
def test_settings_that_cannot_apply_are_refused(corpus, tmp_path, recipe, changes, message):
    with pytest.raises(InputError, match=message):
        firstwords.train(corpus, tmp_path, recipe=recipe, set=changes)
