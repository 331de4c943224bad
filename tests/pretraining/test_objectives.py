"""The objectives' examples and losses, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tiny import (
    CPU,
    VARIANTS,
    gradients_of,
    random_batch,
    random_examples,
    tiny_learner,
    tiny_tokenizer,
)

from firstwords.models.rows import pack
from firstwords.pretraining.objectives.masking import MASKINGS, corrupt

text_lengths = st.lists(st.integers(1, 60), min_size=1, max_size=6)


def selection(kind, lengths, rate=0.15, **settings):
    batch = random_batch(tiny_tokenizer(), lengths)
    groups = MASKINGS.built_in[kind](**settings).select(batch, rate, np.random.default_rng(0))
    return batch, groups, (groups >= 0) & batch.is_text


def all_logits(backbone, examples):
    return backbone.logits(backbone(pack(examples, CPU)))


def assert_same_loss(learner, examples, expected):
    expected.backward()
    plain = gradients_of(learner)
    learner.zero_grad()
    loss = learner(examples)
    loss.backward()
    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(gradients_of(learner), plain, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_target_comes_from_another_input(variant):
    learner = tiny_learner(variant)
    tokenizer = learner.model.tokenizer
    batch = random_batch(tokenizer, [9, 1, 30, 2, 12, 20])
    # Each input repeats a word of its own, so a target tells where it came from.
    words = np.asarray(tokenizer.ordinary_ids[: len(batch.lengths)])
    batch = replace(batch, ids=np.where(batch.is_text, words[batch.owners], batch.ids))
    examples = learner.examples(batch, np.random.default_rng(0), 0.0)
    is_word = (examples.weights > 0) & np.isin(examples.targets, words)
    assert is_word.any()
    assert (examples.targets == np.repeat(words, examples.lengths))[is_word].all()


@pytest.mark.parametrize(
    ("policy", "shares"),
    [("90-10", (0.9, 0.1, 0)), ("80-10-10", (0.8, 0.1, 0.1)), ("50-20-30", (0.5, 0.2, 0.3))],
)
def test_policies_have_their_shares_and_spare_special_tokens(policy, shares):
    tokenizer = tiny_tokenizer()
    batch, groups, _ = selection("token", [100] * 1000)
    inputs, is_target = corrupt(batch, groups, policy, tokenizer, np.random.default_rng(0))
    seen, true = inputs[is_target], batch.ids[is_target]
    masked = seen == tokenizer.id_of("mask_token")
    found = [masked.mean(), (~masked & (seen != true)).mean(), (seen == true).mean()]
    assert found == pytest.approx(shares, abs=0.01)
    assert is_target.sum() / batch.is_text.sum() == pytest.approx(0.15, abs=0.005)
    assert not np.isin(seen[~masked], tokenizer.special_ids).any()
    assert batch.is_text[is_target].all()
    assert (inputs == batch.ids)[~is_target].all()


def test_redrawing_gives_babybertas_expected_count():
    batch, _, selected = selection("token", [4] * 20_000, at_least_one=True)
    counts = np.bincount(batch.owners, selected)
    assert counts.min() == 1
    assert counts.mean() == pytest.approx(4 * 0.15 / (1 - 0.85**4), abs=0.015)


def test_the_pieces_of_a_word_share_one_fate():
    batch, groups, _ = selection("whole-word", [50] * 100)
    inputs, is_target = corrupt(
        batch, groups, "50-0-50", tiny_tokenizer(), np.random.default_rng(0)
    )
    fates, inside = is_target + 2 * (inputs != batch.ids), np.flatnonzero(~batch.word_starts)
    assert (fates[inside] == fates[inside - 1]).all()
    assert set(fates[inside]) == {0, 1, 3}


def literal_ltg_spans(n, rng):
    selected, quota = np.zeros(n, dtype=bool), np.clip(rng.binomial(n, 0.15), 1, n)
    while selected.sum() < quota:
        length = rng.geometric(1 / 3) % 10
        start = rng.integers(min(1 - length, 0), n)
        selected[max(start, 0) : start + length] = True
    return selected


def literal_tiled_spans(n, rng):
    keys = np.repeat(rng.random(n), rng.integers(1, 4, n))[:n]
    return keys <= np.sort(keys)[max(1, int(n * 0.15 + rng.random())) - 1]


@pytest.mark.parametrize(
    ("kind", "literal"), [("span", literal_ltg_spans), ("tiled-span", literal_tiled_spans)]
)
def test_spans_are_distributed_as_under_the_literal_procedure(kind, literal):
    batch, _, selected = selection(kind, [30] * 6000)
    ours, rng = selected[batch.is_text].reshape(6000, 30), np.random.default_rng(1)
    theirs = np.array([literal(30, rng) for _ in range(6000)])
    assert ours.any(1).all()
    assert ours.mean(0) == pytest.approx(theirs.mean(0), abs=0.025)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.005)
    adjacent = [(each[:, 1:] & each[:, :-1]).mean() for each in (ours, theirs)]
    assert adjacent[0] == pytest.approx(adjacent[1], abs=0.005)


def test_tiled_spans_give_every_token_its_turn():
    learner = tiny_learner("gpt-bert", {"objective.masked_share": 1.0})
    batch, counts = random_batch(learner.model.tokenizer, [100]), 0
    for step in range(200):
        counts += learner.examples(batch, np.random.default_rng(step), 0.0).weights[:-1] > 0
        learner.commit_examples()
    assert counts.std() < 2  # independent draws would give 6


def test_the_mask_rate_falls_in_a_straight_line():
    learner = tiny_learner("roberta", {"objective.rate": 0.3, "objective.final_rate": 0.15})
    batch = random_batch(learner.model.tokenizer, [100] * 500)
    counts = [
        learner.examples(batch, np.random.default_rng(0), p).target_count for p in (0, 0.5, 1)
    ]
    assert np.array(counts) / 50_000 == pytest.approx([0.3, 0.225, 0.15], abs=0.006)


def test_the_hybrid_loss_weighs_each_modes_own_mean():
    learner = tiny_learner("gpt-bert", {"objective.masked_share": 0.75, "objective.z_loss": 0.01})
    batch = random_batch(learner.model.tokenizer, [9, 30, 14, 20, 8, 8, 25, 11])
    examples = learner.examples(batch, np.random.default_rng(0), 0.0)
    causal = examples.causal[batch.owners]
    assert examples.causal.sum() == 2
    assert (examples.inputs == batch.ids)[causal].all()
    logits = all_logits(learner.backbone, examples)[:-1]
    losses = F.cross_entropy(logits, torch.from_numpy(batch.ids[1:]), reduction="none")
    losses = losses + 0.01 * logits.logsumexp(-1) ** 2
    masked = (examples.weights > 0)[:-1] & ~causal[1:]
    assert masked[(examples.inputs != batch.ids)[1:]].all()
    expected = 0.75 * losses[masked].mean() + 0.25 * losses[(causal & batch.is_text)[1:]].mean()
    assert_same_loss(learner, examples, expected)


def test_causal_targets_are_the_next_tokens_and_then_the_end():
    learner = tiny_learner("gpt2")
    batch, end = random_batch(learner.model.tokenizer, [3, 2]), learner.model.vocabulary.end
    batch.closed[1] = False
    examples = learner.examples(batch, np.random.default_rng(0), 0.0)
    expected = [*batch.ids[1:4], end, *batch.ids[5:]]
    assert examples.targets[examples.weights > 0].tolist() == expected


@given(text_lengths, st.integers(0, 1000))
def test_the_decoders_spans_restore_the_text(lengths, seed):
    learner = tiny_learner("t5")
    tokenizer = learner.model.tokenizer
    batch = random_batch(tokenizer, lengths, seed)
    examples = learner.examples(batch, np.random.default_rng(seed), 0.0)
    restored = []
    for number, length in enumerate(lengths):
        one = examples.select(np.array([number]))
        answer = one.targets[:-1]
        starts = np.flatnonzero(np.isin(answer, tokenizer.require_sentinels()))
        spans = {span[0]: span[1:] for span in np.split(answer, starts[1:])}
        assert sum(map(len, spans.values())) == max(round(0.25 * length), 1)
        restored += [piece for token in one.source.inputs for piece in spans.get(token, [token])]
    assert restored == batch.ids.tolist()


@pytest.mark.parametrize("reduction", ["token-mean", "input-sum"])
@pytest.mark.parametrize(("student", "teachers"), [("llama", "gpt2 opt"), ("roberta", "ltg-bert")])
def test_distillation_equals_the_formula(student, teachers, reduction):
    models = {name: tiny_learner(name, seed=1).model for name in teachers.split()}
    changes = {"distill.reduction": reduction, "distill.alpha": 0.3}
    learner = tiny_learner(student, changes, teachers=models)
    examples = random_examples(learner)
    scored = examples.weights > 0
    z = all_logits(learner.backbone, examples)[scored]
    mean = torch.stack([all_logits(m.backbone, examples)[scored] for m in models.values()]).mean(0)
    summed = F.kl_div((z / 2).log_softmax(-1), (mean / 2).softmax(-1), reduction="sum")
    divergence = summed / (len(z) if reduction == "token-mean" else len(examples))
    plain = F.cross_entropy(z, torch.from_numpy(examples.targets[scored]))
    assert_same_loss(learner, examples, 0.3 * plain + 0.7 * 4 * divergence)
