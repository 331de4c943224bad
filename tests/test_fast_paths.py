"""Each hand-written pass equals the plain expression that it stands for."""

import pytest
import torch
import torch.nn.functional as F
from tiny import CPU, VARIANTS, gradients_of, random_examples, tiny_learner, tiny_stepper

from firstwords.models import linear
from firstwords.models.attention import Attention
from firstwords.models.dropout import Dropout
from firstwords.models.rows import pack
from firstwords.objectives import head_loss


def assert_same_function(fast, plain, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outcomes = []
    for function in (fast, plain):
        torch.manual_seed(0)
        output = function(*inputs)
        torch.manual_seed(1)
        outcomes.append([output, *torch.autograd.grad(output, inputs, torch.randn_like(output))])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)


@pytest.fixture
def rounded_rows(monkeypatch):
    """The path of AMD's CPUs, on any CPU."""
    if not linear.onednn_is_better():
        monkeypatch.setattr(linear, "onednn_is_better", lambda: True)
        monkeypatch.setattr(linear, "_bf16_permitted", torch.enable_grad)
    monkeypatch.setattr(linear, "LEAST_WORK", 1)


@pytest.mark.parametrize("rows", [1, 61, 64, 333])
def test_linear_with_rounded_rows(rounded_rows, rows):
    assert_same_function(linear.linear, F.linear, (rows, 96), (80, 96), (80,))


def test_linear_leaves_the_precision_of_other_code_alone():
    before = torch.get_float32_matmul_precision()
    linear.linear(torch.randn(300, 256), torch.randn(256, 256, requires_grad=True)).sum().backward()
    assert torch.get_float32_matmul_precision() == before


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_equals_plain_autograd(variant, request, monkeypatch):
    learner = tiny_learner(variant)
    examples = random_examples(learner, (100, 3, 100, 90, 100, 100, 100, 100, 100))
    monkeypatch.setattr(linear, "LEAST_WORK", 2**62)
    learner(examples).backward()
    plain = gradients_of(learner)
    request.getfixturevalue("rounded_rows")
    monkeypatch.setitem(head_loss.LOGITS_AT_ONCE, "cpu", 1)
    tiny_stepper(variant, learner=learner).gradients(examples, 0)
    torch.testing.assert_close(gradients_of(learner), plain, rtol=1e-4, atol=1e-5)


def test_attention_with_dropout_and_a_learned_bias():
    rows = pack(random_examples(tiny_learner()), CPU)
    count, length = rows.allowed.shape[:2]

    def fast(stack, bias):
        attention = Attention(rows, 2, Dropout(0.3, training=True))
        return attention.mix([stack], bias + attention.bias)

    def plain(stack, bias):
        scores = stack[0] @ stack[1].mT / 4 + bias
        probabilities = scores.masked_fill(~rows.allowed[:, None], -torch.inf).softmax(-1)
        return Dropout(0.3, training=True)(probabilities) @ stack[2]

    assert_same_function(fast, plain, (3, count, 2, length, 16), (count, 2, length, length))


def test_dropout_added_to_a_residual():
    assert_same_function(
        lambda residual, x: Dropout(0.2, training=True).add(residual, x),
        lambda residual, x: residual + Dropout(0.2, training=True)(x),
        (7, 9),
        (7, 9),
    )


def test_dropout_has_its_rate_keeps_the_mean_and_never_repeats():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.1, training=True), torch.ones(1000, 1000)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert first.mean().item() == pytest.approx(1, abs=0.002)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=0.001)
    assert Dropout(0.1, training=False)(ones) is ones
