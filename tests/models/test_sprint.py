"""The default model and its training step equal their plain definition in `reference_sprint`."""

from dataclasses import replace

import numpy as np
import pytest
import reference_sprint as reference
import torch
from tiny import gradients_of, padded, plain_train_step, random_batch, tiny_tokenizer

from firstwords.pretraining.learner import new_learner
from firstwords.pretraining.recipe import read_recipe, resolve
from firstwords.training.schedule import Schedule

LAYERS, HEADS, WINDOW, TOTAL_STEPS = 3, 3, 20, 200
LENGTHS = (9, 12, 40, 1, 17, 5, 36, 3, 45)
# Each recipe's optimizer, and its peak rate.
TEXTBOOK = {
    "laptop": (reference.DefaultOptimizer, 1e-2),
    "laptop-v1": (reference.LaptopOptimizer, 1e-2),
    "laptop-encoder": (reference.EncoderOptimizer, 8e-3),
    "laptop-encoder-v1": (reference.LaptopOptimizer, 8e-3),
}
# Only sizes and the precision change. The optimizer's settings are the recipes' own.
SMALL = {
    "model.layers": LAYERS,
    "model.heads": HEADS,
    "model.width": 24,
    "model.feed_forward": 40,
    "objective.rivals": 100,
    "train.micro_batch_tokens": 100,
    "train.precision": "fp32",
}

pytestmark = pytest.mark.parametrize("recipe", TEXTBOOK)


def new_train_step(recipe, changes=None):
    """Return the real training step, with noise on every weight, since many start as constants."""
    window = {} if recipe.endswith("v1") else {"model.window": WINDOW}
    settings = resolve(read_recipe(recipe), {**SMALL, **window, **(changes or {})})
    tokenizer = tiny_tokenizer().framed(settings.objective.framing)
    zipf = 1 / np.random.default_rng(0).permutation(np.arange(1, tokenizer.size + 1))
    learner = new_learner(settings, tokenizer, frequencies=zipf / zipf.sum())
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in learner.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
    return plain_train_step(learner, settings.train)


def prepared(train_step, batch, step):
    return train_step.prepare(batch, step, Schedule.of(train_step.settings, TOTAL_STEPS))


def new_batch(train_step, lengths=LENGTHS, seed=0):
    """Return sequences of unlike lengths, two of which begin alike and so can share states."""
    batch = random_batch(train_step.learner.model.tokenizer, lengths, seed)
    second = batch.lengths[0]
    batch.ids[second : second + 5] = batch.ids[:5]
    return batch


def weights_in_fp64(train_step):
    return {name: p.detach().double() for name, p in train_step.learner.backbone.named_parameters()}


def reference_logits(recipe, train_step, weights, examples):
    """Return the reference's [N, V] logits at the targets."""
    spell = reference.spelling_ids if recipe.endswith("v1") else reference.spelling_ids_with_stems
    spelling = spell(train_step.learner.model.tokenizer.token_texts())
    ids = padded(examples, examples.inputs, -1)  # [B, T]
    logits = reference.sprint_logits(
        weights,
        spelling,
        ids.clamp(min=0),
        ids >= 0,
        layers=LAYERS,
        heads=HEADS,
        causal="encoder" not in recipe,
        window=None if recipe.endswith("v1") else WINDOW,
    )
    return logits[padded(examples, examples.weights, 0) > 0]


def reference_loss_and_gradients(recipe, train_step, examples):
    weights = {
        name: weight.requires_grad_() for name, weight in weights_in_fp64(train_step).items()
    }
    logits = reference_logits(recipe, train_step, weights, examples)
    scored = examples.weights > 0
    targets = torch.from_numpy(examples.targets[scored])  # [N]
    if examples.rivals:
        negatives, log_inclusion = map(torch.from_numpy, examples.rivals)
        assert 0 < torch.isin(targets, negatives).sum() < len(targets)
        losses = reference.sampled_cross_entropy(logits, targets, negatives, log_inclusion)
    else:
        losses = reference.cross_entropy(logits, targets)
    loss = losses @ torch.from_numpy(examples.weights[scored]).double()
    loss.backward()
    return loss.item(), {name: weight.grad for name, weight in weights.items()}


def assert_close_by_name(actual, expected, tolerance):
    """Hold each tensor to a fraction of its own largest entry, which must not be zero."""
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        largest = tensor.abs().max().item()
        assert largest > 0, name
        assert (actual[name] - tensor).abs().max().item() <= tolerance * largest, name


@pytest.mark.parametrize("learning", [True, False], ids=["training", "inference"])
@pytest.mark.parametrize("everywhere", [True, False], ids=["all-tokens", "targets"])
def test_the_logits_equal_the_references(recipe, everywhere, learning):
    train_step = new_train_step(recipe)
    examples = prepared(train_step, new_batch(train_step), 0).examples
    if everywhere:
        examples = replace(examples, weights=np.ones_like(examples.weights))
    backbone = train_step.learner.backbone.train(learning)
    with torch.set_grad_enabled(learning):
        logits = backbone.logits(backbone.at_targets(examples))  # [N, V]
    expected = reference_logits(recipe, train_step, weights_in_fp64(train_step), examples)
    torch.testing.assert_close(logits.double(), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("negatives", [None, 100], ids=["full-softmax", "sampled-softmax"])
def test_the_loss_and_all_gradients_equal_the_references(recipe, negatives):
    train_step = new_train_step(recipe, {"objective.rivals": negatives})
    work = prepared(train_step, new_batch(train_step), 0)
    assert len(work.micro_batches) > 1
    assert (work.examples.rivals is None) == (negatives is None)
    loss, gradients = reference_loss_and_gradients(recipe, train_step, work.examples)
    assert train_step.gradients(work.examples, 0).item() == pytest.approx(loss, rel=1e-5)
    assert_close_by_name(gradients_of(train_step.learner.backbone), gradients, 1e-4)


def test_the_updates_equal_those_of_textbook_muon_and_adamw(recipe):
    """Momentum, the betas and clipping cancel out of a first update, so three are compared."""
    train_step = new_train_step(recipe)
    textbook, peak_lr = TEXTBOOK[recipe]
    optimizer = textbook(peak_lr, TOTAL_STEPS)
    norms = []
    # The steps lie in the warm-up, at the peak and in the decay. A small batch's gradient is large.
    for step, lengths in [(3, LENGTHS), (4, (9, 12)), (100, LENGTHS)]:
        batch, before = new_batch(train_step, lengths, seed=step), weights_in_fp64(train_step)
        examples = prepared(train_step, batch, step).examples
        loss, gradients = reference_loss_and_gradients(recipe, train_step, examples)
        expected = optimizer.changes(before, gradients, step)
        norms.append(reference.gradient_norm(gradients))

        report = train_step.step(batch, step, TOTAL_STEPS)
        changes = {
            name: after - before[name] for name, after in weights_in_fp64(train_step).items()
        }
        assert report.loss_and_norm.tolist() == pytest.approx([loss, norms[-1]], rel=1e-5)
        # Norms are compared because Adam magnifies the rounding of any gradient near zero.
        for name, change in expected.items():
            assert (changes[name] - change).norm() < 1e-3 * change.norm(), (step, name)
    assert max(norms) > 1, "no step is large enough to clip"
