"""The GPU's path, as far as a CPU can check it. With a GPU, these run there too."""

from dataclasses import replace

import pytest
import torch
from tiny import (
    CPU,
    VARIANTS,
    gradients_of,
    random_batch,
    random_examples,
    tiny_learner,
    tiny_recipe,
    tiny_train_step,
    train_tiny,
)
from torch._dynamo.testing import CompileCounter

from firstwords.core.errors import InputError
from firstwords.pretraining.objectives.static_loss import StaticLoss
from firstwords.text.batches.sampler import BatchSampler
from firstwords.training.device import Runtime
from firstwords.training.loop import prefetched
from firstwords.training.optimizers import CombinedOptimizer
from firstwords.training.schedule import Schedule
from firstwords.training.step import TrainStep

STATIC = [
    "roberta",
    "gpt-bert",
    "elc-weighted-output",
    "gpt2",
    "opt-alibi",
    "llama",
    "sprint-masked",
]
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def static_train_step(variant, changes=None, device=CPU, **options):
    learner = tiny_learner(variant, changes)
    settings = tiny_recipe(variant, changes).train
    runtime = replace(Runtime.resolve(settings, CPU, learner), device=device, compiled=True)
    return TrainStep(learner, settings, runtime, 0, StaticLoss(learner, device, **options))


def outcome(train_step, seed=0):
    loss = train_step.gradients(random_examples(train_step.learner, seed=seed), 0)
    return {name: t.cpu() for name, t in {"loss": loss, **gradients_of(train_step.module)}.items()}


def batches(train_step, count):
    lengths = [[40, *range(1 + n % 3, 30)] for n in range(count)]
    return [random_batch(train_step.learner.model.tokenizer, each, 0) for each in lengths]


@pytest.mark.parametrize("variant", STATIC)
def test_one_graph_gives_the_plain_gradients(variant):
    changes = {"train.micro_batch_tokens": 1000}
    train_step = static_train_step(variant, changes, backend="eager", fullgraph=True)
    plain = outcome(tiny_train_step(variant, changes))
    torch.testing.assert_close(outcome(train_step), plain, rtol=1e-4, atol=1e-5)


def test_the_backward_pass_compiles_too_with_dropout_and_bf16():
    changes = {"model.dropout": 0.1, "train.precision": "bf16", "model.layers": 1}
    train_step = static_train_step("gpt-bert", changes, backend="aot_eager", fullgraph=True)
    assert all(value.isfinite().all() and value.any() for value in outcome(train_step).values())


def test_other_batches_and_rates_need_no_new_graph():
    counter = CompileCounter()
    train_step = static_train_step("gpt-bert", backend=counter)
    for step, batch in enumerate(batches(train_step, 12)):
        train_step.step(batch, step, 12)
    assert counter.frame_count == 1


@pytest.mark.parametrize("optimizer", ["lamb", "muon"])
def test_no_value_is_read_back_in_a_step(optimizer, monkeypatch):
    """Tensors on the meta device have no values, so a step that needs one fails."""
    monkeypatch.setattr(Runtime, "autocast", lambda self: torch.autocast("cpu", enabled=False))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    monkeypatch.setattr(CombinedOptimizer, "_adamw", lambda self, groups: torch.optim.AdamW(groups))
    changes = {"train.optimizer": optimizer, "train.micro_batch_tokens": 400, "model.layers": 1}
    train_step = static_train_step("gpt-bert", changes, torch.device("meta"))
    report = train_step.step(batches(train_step, 1)[0], 3, 10)
    with pytest.raises(NotImplementedError, match="meta"):
        report.loss_and_norm.tolist()


def test_prefetched_inputs_equal_those_made_in_turn():
    train_step = tiny_train_step("gpt-bert")
    made = batches(train_step, 6)

    class Listed:
        steps, batch = len(made), staticmethod(made.__getitem__)

    def inputs(ahead):
        with prefetched(train_step, BatchSampler(None, [Listed()]), ahead) as prepare:
            # The total changes on the way, as with --minutes.
            schedules = [Schedule.of(train_step.settings, total) for total in (4, 4, 4, 6, 6, 6)]
            return [prepare(*each).examples.inputs.tolist() for each in enumerate(schedules)]

    assert inputs(True) == inputs(False)


def test_what_cannot_be_compiled_is_refused_or_left_plain(corpus, tmp_path):
    unsuited = {name for name in VARIANTS if not StaticLoss.suits(tiny_learner(name))}
    assert unsuited == {"boot-bert", "t5"}
    with pytest.raises(InputError, match="Set it to auto"):
        train_tiny(corpus, tmp_path, "t5", {"train.compile": True})


@on_a_gpu
@pytest.mark.parametrize("variant", ["gpt-bert", "llama"])
def test_graphs_on_a_gpu_give_the_gradients_of_the_cpu(variant):
    changes = {"train.precision": "fp32", "train.micro_batch_tokens": 60}
    train_step = static_train_step(variant, changes, torch.device("cuda"))
    plain = tiny_train_step(variant, changes)
    for seed in range(5):
        torch.testing.assert_close(
            outcome(train_step, seed), outcome(plain, seed), rtol=1e-2, atol=1e-3
        )


@on_a_gpu
def test_a_step_never_waits_for_the_gpu():
    train_step = static_train_step("gpt-bert", {"train.optimizer": "lamb"}, torch.device("cuda"))
    try:
        for step, batch in enumerate(batches(train_step, 10)):
            torch.cuda.set_sync_debug_mode("error" if step > 5 else "default")
            report = train_step.step(batch, step, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert report.loss_and_norm.isfinite().all()
