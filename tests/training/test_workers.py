"""Splitting the batch over cores changes only rounding, and nothing depends on timing."""

import json
import subprocess
import sys
from contextlib import nullcontext

import psutil
import pytest
import torch
from labelled import write_task
from tiny import (
    CPU,
    assert_same_run,
    random_batch,
    signal_at,
    tiny_learner,
    tiny_recipe,
    train_tiny,
)

import firstwords
import firstwords.extend
from firstwords.core.errors import FirstwordsError, Stopped
from firstwords.models.linear import cpu_features
from firstwords.pretraining.learner import new_train_step
from firstwords.training import workers
from firstwords.training.gradients import GradientBuffer
from firstwords.training.parallel_step import ParallelTrainStep
from firstwords.training.workers import POOL

LARGE_BATCH = {"train.batch_size": 100}
LENGTHS = [3, 50, 9, 21, 5, 33] * 14
# One of each optimizer, and tables that are sparse, dense and both.
VARIANTS = [
    "sprint",
    "sprint-windowed",
    "sprint-masked",
    "llama",
    "ltg-bert",
    "gpt-bert",
    "t5",
    "lstm",
]


@pytest.fixture(scope="module", autouse=True)
def started_workers():
    """Starting a worker takes seconds, so these tests share one, which is ready for their steps."""
    stop = POOL.stop
    POOL.resize(1)
    POOL.wait_until_started()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(POOL, "stop", lambda: None)
        yield
    stop()


def trained(variant, threads, changes=None, steps=4, is_alone=False):
    changes = {**LARGE_BATCH, "train.threads": threads, **(changes or {})}
    learner = tiny_learner(variant, changes)
    train_step = new_train_step(learner, tiny_recipe(variant, changes), CPU)
    assert isinstance(train_step, ParallelTrainStep) == (threads > 1)
    metrics = []
    with train_step.running():
        for step in range(steps):
            with train_step.on_one_core() if is_alone else nullcontext():
                batch = random_batch(learner.model.tokenizer, LENGTHS, step)
                metrics.append(train_step.step(batch, step, 10).loss_and_norm)
    return torch.stack(metrics), train_step.state_dict()


@pytest.mark.parametrize(
    ("variant", "clip"), [*((each, 0.5) for each in VARIANTS), ("sprint-windowed", None)]
)
def test_two_cores_train_as_one_up_to_rounding(variant, clip):
    # A large epsilon keeps Adam from blowing up the rounding of a gradient that is nearly zero.
    changes = {"model.dropout": 0, "train.epsilon": 1e-3, "train.clip": clip}
    (one, of_one), (two, of_two) = (trained(variant, threads, changes) for threads in (1, 2))
    torch.testing.assert_close(two, one, rtol=1e-4, atol=0)
    for part in ("weights", "average"):
        torch.testing.assert_close(of_two[part], of_one[part], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_makes_no_difference_which_process_takes_a_task(variant, monkeypatch):
    changes = {"model.dropout": 0.1}
    if variant == "sprint" and cpu_features().get("avx2"):
        changes["train.precision"] = "int16"
    by_main = trained(variant, 2, changes, is_alone=True)

    def by_the_worker_alone(original, replica, method, calls):
        queued = [workers._Call(replica, method, each, workers.Future()) for each in calls]
        for call in reversed(queued):
            POOL._calls.put(call)
        return [call.result.result(timeout=60) for call in queued]

    monkeypatch.setattr(POOL, "map", by_the_worker_alone)
    metrics, state = trained(variant, 2, changes)
    assert torch.equal(metrics, by_main[0])
    torch.testing.assert_close(state["weights"], by_main[1]["weights"], rtol=0, atol=0)
    for ours, theirs in zip(state["optimizers"], by_main[1]["optimizers"], strict=True):
        torch.testing.assert_close(ours["state"], theirs["state"], rtol=0, atol=0)


@pytest.mark.parametrize("rows", [0, 4, 5, None])
def test_a_gradient_comes_back_whole_whether_or_not_it_fits_its_buffer(rows):
    gradient = torch.arange(1.0, 28).view(9, 3)
    if rows is not None:
        gradient[rows:] = 0
        gradient = gradient.to_sparse(1)
    buffer = GradientBuffer.for_gradients(gradient.to_dense(), seen=[2])
    receipt = buffer.put(gradient)
    assert isinstance(receipt, int) == (rows in (0, 4))
    assert torch.equal(buffer.get(receipt).to_dense(), gradient.to_dense())


def test_a_resume_is_exact_and_may_take_other_threads(corpus, tmp_path, monkeypatch):
    def train(name, threads=2):
        return train_tiny(corpus, tmp_path / name, "sprint", LARGE_BATCH, steps=12, threads=threads)

    whole = train("whole")
    assert json.loads((whole.run / "run.json").read_text())["workers"] == 2
    for name in ("resumed", "other"):
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            signal_at(patch, 5)
            train(name)
    assert_same_run(whole.run, train("resumed").run)
    assert train("other", threads=1).held_out_loss == pytest.approx(whole.held_out_loss, abs=0.05)
    assert torch.get_num_threads() == 1


def test_two_cores_fine_tune_as_one(corpus, tmp_path):
    base = train_tiny(corpus, tmp_path / "base", "roberta", {"model.dropout": 0}, steps=1).run
    # RoBERTa's head for answers has no dropout, whose draws would differ.
    task, losses = write_task(tmp_path, "qa", 200), []
    for threads in (1, 2):
        changes = {"train.batch_size": 90, "train.threads": threads}
        out = tmp_path / str(threads)
        firstwords.finetune(base, "qa", out, train=task, epochs=3, set=changes)
        assert json.loads((out / "run.json").read_text())["workers"] == threads
        losses.append(json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("sprint", {"train.batch_size": 16}),
        ("boot-bert", LARGE_BATCH),
        ("sprint", {**LARGE_BATCH, "objective.kind": "test_workers:Own"}),
    ],
    ids=["a small batch", "a learner with state", "a user's code"],
)
def test_what_cannot_be_split_is_left_to_threads(variant, changes):
    changes = {**changes, "train.threads": 2}
    recipe = tiny_recipe(variant, changes)
    runtime = new_train_step(tiny_learner(variant, changes), recipe, CPU).runtime
    assert (runtime.threads, runtime.workers) == (2, 1)


