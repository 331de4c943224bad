"""One fine-tuning run: one task, one seed and one folder."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from firstwords.api.train import train
from firstwords.core.console import say
from firstwords.core.files import read_json, write_bytes
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import build, dump
from firstwords.core.torchrun import is_main_process
from firstwords.hub.locate import model_config, model_folder
from firstwords.pretraining.recipe import changed, read_recipe
from firstwords.pretraining.starting_point import absolute, settle_recipe
from firstwords.results.result_files import save_result
from firstwords.results.types import TaskResult
from firstwords.text.batches.sampler import RngStream
from firstwords.text.corpus.sources import fingerprint
from firstwords.training.device import Runtime
from firstwords.training.distributed import barrier, rank_zero_lock
from firstwords.training.loop import TrainingLoop
from firstwords.training.step import TrainStep, seed_device

from .card import task_card
from .data import WHOLE_TEXT, TaskData
from .evaluation import report_counts, score_on
from .learner import FeatureSampler, TaskLearner
from .recipe import FinetuneRecipe
from .task_model import TaskModel, new_task_model, open_task_model
from .tasks.named import TaskSetup

USUAL = {"train.epochs": 5, "train.batch_size": 16, "train.weight_decay": 0.01}


@dataclass(frozen=True)
class Start:
    """The model that is fine-tuned."""

    name: str
    folder: Path
    config: Mapping[str, Any]
    fingerprint: str
    trusted: bool

    @classmethod
    def of(cls, model: StrPath, trusted: bool) -> "Start":
        folder = model_folder(model, with_code=trusted)
        weights = fingerprint(
            sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_*.bin")])
        )
        return cls(absolute(str(model)), folder, model_config(folder), weights, trusted)

    def recipe(self, job: TaskSetup, changes: Mapping[str, Any]) -> FinetuneRecipe:
        return fine_tuning_recipe(self.name, self.config, job, changes)


def fine_tuning_recipe(
    model: str, config: Mapping[str, Any], job: TaskSetup, changes: Mapping[str, Any]
) -> FinetuneRecipe:
    widths = (config.get(key) for key in ("hidden_size", "n_embd", "d_model", "dim"))
    # Through the published rates: 2e-4 at BabyBERTa's width, and 4e-5 at BERT's.
    rate = min(2e-4 * (256 / next(filter(None, widths), 768)) ** 1.5, 2e-3)
    usual = {**USUAL, "train.lr": float(f"{rate:.0e}"), **job.settings}
    values = changed(changed({}, usual, FinetuneRecipe), changes, FinetuneRecipe)
    return build(FinetuneRecipe, {**values, "model": model})


@dataclass(frozen=True)
class FinetuneRun:
    run: Run
    start: Start
    recipe: FinetuneRecipe
    data: TaskData

    def require_free(self) -> None:
        """Refuse a folder that holds anything but this run."""
        self.run.require_unused()
        if not self.run.started():
            return
        self.run.require_kind("finetune")
        record, labels = self.run.record(), ("the data's fingerprint", "the model's fingerprint")
        stored = dump(build(FinetuneRecipe, read_recipe(self.run.recipe)))
        there = (record["data"]["fingerprint"], record["model_fingerprint"])
        here = (self.data.fingerprint, self.start.fingerprint)
        # The model is known by its weights, so it may have moved.
        self.run.require_same(
            {**dict(zip(labels, there, strict=True)), **stored, "model": None},
            {**dict(zip(labels, here, strict=True)), **dump(self.recipe), "model": None},
        )

    def train(self, device: torch.device, command: str) -> None:
        run, recipe, counts = self.run, self.recipe, Counter(self.data.train.counts)
        if run.finished():
            say(f"{run.folder} is finished already.")
            return
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(devices=[]):
            model = self._new_model(self.start.folder)
            if recipe.adapt.epochs:
                settle_recipe(None, self._adapting())
            features = [f for part in model.features(self.data.train.items, counts) for f in part]
            report_counts("the training data", counts)
            with rank_zero_lock(run):
                if is_main_process():
                    self.require_free()
                    if not run.started():
                        self._start(counts, command)
                if recipe.adapt.epochs:
                    model = self._new_model(self._adapt(device))
                sampler = FeatureSampler(features, recipe.train, recipe.seed)
                self._learn(
                    TaskLearner(model, sampler, self.data.dev.items, recipe.decoder_lr_factor),
                    device,
                )

    def test(self, limit: int | None, device: torch.device) -> list[TaskResult]:
        """Of the export, since that is what people will use. Without a test file, on dev data."""
        folder, job = self.run.model, self.data.job
        config = model_config(folder)
        model = open_task_model(folder, config, self.recipe.task, self.start.trusted).to(device)
        remarks = [job.remark] if job.remark else []
        if not self.data.tests:
            remarks.append("the epoch was chosen on these items; give --test for a fair score")
        results = []
        for name, data in (self.data.tests or {"dev": self.data.dev}).items():
            result = score_on(model, name, data, limit)
            left = {f"training_{k}": n for k, n in self.run.record()["data"]["counts"].items()}
            result = replace(
                result,
                counts={**result.counts, **left},
                warnings=[*result.warnings, *remarks],
                tuned_on_test=not self.data.tests,
            )
            save_result(result, self.run.results)
            results.append(result)
        # A card that its owner has edited, or that has scores already, stays as it is.
        if (readme := folder / "README.md").is_file() and readme.read_bytes() == self._card(
            []
        ).encode():
            write_bytes(readme, self._card(results).encode())
        return results

    def _new_model(self, folder: Path) -> TaskModel:
        seed_device(torch.device("cpu"), [self.recipe.seed, RngStream.WEIGHTS])
        config = read_json(folder / "config.json")
        model = new_task_model(folder, config, self.recipe.task, self.start.trusted)
        return model

    def _start(self, counts: Counter[str], command: str) -> None:
        data = {
            "fingerprint": self.data.fingerprint,
            "file": self.data.job.train.name,
            "train_items": len(self.data.train.items),
            "dev_items": len(self.data.dev.items),
            "counts": dict(+counts),
        }
        facts = {"kind": "finetune", "data": data, "model_fingerprint": self.start.fingerprint}
        self.run.start(dump(self.recipe), **facts, command=command)

    def _adapting(self) -> dict[str, Any]:
        adapt = self.recipe.adapt
        given = {
            "objective.policy": adapt.policy,
            "train.lr": adapt.lr,
            "train.epochs": adapt.epochs,
        }
        own = {"init": self.start.name, "seed": self.recipe.seed, **WHOLE_TEXT}
        return own | {key: value for key, value in given.items() if value is not None}

    def _adapt(self, device: torch.device) -> Path:
        say("Pre-training further on the task's training text.")
        file = self.run.folder / "training_text.txt"
        if is_main_process():
            write_bytes(file, self.data.training_text().encode())
        barrier()
        adapted = train(file, self.run.folder / "adapted", set=self._adapting(), device=device.type)
        return Run(adapted.run).model

    def _learn(self, learner: TaskLearner, device: torch.device) -> None:
        run, recipe = self.run, self.recipe
        runtime = Runtime.resolve(recipe.train, device, learner)
        train_step = TrainStep(learner, recipe.train, runtime, recipe.seed)
        run.update(status="training", **runtime.to_dict())
        say(
            f"Fine-tuning on {len(learner.sampler.features):,} items, with {len(learner.dev):,} for "
            f"dev, for {learner.sampler.steps:,} steps {runtime}."
        )
        tally = TrainingLoop(train_step, learner.sampler, None, run, learner).train()
        if not is_main_process():
            return
        run.update(totals=tally.totals(), best=learner.restore_best())
        learner.model.save(run.model, self._card([]))
        run.update(status="finished")
        # A suite's checkpoints would take many times the room of its models.
        shutil.rmtree(run.checkpoints, ignore_errors=True)

    def _card(self, results: Sequence[TaskResult]) -> str:
        return task_card(dump(self.recipe), self.recipe.task.head, self.run.record(), results)
