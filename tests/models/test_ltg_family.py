import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from literal_ltg import Literal
from tiny import (
    CPU,
    VARIANTS,
    gradients_of,
    random_examples,
    tiny_learner,
    tiny_recipe,
    tiny_tokenizer,
    tiny_train_step,
)

from firstwords.models.backbone import Vocabulary
from firstwords.models.ltg import LtgBert
from firstwords.models.rows import pack

FAMILY = [name for name, changes in VARIANTS.items() if changes["model.kind"].endswith("-bert")]


def fresh(variant, changes=None):
    torch.manual_seed(0)
    return (
        tiny_recipe(variant, changes)
        .model.build(Vocabulary(size=tiny_tokenizer().size, mask=0))
        .eval()
    )


def sequences(examples, values):
    return torch.from_numpy(values).split(examples.lengths.tolist())


@pytest.mark.parametrize("variant", FAMILY)
def test_logits_and_gradients_equal_the_literal_formulas(variant):
    learner = tiny_learner(variant)
    backbone, examples = learner.backbone, random_examples(learner, (5, 70, 9, 22))
    formula = getattr(Literal(backbone), VARIANTS[variant]["model.kind"].replace("-", "_"))
    literal = torch.cat(list(map(formula, sequences(examples, examples.inputs), examples.causal)))
    literal, ours = literal[examples.weights > 0], backbone.logits(backbone.at_targets(examples))
    torch.testing.assert_close(ours, literal, rtol=0, atol=1e-4)
    gradients = []
    for logits in (ours, literal):
        backbone.zero_grad()
        logits.logsumexp(-1).mean().backward()
        gradients.append(gradients_of(backbone))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_buckets_begin_at_the_published_distances():
    buckets = [LtgBert().bucket(distance) for distance in range(2000)]
    published = [17, 21, 26, 32, 41, 51, 64, 81, 102, 128, 162, 203, 256, 322, 406]
    assert [buckets.index(bucket) for bucket in range(32)] == [*range(17), *published]
    assert max(buckets) == 31


def test_weights_start_truncated_and_later_feed_forward_blocks_smaller():
    backbone = fresh("ltg-bert", {"model.width": 128, "model.feed_forward": 256})
    limit = 2 * math.sqrt(2 / (5 * 128))
    for number, layer in enumerate(backbone.layers, 1):
        assert layer.attention.out.weight.abs().max().item() == pytest.approx(limit, rel=0.01)
        for matrix in layer.feed_forward.parameters():
            assert matrix.abs().max().item() == pytest.approx(limit / (2 * number) ** 0.5, rel=0.01)


def test_elc_bert_starts_with_the_published_weights():
    weights = fresh("elc-base", {"model.layers": 12}).layer_weights()
    assert weights[1].tolist() == pytest.approx([0.269, 0.731], abs=1e-3)
    assert weights[11][-1].item() == pytest.approx(0.198, abs=1e-3)
    assert fresh("elc-zero").layer_weights()[1].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("internal_residual", "is_equal"), [(True, True), (False, False)])
def test_elc_bert_with_weights_of_one_is_ltg_bert(internal_residual, is_equal):
    ltg = tiny_learner("ltg-bert")
    elc = fresh("elc-weighted-output", {"model.internal_residual": internal_residual})
    elc.load_state_dict(ltg.backbone.state_dict(), strict=False)
    elc.layer_weights = lambda: [torch.ones_like(logits) for logits in elc.mixing]
    rows = pack(random_examples(ltg), CPU)
    assert torch.allclose(elc(rows), ltg.backbone(rows), atol=1e-4) == is_equal


def test_a_fresh_gpt_bert_is_a_plain_residual_stack():
    backbone, examples = fresh("gpt-bert"), random_examples(tiny_learner(), (12,))
    literal = Literal(backbone)
    plain = literal.residual_stack(backbone.layers, literal.embed(examples.inputs))
    torch.testing.assert_close(backbone(pack(examples, CPU)), plain, rtol=0, atol=1e-4)


def test_the_bootstrap_loss_is_the_published_one():
    learner = tiny_learner("boot-bert")
    examples = random_examples(learner, (30,))
    gaps, intact = examples.weights > 0, torch.from_numpy(examples.targets)
    student, teacher = Literal(learner.backbone), Literal(learner.teacher)
    decoded = student.boot_decoder(torch.from_numpy(examples.inputs))[gaps]
    e = (learner.latent_head(decoded) - teacher.norm(teacher.boot_encoder(intact))[gaps]).abs()
    tokens = F.cross_entropy(student.head(decoded), intact[gaps])
    expected = torch.where(e < 1, e**2 / 2, e - 0.5).mean() + 0.1 * tokens
    torch.testing.assert_close(learner(examples), expected, rtol=0, atol=1e-5)


def test_the_mean_teacher_follows_the_student_without_dropout():
    learner = tiny_learner("boot-bert").train()
    before = learner.teacher.embedding.weight.clone()
    learner.after_step(0.25)
    expected = 0.997 * before + 0.003 * learner.backbone.embedding.weight
    torch.testing.assert_close(learner.teacher.embedding.weight, expected, rtol=0, atol=1e-6)
    assert not learner.teacher.training


def test_layer_weights_make_a_heat_map():
    table = np.array(tiny_learner("elc-weighted-output").model.layer_weights())
    assert (np.isnan(table) == np.triu(np.ones((3, 3)), 1)).all()
    assert np.nansum(table, 1) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("decays", [False, True])
def test_bootbert_may_decay_the_gains_of_its_two_final_norms(decays):
    train_step = tiny_train_step("boot-bert", {"objective.decay_final_norms": decays})
    groups = [g for each in train_step.optimizer.optimizers for g in each.param_groups]
    decayed = {p for group in groups if group["decays"] for p in group["params"] if p.ndim == 1}
    names = {name for name, p in train_step.learner.backbone.named_parameters() if p in decayed}
    assert names == ({"encoder_norm.weight", "decoder_norm.weight"} if decays else set())