class Own(firstwords.extend.Causal):
    """An objective that might keep state of its own."""


def test_too_little_shared_memory_costs_only_speed(monkeypatch, capsys):
    expected = trained("sprint", 2)[0]

    def refuse(tensor):
        raise RuntimeError("unable to allocate shared memory(shm) for file: No space left")

    monkeypatch.setattr(torch.Tensor, "share_memory_", refuse)
    assert torch.equal(trained("sprint", 2)[0], expected)
    assert capsys.readouterr().err.count("--shm-size") == 1


def test_an_error_in_a_worker_is_raised_and_a_killed_one_is_named():
    replica = workers.Replica.of({}, [torch.zeros(1)])

    def in_the_worker(*arguments):
        POOL._calls.put(call := workers._Call(replica, "pop", arguments, workers.Future()))
        return call.result.result(timeout=60)

    with pytest.raises(KeyError):
        in_the_worker("missing")
    assert in_the_worker("missing", 3) == 3
    psutil.Process(POOL._workers[0][0].pid).kill()
    POOL._workers[0][0].join()
    with pytest.raises(FirstwordsError, match="worker process was killed"):
        in_the_worker("missing", 3)


REPEATS = 60
SCRIPT = """
import os, signal, sys, psutil, firstwords
from firstwords.training.loop import TrainingLoop
from firstwords.training.workers import POOL

print("the script ran", flush=True)
step = TrainingLoop._step

def interrupted(loop, prepare):
    if loop.state.steps == 2:
        POOL.wait_until_started()
    if loop.state.steps == 6:
        print(*(process.pid for process, _ in POOL._workers), flush=True)
        os.killpg(0, signal.SIGINT)
    step(loop, prepare)

TrainingLoop._step = interrupted
try:
    firstwords.train(sys.argv[1], "run", size="tiny", steps=50, threads=2)
except KeyboardInterrupt as stop:
    print(stop)
POOL.resize(1)  # as after a trial, when an error keeps the run from starting
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_a_script_needs_no_main_guard_and_ctrl_c_saves_and_ends_the_workers(corpus, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "train.py").write_text(SCRIPT)
    # A corpus of many chunks starts workers of its own.
    (text := tmp_path / "text.txt").write_text(corpus.read_text() * REPEATS)
    (tmp_path / "pickle.py").write_text("raise SystemExit('the working folder was imported')")
    done = subprocess.run(
        [sys.executable, "scripts/train.py", text],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    ran, worker, stopped = done.stdout.splitlines()
    assert (ran, stopped.partition(".")[0]) == ("the script ran", "Stopped and saved at step 7")
    assert "Traceback" not in done.stderr and "was imported" not in done.stderr
    assert not psutil.pid_exists(int(worker))
