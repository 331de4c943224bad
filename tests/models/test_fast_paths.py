"""Each hand-written pass equals the plain expression that it stands for."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from tiny import CPU, VARIANTS, gradients_of, random_examples, tiny_learner, tiny_train_step

from firstwords.models import linear
from firstwords.models.attention import Attention
from firstwords.models.dropout import Dropout
from firstwords.models.rows import pack
from firstwords.pretraining.objectives import head_loss
from firstwords.training.device import CHUNK_SIZES

every_path = pytest.mark.parametrize("path", ["plain", "rounded-rows"])


def assert_same_function(fast, plain, *shapes, tolerance=1e-4):
    """Compare outputs and gradients on random inputs of these shapes. Return `fast`'s output."""
    torch.manual_seed(2)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    outcomes = []
    for function in (fast, plain):
        torch.manual_seed(0)
        output = function(*inputs)
        torch.manual_seed(1)
        outcomes.append([output, *torch.autograd.grad(output, inputs, torch.randn_like(output))])
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)
    return outcomes[0][0]


def backward_name(output):
    """Return the name of the autograd node that made `output`, which tells the path taken."""
    return output.grad_fn.name()


def spy_on(monkeypatch, module, name):
    spy = Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, spy)
    return spy


def permitting_bf16_is_exact():
    """Return whether fp32 products stay exact when PyTorch may use bf16 for them.

    They do not on a CPU with bf16 matrix units.
    """
    x = torch.full((256, 256), 1 + 2**-20)
    with linear._bf16_permitted():
        return torch.equal(x @ torch.eye(256), x)


def force_path(monkeypatch, path):
    """Send fp32 linear layers of every size down one path, whatever this CPU would choose.

    The path with rounded rows is that of AMD's CPUs with AVX-512. All of our code on it runs on
    any CPU, although PyTorch hands the products to oneDNN only on some.
    """
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(linear, "onednn_is_better", lambda: path == "rounded-rows")
    if not permitting_bf16_is_exact():
        # The stand-in must leave the grad mode alone, since it runs inside autograd functions.
        monkeypatch.setattr(linear, "_bf16_permitted", nullcontext)


@every_path
@pytest.mark.parametrize("rows", [1, 61, 64, 333])
def test_linear_equals_pytorchs(monkeypatch, path, rows):
    force_path(monkeypatch, path)
    output = assert_same_function(linear.linear, F.linear, (rows, 96), (80, 96), (80,))
    assert (backward_name(output) == "_LinearBackward") == (path == "rounded-rows")


@pytest.mark.parametrize("rows", [1, 61, 64, 333])
def test_linear_in_bf16_rounds_its_rows_on_any_cpu(monkeypatch, rows):
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 1)
    fast, plain = (torch.autocast("cpu", torch.bfloat16)(f) for f in (linear.linear, F.linear))
    # bf16 has 8 significant bits, and the two round before and after adding the bias.
    output = assert_same_function(fast, plain, (rows, 96), (80, 96), (80,), tolerance=2**-5)
    assert output.dtype == torch.bfloat16
    assert backward_name(output) == "_LinearBackward"


def test_onednn_computes_the_products_where_it_is_chosen(capfd):
    if not linear.onednn_is_better():
        pytest.skip("fp32 products go through oneDNN only on an AMD CPU with AVX-512")
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        linear.linear(torch.randn(300, 256), torch.randn(256, 256))
    assert ",matmul," in capfd.readouterr().out
    assert_same_function(linear.linear, F.linear, (300, 256), (256, 256), (256,))


@pytest.mark.parametrize(
    ("features", "suits"),
    [("sse4a avx512_f", True), ("sse4a avx2", False), ("avx512_f", False), ("", False)],
)
def test_onednn_is_chosen_only_on_amd_with_avx512(monkeypatch, features, suits):
    monkeypatch.setattr(linear, "cpu_features", lambda: dict.fromkeys(features.split(), True))
    uncached = linear.onednn_is_better.__wrapped__
    assert uncached() == (suits and permitting_bf16_is_exact())


