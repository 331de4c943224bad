"""What the tests run in other processes."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from tiny import gradients_of, random_examples, tiny_learner, tiny_stepper, train_tiny

OBJECTIVE_CASES = ["roberta", "gpt2", "gpt-bert", "boot-bert", "t5", "distilled"]
RESUMABLE = {"model.dropout": 0.1, "train.checkpoint_steps": 10, "train.log_steps": 3}


def step_gradients(case, micro_batch_tokens=1000):
    changes = {"train.micro_batch_tokens": micro_batch_tokens, "distill.reduction": "input-sum"}
    if case == "distilled":
        learner = tiny_learner("llama", changes, teachers={"a": tiny_learner("gpt2").model})
        stepper = tiny_stepper("llama", changes, learner)
    else:
        stepper = tiny_stepper(case, changes)
    loss = stepper.gradients(random_examples(stepper.learner, (5, 100), seed=2), 0)
    return {"loss": loss, **gradients_of(stepper.module)}


def as_one_of_two(folder, rank):
    store = dist.FileStore(str(Path(folder, "store")), 2)
    dist.init_process_group("gloo", store=store, rank=int(rank), world_size=2)
    torch.save({case: step_gradients(case) for case in OBJECTIVE_CASES}, Path(folder, rank))
    dist.destroy_process_group()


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
