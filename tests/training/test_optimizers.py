import math
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
import transformers
from torch import nn

from firstwords.training.averaging import WeightAverage
from firstwords.training.optimizers import CombinedOptimizer, orthogonalize
from firstwords.training.schedule import Schedule
from firstwords.training.settings import TrainSettings

LR, DECAY, EPSILON = 0.01, 0.1, 1e-6


def settings(**changes):
    usual = {"lr": LR, "weight_decay": DECAY, "epsilon": EPSILON, "schedule": "constant"}
    return TrainSettings(steps=1000, batch_size=1, **{**usual, **changes})


def trained_pair(chosen, make_plain_step):
    """Return two copies of a model, updated by our optimizer and by the plain one."""
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 16))
    plain = deepcopy(ours)
    optimizer, plain_step = CombinedOptimizer(ours, chosen), make_plain_step(plain)
    for step in range(6):
        for mine, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
            mine.grad = torch.randn_like(mine) * (0.01 if step % 2 else 1)
            theirs.grad = mine.grad.clone()
        norm = nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step(step, Schedule.of(chosen, 1000), norm)
        with torch.no_grad():
            plain_step()
    return ours, plain


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_table_gets_row_wise_rmsprop_at_its_own_rate(is_sparse):
    torch.manual_seed(0)
    table, chosen = (
        nn.Embedding(9, 8),
        settings(row_wise_lr_factor=0.5, betas=(0.9, 0.8), decay_embeddings=False),
    )
    optimizer = CombinedOptimizer(nn.Sequential(table, nn.Linear(8, 8)), chosen)
    expected, squares = table.weight.detach().double(), 0
    for step in range(6):
        gradient = torch.randn(9, 8) * (torch.rand(9, 1) < 0.5)
        norm = gradient.norm()
        clipped = gradient.double() / norm.clamp(min=1)
        squares = 0.8 * squares + 0.2 * clipped.square().mean(1, keepdim=True)
        direction = (clipped / (squares / (1 - 0.8 ** (step + 1))).sqrt()).nan_to_num()
        expected = expected - 0.5 * LR * direction
        table.weight.grad = gradient.to_sparse(1) if is_sparse else gradient
        optimizer.step(step, Schedule.of(chosen, 1000), norm)
    torch.testing.assert_close(table.weight.double(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("own", "decay"), [(0, DECAY), (0.3, 0.3)])
def test_a_tables_saved_up_decay_stays_within_two_percent_of_the_steps_own(own, decay):
    table, chosen = nn.Embedding(9, 8), settings(row_wise_lr_factor=0.5, row_wise_weight_decay=own)
    optimizer = CombinedOptimizer(nn.Sequential(table, nn.Linear(8, 8)), chosen)
    expected = table.weight.detach().clone()
    for step in range(400):
        table.weight.grad, expected = torch.zeros(9, 8), expected * (1 - 0.5 * LR * decay)
        optimizer.step(step, Schedule.of(chosen, 1000), torch.zeros(()))
        torch.testing.assert_close(table.weight, expected, rtol=0.021, atol=0)
    assert (1 - 0.5 * LR * decay) ** 400 < 0.9


def literal_adam(model, *, corrected, lamb):
    m, v, t = {}, {}, 0

    def step():
        nonlocal t
        t += 1
        for name, theta in model.named_parameters():
            m[name] = 0.9 * m.get(name, 0) + 0.1 * theta.grad
            v[name] = 0.999 * v.get(name, 0) + 0.001 * theta.grad**2
            first, second = (1 - 0.9**t, 1 - 0.999**t) if corrected else (1, 1)
            decay = 0 if name.endswith("bias") or (lamb and name == "0.weight") else DECAY
            u = m[name] / first / ((v[name] / second).sqrt() + EPSILON) + decay * theta
            theta -= LR * (theta.norm() / u.norm() if lamb and decay else 1) * u

    return step


@pytest.mark.parametrize(
    ("optimizer", "corrected"), [("adamw", True), ("adamw", False), ("lamb", True)]
)
def test_updates_equal_the_formulas(optimizer, corrected):
    lamb = optimizer == "lamb"
    chosen = settings(optimizer=optimizer, bias_correction=corrected, decay_embeddings=not lamb)
    ours, plain = trained_pair(chosen, lambda m: literal_adam(m, corrected=corrected, lamb=lamb))
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
def test_a_run_on_a_cpu_does_not_import_the_compiler(corpus, tmp_path):
    code = (
        "import sys, firstwords\n"
        "firstwords.train(*sys.argv[1:], size='tiny', steps=2, set={'train.compile': False})\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, corpus, tmp_path], check=True)


def test_batched_muon_equals_pytorchs_up_to_its_bf16():
    def theirs(model):
        matrices = [layer.weight for layer in model[1:]]
        return torch.optim.Muon(matrices, LR, DECAY, adjust_lr_fn="match_rms_adamw").step

    ours, plain = trained_pair(settings(optimizer="muon"), theirs)
    for mine, other in zip(ours[1:], plain[1:], strict=True):
        torch.testing.assert_close(mine.weight, other.weight, rtol=0, atol=1e-3)


def test_orthogonalising_applies_the_quintic_to_the_singular_values():
    matrices = torch.randn(3, 20, 8, generator=torch.Generator().manual_seed(0))
    u, s, vh = torch.linalg.svd(matrices.double(), full_matrices=False)
    s = s / s.norm(dim=-1, keepdim=True)
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    expected = (u * s[:, None] @ vh).float()
    torch.testing.assert_close(orthogonalize(matrices), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_schedules_equal_transformers(schedule):
    theirs = transformers.get_scheduler(schedule, torch.optim.SGD([torch.zeros(1)]), 100, 1000)
    ours = settings(schedule=schedule, warmup_steps=100)
    expected = [LR * theirs.lr_lambdas[0](step) for step in range(1000)]
    assert [Schedule.of(ours, 1000).lr(step) for step in range(1000)] == pytest.approx(expected)


def test_gpt_berts_schedule_has_its_floor_and_its_cool_down():
    ours = settings(schedule="cosine", warmup_share=0.016, final_lr_share=0.1, cooldown_share=0.016)
    middle = 0.1 + 0.45 * (1 + math.cos(math.pi * (700 - 16) / (1000 - 16)))
    found = [Schedule.of(ours, 1000).lr(step) / LR for step in (8, 700, 992)]
    assert found == pytest.approx([0.5, middle, 0.05])


def test_warm_up_shrinks_with_a_short_budget():
    chosen = settings(warmup_steps=24_000, warmup_share=0.0924)
    assert [chosen.warmup(total) for total in (260_000, 1000)] == [24_000, 92]


def test_weight_decay_rises_along_half_a_cosine():
    chosen = settings(weight_decay=0.02, final_weight_decay=0.2)
    decays = map(Schedule.of(chosen, 100).weight_decay, (0, 50, 100))
    assert list(decays) == pytest.approx([0.02, 0.11, 0.2])


def test_the_average_stands_in_for_the_weights_only_while_applied():
    weight = nn.Parameter(torch.zeros(1))
    average = WeightAverage([weight], 0.9)
    weight.data += 1
    average.update(step=1000)
    with average.applied():
        assert weight.item() == pytest.approx(0.1)
    assert weight.item() == 1