def test_small_products_take_the_plain_path(monkeypatch):
    monkeypatch.setattr(linear, "onednn_is_better", lambda: True)
    output = linear.linear(torch.randn(8, 16), torch.randn(16, 16, requires_grad=True))
    assert backward_name(output) != "_LinearBackward"


@pytest.mark.skipif(
    not hasattr(torch.backends.mkldnn, "matmul"),
    reason="this PyTorch has no setting for oneDNN alone",
)
def test_linear_leaves_the_precision_of_other_code_alone(monkeypatch):
    monkeypatch.setattr(linear, "onednn_is_better", lambda: True)
    permitted = spy_on(monkeypatch, linear, "_bf16_permitted")
    before = torch.get_float32_matmul_precision()
    before_in_onednn = torch.backends.mkldnn.matmul.fp32_precision
    linear.linear(torch.randn(300, 256), torch.randn(256, 256, requires_grad=True)).sum().backward()
    assert permitted.call_count == 2  # once forward and once backward
    assert torch.backends.mkldnn.matmul.fp32_precision == before_in_onednn
    assert torch.get_float32_matmul_precision() == before


@every_path
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_equals_plain_autograd(variant, path, monkeypatch):
    learner = tiny_learner(variant)
    examples = random_examples(learner, (100, 3, 100, 90, 100, 100, 100, 100, 100))
    in_layers = spy_on(monkeypatch, linear, "pad_rows")
    in_head = spy_on(monkeypatch, head_loss, "pad_rows")
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 2**62)
    learner(examples).backward()
    plain = gradients_of(learner)
    assert not in_layers.called
    assert not in_head.called

    force_path(monkeypatch, path)
    monkeypatch.setitem(CHUNK_SIZES, "cpu", CHUNK_SIZES["cpu"]._replace(logits=1))
    tiny_train_step(variant, learner=learner).gradients(examples, 0)
    torch.testing.assert_close(gradients_of(learner), plain, rtol=1e-4, atol=1e-5)
    assert in_layers.called == (path == "rounded-rows")
    # A sampled softmax does without the full output layer.
    assert in_head.called == (path == "rounded-rows" and not examples.rivals)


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

    shapes = (3, count, 2, length, 16), (count, 2, length, length)
    assert backward_name(assert_same_function(fast, plain, *shapes)) == "_MixBackward"


@pytest.mark.parametrize("path", ["hand-written", "fused"])
def test_attention_with_a_fixed_bias(monkeypatch, path):
    rows = pack(random_examples(tiny_learner()), CPU)
    count, length = rows.allowed.shape[:2]
    longest = length if path == "hand-written" else length - 1
    monkeypatch.setattr("firstwords.models.attention.MAX_UNFUSED_LENGTH", longest)

    def fast(stack):
        attention = Attention(rows, 2, Dropout(0.0, training=True))
        return attention.mix([stack], attention.bias)

    def plain(stack):
        scores = stack[0] @ stack[1].mT / 4  # [B, H, T, T]
        return scores.masked_fill(~rows.allowed[:, None], -torch.inf).softmax(-1) @ stack[2]

    output = assert_same_function(fast, plain, (3, count, 2, length, 16))
    assert (backward_name(output) == "_MixBackward") == (path == "hand-written")


def test_dropout_added_to_a_residual():
    output = assert_same_function(
        lambda residual, x: Dropout(0.2, training=True).add(residual, x),
        lambda residual, x: residual + Dropout(0.2, training=True)(x),
        (7, 9),
        (7, 9),
    )
    assert backward_name(output) == "_AddMaskedBackward"


def test_dropout_has_its_rate_keeps_the_mean_and_never_repeats():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.1, training=True), torch.ones(1000, 1000)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert first.mean().item() == pytest.approx(1, abs=0.002)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=0.001)
    assert Dropout(0.1, training=False)(ones) is ones
