"""The loop: its arithmetic, and what happens when a run goes wrong."""

import errno
import math
import os
import signal

import pytest
import torch
from processes import OBJECTIVE_CASES, RESUMABLE, start, step_gradients
from tiny import (
    VARIANTS,
    assert_same_run,
    log_of,
    signal_at,
    tiny_flags,
    train_tiny,
    weights_of,
)

from firstwords import FirstwordsError, InputError
from firstwords.core.errors import Stopped
from firstwords.core.runs import Run
from firstwords.pretraining.objectives.objective import Learner
from firstwords.training import checkpoints, device


@pytest.fixture(scope="module")
def undisturbed(corpus, tmp_path_factory):
    return train_tiny(corpus, tmp_path_factory.mktemp("run"), changes=RESUMABLE, steps=40).run


@pytest.fixture
def resume(corpus, undisturbed, tmp_path, capsys):
    def resume_from(step):
        train_tiny(corpus, tmp_path, changes=RESUMABLE, steps=40)
        assert f"Resuming from the checkpoint at step {step}." in capsys.readouterr().err
        assert_same_run(tmp_path, undisturbed)

    return resume_from


@pytest.mark.parametrize("case", OBJECTIVE_CASES)
def test_micro_batches_give_the_gradient_of_the_whole(case):
    torch.testing.assert_close(step_gradients(case, 60), step_gradients(case), rtol=1e-5, atol=1e-5)


def test_batches_without_a_target_do_not_lower_the_logged_loss(tmp_path):
    (tmp_path / "a.txt").write_text("no\nhi\nok\n")
    changes = {"train.batch_size": 1, "train.lr": 1e-9, "train.log_steps": 10}
    run = train_tiny(tmp_path / "a.txt", tmp_path / "run", changes=changes, steps=200).run
    losses = [row["loss"] for row in log_of(run)]
    assert len(losses) > 15
    assert losses == pytest.approx([math.log(281)] * len(losses), abs=0.4)


@pytest.mark.parametrize("variant", [*VARIANTS, "distilled"])
def test_a_stop_and_a_resume_change_nothing(variant, corpus, run, tmp_path, monkeypatch):
    flags = {"variant": "ltg-bert", "teachers": run} if variant == "distilled" else {}
    # Large batches come round to the same tokens again, where masking may have a memory.
    changes = {**RESUMABLE, "train.batch_size": 100 if variant == "gpt-bert" else 8}

    def train(name):
        return train_tiny(corpus, tmp_path / name, changes=changes, steps=40, **how)

    how = {"variant": variant, **flags}
    whole = train("whole")
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="step 17"):
        signal_at(patch, 17)
        train("resumed")
    assert train("resumed").words_seen == whole.words_seen
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(number, cli, corpus, resume, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        signal_at(patch, 17, number)
        outcome = cli("train", corpus, "--out", tmp_path, "--steps", 40, *tiny_flags(RESUMABLE))
    assert outcome.code == 128 + number
    assert "saved at step 17" in outcome.err
    resume(17)


def test_a_second_sigterm_does_not_break_the_save(corpus, resume, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stopped, match="saved at step 17"):
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal_at(patch, 17, signal.SIGTERM)
        signal_at(patch, 17, signal.SIGTERM)
        try:
            train_tiny(corpus, tmp_path, changes=RESUMABLE, steps=40)
        finally:
            signal.signal(signal.SIGTERM, before)
    resume(17)


def test_a_kill_during_a_save_loses_only_that_save(corpus, resume, tmp_path):
    assert start("killed_in_the_second_save", corpus, tmp_path).wait(300) == -signal.SIGKILL
    assert list(tmp_path.rglob(".*.partial"))
    resume(10)
    assert not list(tmp_path.rglob(".*.partial"))


def test_a_truncated_checkpoint_is_passed_over(corpus, resume, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 25)
        train_tiny(corpus, tmp_path, changes=RESUMABLE, steps=40)
    os.truncate(tmp_path / "checkpoints" / "step-000000025.pt", 5000)
    resume(20)


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(corpus, resume, tmp_path, monkeypatch):
    sync = os.fsync

    def full_at_the_second_save(descriptor):
        if list(tmp_path.glob("checkpoints/step-*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(FirstwordsError, match="No space left"):
        patch.setattr(os, "fsync", full_at_the_second_save)
        train_tiny(corpus, tmp_path, changes=RESUMABLE, steps=40)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
    resume(10)


def test_running_out_of_memory_shrinks_only_the_micro_batch(corpus, tmp_path, monkeypatch, capsys):
    changes, forward = {"train.epsilon": 1e-4}, Learner.forward
    roomy = train_tiny(corpus, tmp_path / "roomy", changes=changes, steps=5)

    def cramped_forward(self, examples):
        if len(examples.inputs) > 30:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(self, examples)

    monkeypatch.setattr(Learner, "forward", cramped_forward)
    cramped = train_tiny(corpus, tmp_path / "cramped", changes=changes, steps=5)
    assert "Out of memory: the same batch" in capsys.readouterr().err
    torch.testing.assert_close(weights_of(cramped.run), weights_of(roomy.run), rtol=0, atol=1e-5)


def test_divergence_names_the_step_and_keeps_a_good_checkpoint(corpus, tmp_path):
    changes = {"train.lr": 1e12, "train.checkpoint_steps": 1}
    with pytest.raises(FirstwordsError, match=r"step \d+.*train\.lr is 1e\+12.*is kept"):
        train_tiny(corpus, tmp_path, changes=changes, steps=100)
    kept = checkpoints.Checkpoints(tmp_path / "checkpoints").load()
    assert all(weight.isfinite().all() for weight in kept["weights"].values())
    assert not (tmp_path / "model").exists()


def test_a_second_writer_is_kept_out(corpus, tmp_path):
    with Run(tmp_path).locked(), pytest.raises(InputError, match="Another process"):
        train_tiny(corpus, tmp_path, steps=1)


def test_the_stored_recipe_repeats_the_run(corpus, undisturbed, cli, tmp_path):
    assert not cli("train", corpus, "--out", tmp_path, "--recipe", undisturbed / "recipe.yaml").code
    assert_same_run(tmp_path, undisturbed)


@pytest.mark.parametrize(
    ("features", "width", "taken"),
    [
        ("amx_bf16", 256, True),
        ("avx512_bf16 sse4a", 256, True),
        ("amx_bf16", 96, False),
        ("avx512_bf16", 256, False),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_pays(monkeypatch, features, width, taken):
    monkeypatch.setattr(device, "cpu_features", lambda: dict.fromkeys(features.split(), True))
    assert device.uses_bf16("auto", torch.device("cpu"), width) == taken


@pytest.mark.parametrize("name", ["cuda", "mps"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_an_accelerator_trains_as_the_cpu_does(name, variant, corpus, tmp_path):
    if not getattr(torch, name).is_available():
        pytest.skip(f"there is no {name} device")
    losses = [
        train_tiny(corpus, tmp_path / where, variant, steps=30, device=where).held_out_loss
        for where in ("cpu", name)
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
