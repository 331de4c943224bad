"""What the tests run in other processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny import gradients_of, random_examples, signal_at, tiny_learner, tiny_train_step, train_tiny

from firstwords.training.step import process_share

OBJECTIVE_CASES = ["roberta", "gpt2", "gpt-bert", "boot-bert", "t5", "distilled"]
RESUMABLE = {"model.dropout": 0.1, "train.checkpoint_steps": 10, "train.log_steps": 3}
# Without dropout, which each process draws for itself.
SHARED = {**RESUMABLE, "model.dropout": 0.0, "train.epsilon": 1e-4}


def step_gradients(case, micro_batch_tokens=1000):
    changes = {"train.micro_batch_tokens": micro_batch_tokens, "distill.reduction": "input-sum"}
    if case == "distilled":
        learner = tiny_learner("llama", changes, teachers={"a": tiny_learner("gpt2").model})
        train_step = tiny_train_step("llama", changes, learner)
    else:
        train_step = tiny_train_step(case, changes)
    loss = train_step.gradients(
        process_share(random_examples(train_step.learner, (5, 100), seed=2)), 0
    )
    return {"loss": loss, **gradients_of(train_step.module)}


def start(*arguments, **environment):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, **environment})


def start_two(*arguments):
    """Start two workers as torchrun would, let each end by itself, and return their exit codes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    workers = [start(*arguments, **shared, RANK=rank, LOCAL_RANK=rank) for rank in "01"]
    return [worker.wait(300) for worker in workers]


def save_gradients(folder):
    gradients = {case: step_gradients(case) for case in OBJECTIVE_CASES}
    torch.save(gradients, Path(folder, os.environ["RANK"]))


def train_until_signal(corpus, out, victim, number):
    if os.environ["RANK"] == victim:
        signal_at(pytest.MonkeyPatch(), 17, int(number))
    train_tiny(corpus, out, changes=SHARED, steps=40)


def killed_in_the_second_save(corpus, out):
    replace = Path.replace

    def die_or_replace(partial, path):
        if path.name == "step-000000020.pt":
            os.truncate(partial, 1000)
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(partial, path)

    Path.replace = die_or_replace
    train_tiny(corpus, out, changes=RESUMABLE, steps=40)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
