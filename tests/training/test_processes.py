"""Training in several processes."""

import json
import signal
import subprocess
import sys

import pytest
import torch
from labelled import write_task
from processes import OBJECTIVE_CASES, SHARED, start_two, step_gradients
from tiny import log_of, signal_at, tiny_flags, train_tiny, weights_of

from firstwords.core.errors import Stopped


def torchrun(*arguments):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", "-m", "firstwords"]
    done = subprocess.run(
        [*command, *map(str, arguments), "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def assert_alike(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=1e-4)
    losses = [[row["loss"] for row in log_of(run) if "loss" in row] for run in (first, second)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


@pytest.fixture(scope="module")
def alone(corpus, tmp_path_factory):
    return train_tiny(corpus, tmp_path_factory.mktemp("run"), changes=SHARED, steps=40).run


def test_two_processes_give_the_gradient_of_one(tmp_path):
    assert start_two("save_gradients", tmp_path) == [0, 0]
    alone = {case: step_gradients(case) for case in OBJECTIVE_CASES}
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), alone, rtol=1e-5, atol=1e-5)


def test_two_go_on_from_the_checkpoint_of_one(corpus, suite, alone, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 5)
        train_tiny(corpus, tmp_path, changes=SHARED, steps=40)
    flags = ["--out", tmp_path, "--steps", 40, "--eval", suite, *tiny_flags(SHARED)]
    result, messages = torchrun("train", corpus, *flags)
    assert messages.count("Resuming from the checkpoint at step 5.") == 1
    assert len(result["results"]) == 1
    assert_alike(tmp_path, alone)


@pytest.mark.parametrize(
    ("victim", "number", "saved"),
    [(1, signal.SIGKILL, 16), (0, signal.SIGKILL, 10), (1, signal.SIGTERM, 17)],
)
def test_one_goes_on_after_one_of_two_was_killed(
    victim, number, saved, corpus, alone, tmp_path, capsys
):
    assert all(start_two("train_until_signal", corpus, tmp_path, victim, int(number)))
    train_tiny(corpus, tmp_path, changes=SHARED, steps=40)
    assert f"Resuming from the checkpoint at step {saved}." in capsys.readouterr().err
    assert_alike(tmp_path, alone)


def test_two_fine_tune_as_one(alone, cli, tmp_path):
    data = write_task(tmp_path, "qa", 60)  # its head has no dropout
    command = ["finetune", alone, "--task=qa", "--train", data, "--dev", data, "--epochs", 2]
    command += ["--set=train.epsilon=1e-4"]
    assert cli(*command, "--out", tmp_path / "one").code == 0
    torchrun(*command, "--out", tmp_path / "two")
    assert_alike(tmp_path / "one", tmp_path / "two")
