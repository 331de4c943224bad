"""What goes wrong on other people's devices, as far as a CPU can show it."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tiny import (
    CPU,
    assert_same_run,
    assert_same_weights,
    random_batch,
    signal_at,
    tiny_learner,
    tiny_recipe,
    train_tiny,
)

import firstwords
from firstwords.core.errors import FirstwordsError, Stopped
from firstwords.core.runs import Run
from firstwords.models import linear
from firstwords.pretraining import learner as learners
from firstwords.pretraining.objectives.static_loss import StaticLoss
from firstwords.training import device, loop, step
from firstwords.training.schedule import Schedule

TILED = {"objective.masking": "tiled-span"}


@pytest.fixture
def compiler(monkeypatch):
    """Has `auto` compile on a CPU, with the backend that a test gives."""
    real = torch.compile

    def use(backend):
        torch.compiler.reset()
        monkeypatch.setattr(
            torch, "compile", lambda f, **_: real(f, backend=backend) if backend else f
        )
        for module in ("training.device", "pretraining.learner", "pretraining.budget"):
            monkeypatch.setattr(
                f"firstwords.{module}.wants_compiling", lambda settings, _: bool(settings.compile)
            )

    return use


def test_no_verb_mixes_tensors_of_two_devices(corpus, suite, tmp_path):
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this version of PyTorch cannot register a device from Python")
    script = Path(__file__).with_name("on_a_pretend_device.py")
    path = os.pathsep.join([str(script.parents[1]), *sys.path])
    command = [sys.executable, script, tmp_path, corpus, suite]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr[-3000:]


def test_auto_goes_on_where_compiling_fails_and_true_says_so(compiler, corpus, tmp_path, capsys):
    def without_triton(graph, inputs):
        raise RuntimeError("Cannot find a working triton installation")

    compiler(None)
    how = {"steps": 3, "changes": {"model.dropout": 0.0}}
    plain = train_tiny(corpus, tmp_path / "plain", **how).run
    compiler(without_triton)
    capsys.readouterr()
    fallen_back = train_tiny(corpus, tmp_path / "auto", **how).run
    assert capsys.readouterr().err.count("working triton installation). Training goes on") == 1
    assert_same_weights(plain, fallen_back)
    assert not Run(fallen_back).record()["compiled"]
    with pytest.raises(FirstwordsError, match=r"Set train\.compile to auto"):
        train_tiny(corpus, tmp_path / "true", steps=3, changes={"train.compile": True})


def test_fixed_shapes_shrink_when_memory_runs_out(compiler, monkeypatch):
    compiler(None)
    real, sizes = StaticLoss.__call__, []

    def short_of_memory(self, packed):
        sizes.append(packed.ids.numel())
        if packed.ids.numel() > 300:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, packed)

    monkeypatch.setattr(StaticLoss, "__call__", short_of_memory)
    learner, recipe = tiny_learner(), tiny_recipe()
    train_step = learners.new_train_step(learner, recipe, CPU)
    batch, schedule = random_batch(learner.model.tokenizer, [20] * 40), Schedule.of(recipe.train, 9)
    first, made_ahead = (train_step.prepare(batch, number, schedule) for number in range(2))
    train_step.run(first)
    assert sizes[0] > 300 >= sizes[-1]
    sizes.clear()
    train_step.run(made_ahead)
    assert max(sizes) <= 300


def test_batches_made_ahead_count_their_targets_and_resume_alike(corpus, tmp_path, monkeypatch):
    how = {"changes": TILED | {"train.checkpoint_steps": 4}, "max_words": 300, "steps": 30}
    plain = train_tiny(corpus, tmp_path / "plain", "gpt-bert", **how).run
    real = loop.prefetched
    monkeypatch.setattr(loop, "prefetched", lambda step, sampler, _: real(step, sampler, True))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 13)
        train_tiny(corpus, tmp_path / "ahead", "gpt-bert", **how)
    assert_same_run(plain, train_tiny(corpus, tmp_path / "ahead", "gpt-bert", **how).run)


def test_compiling_is_no_training_time_and_only_the_chosen_size_is_compiled(
    compiler, corpus, tmp_path, monkeypatch
):
    compiler(None)
    real, widths, skipped = StaticLoss.__call__, set(), [0.0]

    def slow_to_compile(self, packed):
        widths.add(self.learner.model.architecture.width)
        skipped[0] += 1000 * self.must_compile(packed)
        return real(self, packed)

    monkeypatch.setattr(StaticLoss, "__call__", slow_to_compile)
    for name in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, name, lambda clock=getattr(time, name): clock() + skipped[0])  # noqa: B008
    done = firstwords.train(corpus, tmp_path / "run", minutes=0.01, set={"train.batch_tokens": 200})
    assert len(widths) == 1
    assert done.train_seconds < 1000 <= skipped[0]


def test_mps_is_chosen_only_when_asked_and_trains_on_fixed_shapes(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert device.choose_device() == CPU

    def on_the_cpu(learner, settings, runtime, seed, static):
        static.device = CPU
        return step.TrainStep(learner, settings, replace(runtime, device=CPU), seed, static)

    monkeypatch.setattr(learners, "train_step_for", on_the_cpu)
    learner, recipe = tiny_learner("sprint"), tiny_recipe("sprint")
    train_step = learners.new_train_step(learner, recipe, device.choose_device("mps"))
    shapes = set()
    learner.backbone.register_forward_pre_hook(lambda _, given: shapes.add(given[0].allowed.shape))
    for number in range(8):
        batch = random_batch(learner.model.tokenizer, [30, *range(10 - number, 20 - number)])
        train_step.step(batch, number, 8)
    assert (len(shapes), train_step.runtime.compiled) == (1, False)


def test_an_older_pytorch_learns_of_the_same_cpu_features(monkeypatch):
    if not hasattr(torch.cpu, "get_capabilities"):
        pytest.skip("this version of PyTorch has no answer to compare with")
    expected = linear.cpu_features()
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    found = linear.cpu_features()
    for name in ("avx2", "avx512_f", "avx512_bf16", "amx_bf16", "sse4a"):
        assert bool(found.get(name)) == bool(expected.get(name))
