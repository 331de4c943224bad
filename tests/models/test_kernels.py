"""The compiled CPU kernels equal the plain operations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import CPU, VARIANTS, gradients_of, random_examples, tiny_learner, tiny_recipe

from firstwords.models.dropout import Dropout
from firstwords.models.fused import FusedOps
from firstwords.models.int16_linear import int16_linear
from firstwords.models.linear import cpu_features
from firstwords.models.registry import use_kernels
from firstwords.models.rows import pack
from firstwords.models.sprint import SprintOps
from firstwords.pretraining.learner import new_train_step

FEATURES = ["spelling", "token_shift", "value_residual", "gated"]


def loss_and_gradients(learner, examples):
    learner.zero_grad()
    loss = learner(examples)
    loss.backward()
    return loss.detach(), {name: p.grad.to_dense() for name, p in learner.named_parameters()}


def assert_kernels_change_nothing(learner, examples, tolerance=2e-5):
    learner.backbone.training_ops = SprintOps
    plain_loss, plain = loss_and_gradients(learner, examples)
    use_kernels(learner)
    assert learner.backbone.training_ops is FusedOps
    loss, gradients = loss_and_gradients(learner, examples)
    torch.testing.assert_close(loss, plain_loss, rtol=tolerance, atol=0)
    for name, expected in plain.items():
        assert (gradients[name] - expected).norm() <= tolerance * expected.norm() + 1e-7, name


@pytest.mark.parametrize("without", [None, *FEATURES])
@pytest.mark.parametrize("variant", ["sprint", "sprint-windowed", "sprint-masked"])
def test_the_loss_and_all_gradients_equal_the_plain_ones(variant, without):
    changes = {
        "model.dropout": 0,
        "model.layers": 3,
        **({f"model.{without}": False} if without else {}),
    }
    learner = tiny_learner(variant, changes)
    assert_kernels_change_nothing(learner, random_examples(learner))


@pytest.fixture(scope="module")
def causal():
    return tiny_learner("sprint", {"model.dropout": 0, "objective.end_share": 1})


@settings(max_examples=25)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=12), st.integers(0, 99))
def test_any_prefix_trees_and_packed_rows_give_the_plain_gradients(causal, lengths, seed):
    examples = random_examples(causal, lengths, seed)
    # With three words, many inputs share a prefix.
    examples.inputs[:] = 50 + examples.inputs % 3
    assert_kernels_change_nothing(causal, examples, 1e-4)


def test_a_window_limits_both_directions_as_in_the_plain_path():
    learner = tiny_learner("sprint-masked", {"model.dropout": 0, "model.window": 5})
    assert_kernels_change_nothing(learner, random_examples(learner))


def test_a_head_size_that_fills_no_register_gives_the_plain_gradients():
    learner = tiny_learner("sprint", {"model.dropout": 0, "model.width": 15, "model.heads": 3})
    assert_kernels_change_nothing(learner, random_examples(learner))


def test_under_bf16_they_give_nearly_the_plain_gradients(causal):
    with torch.autocast("cpu", torch.bfloat16):
        assert_kernels_change_nothing(causal, random_examples(causal), 0.15)


def test_with_dropout_the_gradient_is_that_of_the_loss():
    """The two paths draw other masks, so this compares with a finite difference instead."""
    learner = tiny_learner("sprint", {"model.dropout": 0.3, "objective.rivals": None})
    use_kernels(learner)
    examples = random_examples(learner)

    def at_same_masks():
        torch.manual_seed(0)
        return loss_and_gradients(learner, examples)

    gradients = at_same_masks()[1]
    for name in ("query_key.weight", "value.weight", "gate"):
        weight = learner.get_parameter(name := f"backbone.layers.0.{name}")
        step, losses = 0.01 * gradients[name] / gradients[name].norm(), []
        for move in (step, -2 * step, step):
            weight.data += move
            losses.append(at_same_masks()[0].item())
        assert (losses[0] - losses[1]) / 0.02 == pytest.approx(
            gradients[name].norm().item(), rel=0.02
        )


def test_attention_is_dropped_out_at_the_given_rate_and_rescaled(causal):
    rows = pack(random_examples(causal, [60] * 20), torch.device("cpu"))
    layer = causal.backbone.layers[0]
    same_tokens = torch.ones(len(rows.ids), 32)
    with torch.no_grad():
        whole, dropped = (
            FusedOps(rows, causal.model.architecture, Dropout(rate, True)).attend(
                layer, same_tokens
            )
            for rate in (0, 0.25)
        )
    kept = (dropped / whole)[:, 0].numpy()
    assert kept.mean() == pytest.approx(1, abs=0.05)
    # A first token has one key, which is either dropped or scaled up.
    assert set(np.round(kept[rows.positions == 0], 2).tolist()) == {0, np.float32(1.33)}


def test_a_weight_that_is_no_number_reaches_the_loss():
    learner = tiny_learner("sprint")
    use_kernels(learner)
    for name in ("query_key", "up"):
        weight = learner.get_parameter(f"backbone.layers.0.{name}.weight")
        kept, weight.data[0, 0] = weight[0, 0].item(), torch.nan
        assert learner(random_examples(learner)).isnan()
        weight.data[0, 0] = kept


def test_scoring_uses_the_plain_operations(causal):
    use_kernels(causal)
    assert causal.eval().backbone._ops is SprintOps
    assert causal.train().backbone._ops is FusedOps


needs_avx2 = pytest.mark.skipif(not cpu_features().get("avx2"), reason="the CPU has no AVX2")


def product_and_gradients(linear, x, weight, gradient):
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    y = linear(x, weight)
    return y, *torch.autograd.grad(y, (x, weight), gradient)


@needs_avx2
@given(st.integers(64, 150), st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_int16_products_are_within_their_rounding_of_fp64(rows, inputs, outputs, seed):
    torch.manual_seed(seed)
    # Rows and columns of very different sizes, and some of zeros.
    x, weight, gradient = (
        torch.randn(a, b) * torch.randn(a, 1).mul(3).exp() * (torch.rand(b) > 0.1)
        for a, b in ((rows, 16 * inputs), (16 * outputs, 16 * inputs), (rows, 16 * outputs))
    )
    found = product_and_gradients(int16_linear, x, weight, gradient)
    operands = ((x, weight.T), (gradient, weight), (gradient.T, x))
    for product, (left, right) in zip(found, operands, strict=True):
        bound = 1e-4 * left.norm(dim=1)[:, None] * right.norm(dim=0)
        assert ((product - left.double() @ right.double()).abs() <= bound + 1e-20).all()


@needs_avx2
@pytest.mark.parametrize("rows", [64, 5001])
def test_int16_sums_do_not_overflow_where_all_terms_agree(rows):
    for x in (torch.ones(rows, 512), torch.eye(rows, 512)):
        operands = x, -x[:64], x[:, :64]
        expected = product_and_gradients(torch.nn.functional.linear, *operands)
        found = product_and_gradients(int16_linear, *operands)
        torch.testing.assert_close(found, expected, rtol=3e-3, atol=1e-6)


@needs_avx2
@pytest.mark.parametrize("odd", [torch.nan, torch.inf])
def test_int16_hides_no_overflow(odd):
    x = torch.ones(64, 16)
    x[3, 5] = odd
    assert not int16_linear(x, torch.ones(16, 16))[3].isfinite().any()


@needs_avx2
@pytest.mark.parametrize("variant", VARIANTS)
def test_int16_gives_nearly_the_gradients_of_fp32(variant):
    gradients = []
    for precision in ("fp32", "int16"):
        changes = {"train.precision": precision}
        learner = tiny_learner(variant, changes)
        train_step = new_train_step(learner, tiny_recipe(variant, changes), CPU)
        train_step.gradients(random_examples(learner, [40, 25, 60, 31] * 3), 0)
        gradients.append(torch.cat([g.flatten() for g in gradients_of(learner).values()]))
    # A ReLU whose input is rounded across zero flips a whole term.
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()
