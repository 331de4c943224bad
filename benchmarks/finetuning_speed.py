"""Fine-tuning a BabyBERTa beside transformers' padded loop, and the tree CRF's share of a step.

Both sides take the same tokenized batches, with dropout, clipping and fused AdamW, in fp32.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from machine import corpus_paths, hardware, print_row

import firstwords
from firstwords.finetuning.data import read_task_data
from firstwords.finetuning.features import Features
from firstwords.finetuning.learner import FeatureSampler, TaskLearner
from firstwords.finetuning.recipe import finetune_recipe
from firstwords.finetuning.run import PretrainedModel
from firstwords.finetuning.task_model import TaskModel, new_task_model
from firstwords.finetuning.tasks.named import TaskSetup, named_setups
from firstwords.hub.locate import model_config
from firstwords.models.linear import onednn_is_better, use_onednn
from firstwords.training.device import Runtime, choose_device
from firstwords.training.step import TrainStep

TURNS = 8
Step = Callable[[Features], object]


def ours(
    start: PretrainedModel, setup: TaskSetup, changes: dict[str, Any]
) -> tuple[TaskModel, FeatureSampler, Step]:
    config, changes = model_config(start.folder), {"train.precision": "fp32", **changes}
    recipe = finetune_recipe(str(start.folder), config, setup, changes)
    data = read_task_data(setup, recipe.task, recipe.held_out, "utf-8")
    model = new_task_model(start.folder, config, data.task, False)
    features = [f for part in model.features(data.train.items, data.train.counts) for f in part]
    sampler = FeatureSampler(features, recipe.train, 0)
    model.network.expect(Features.of(features))
    learner, settings = TaskLearner(model, sampler, []), recipe.train
    runtime = Runtime.resolve(settings, choose_device("cpu"), learner)
    train_step = TrainStep(learner, settings, runtime, seed=0)
    return model, sampler, lambda batch: train_step.step(batch, sampler.steps // 2, sampler.steps)


def transformers_step(start: PretrainedModel, head: str | None, onednn: bool) -> Step:
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(start.folder).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    @use_onednn(onednn)
    def step(batch: Features) -> None:
        rows = [torch.from_numpy(window.ids).long() for window in batch.windows]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, model.config.pad_token_id)
        if head == "QuestionAnswering":
            starts, ends = torch.tensor([ends for f in batch.members for ends in f.gold]).T
            gold = {"start_positions": starts, "end_positions": ends}
        else:
            gold = {"labels": torch.tensor([feature.gold for feature in batch.members])}
        model(ids, attention_mask=(ids != model.config.pad_token_id).long(), **gold).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds_by_turn(steps: list[Step], sampler: FeatureSampler, batches_a_turn: int) -> np.ndarray:
    """[contenders, turns], after a turn to warm up."""
    seconds = np.zeros((len(steps), TURNS + 1))
    for turn in range(TURNS + 1):
        batches = [sampler.batch(turn * batches_a_turn + n) for n in range(batches_a_turn)]
        for number, step in enumerate(steps):
            started = time.perf_counter()
            for batch in batches:
                step(batch)
            seconds[number, turn] = time.perf_counter() - started
    return seconds[:, 1:]


def compare(start: PretrainedModel, name: str, batches_a_turn: int, baselines: list[bool]) -> None:
    model, sampler, step = ours(start, named_setups(name, None)[0], {})
    steps = [
        step,
        *(transformers_step(start, model.task.head_type, onednn) for onednn in baselines),
    ]
    own, *others = seconds_by_turn(steps, sampler, batches_a_turn)
    size = len(sampler.batch(0))
    count = TURNS * batches_a_turn * size
    ratios = (
        f"{count / s.sum():.0f}: {s.sum() / own.sum():.2f}x ({min(s / own):.1f}-{max(s / own):.1f})"
        for s in others
    )
    print_row([f"{name}, {size} a step", f"{count / own.sum():.0f}", *ratios])


def crf_share(start: PretrainedModel, label: str, changes: dict[str, Any]) -> None:
    """All that comes after the encoder counts: the scorers, the CRF, and their gradients."""
    model, sampler, step = ours(start, named_setups("propbank_ewt", None)[0], changes)
    states = torch.randn(10_000, 4, model.network.width)

    def decoder_alone(batch: Features) -> None:
        outputs = states[: sum(feature.reads for feature in batch.members)].requires_grad_()
        model.decoder.loss(outputs, batch.members).backward()

    whole, part = seconds_by_turn([step, decoder_alone], sampler, 6).sum(1)
    print_row([label, f"{TURNS * 6 * len(sampler.batch(0)) / whole:.0f}", f"{part / whole:.0%}"])


def main() -> None:
    transformers.logging.set_verbosity_error()
    print(hardware(), end="\n\n")
    baselines = {
        "transformers": False,
        **({"transformers, oneDNN": True} if onednn_is_better() else {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        firstwords.train(corpus_paths("mix"), folder, recipe="babyberta", steps=0)
        start = PretrainedModel.find(Path(folder), False)
        print_row(["Work", "firstwords", *baselines], header=True)
        compare(start, "qamr", 4, list(baselines.values()))
        compare(start, "mrpc", 1, list(baselines.values()))
        print()
        print_row(["PropBank, 16 a step", "Sentences/s", "Share after the encoder"], header=True)
        crf_share(start, "Tree CRF, first order", {})
        crf_share(start, "Tree CRF, second order", {"task.order": 2})
        crf_share(start, "BIO-CRF", {"task.crf": "bio"})


if __name__ == "__main__":
    main()
