"""One fine-tuning run: one task, one seed and one folder."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from firstwords.core.console import say
from firstwords.core.fingerprints import fingerprint
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import build, dump
from firstwords.core.torchrun import is_main_process
from firstwords.core.user_code import import_stored_code
from firstwords.hub.locate import model_config, model_folder
from firstwords.pretraining.recipe import read_recipe
from firstwords.results.result_files import save_result
from firstwords.results.types import TaskResult
from firstwords.text.batches.sampler import RngStream
from firstwords.training.device import Runtime
from firstwords.training.distributed import rank_zero_lock
from firstwords.training.loop import TrainingLoop
from firstwords.training.step import TrainStep, seed_device

from .card import task_card
from .data import TaskData
from .evaluation import report_counts, score_on
from .learner import FeatureSampler, TaskLearner
from .recipe import FinetuneRecipe
from .task_model import TaskModel, new_task_model, open_task_model


@dataclass(frozen=True)
class PretrainedModel:
    """The model that fine-tuning starts from. `fingerprint` is that of its weights."""

    folder: Path
    fingerprint: str
    trust_remote_code: bool

    @classmethod
    def find(cls, model: StrPath, trust_remote_code: bool) -> "PretrainedModel":
        folder = model_folder(model, with_code=trust_remote_code)
        weights = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_*.bin")])
        return cls(folder, fingerprint(weights), trust_remote_code)


@dataclass(frozen=True)
class FinetuneRun:
    """Trains and tests one model, and keeps the record of that in the run's folder."""

    run: Run
    pretrained: PretrainedModel
    recipe: FinetuneRecipe
    data: TaskData

    def require_same_run(self) -> None:
        """Refuse a folder that holds anything but this run."""
        self.run.require_unused()
        if not self.run.started():
            return
        self.run.require_kind("finetune")
        record, values = self.run.record(), read_recipe(self.run.recipe)
        import_stored_code(values, self.run.recipe, self.pretrained.trust_remote_code)
        stored = build(FinetuneRecipe, values)
        self.run.require_same(
            _identity(stored, record["data"]["fingerprint"], record["model_fingerprint"]),
            _identity(self.recipe, self.data.fingerprint, self.pretrained.fingerprint),
        )

    def train(
        self, device: torch.device, command: str, adapt: Callable[["FinetuneRun"], Path]
    ) -> None:
        """Train or resume, and export the best epoch.

        `adapt` does the task-adaptive pre-training, if the recipe asks for it, and returns the
        folder of the adapted model. `command` is kept for the report.
        """
        run, recipe, counts = self.run, self.recipe, Counter(self.data.train.counts)
        if run.finished():
            say(f"{run.folder} is finished already.")
            return
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(devices=[]):
            model = self._new_model(self.pretrained.folder)
            features = [f for part in model.features(self.data.train.items, counts) for f in part]
            report_counts("the training data", counts)
            with rank_zero_lock(run):
                if is_main_process():
                    self.require_same_run()
                    if not run.started():
                        self._start(counts, command)
                if recipe.adapt.epochs:
                    model = self._new_model(adapt(self))
                self._fit(model, FeatureSampler(features, recipe.train, recipe.seed), device)

    def test(self, limit: int | None, device: torch.device) -> list[TaskResult]:
        """Score the export, which people will use, on the test files or else on dev data."""
        run, recipe, trusted = self.run, self.recipe, self.pretrained.trust_remote_code
        model = open_task_model(run.model, recipe.task, trusted).to(device)
        caveats = [self.data.setup.caveat] if self.data.setup.caveat else []
        is_dev = not self.data.tests
        if is_dev:
            caveats.append("the epoch was chosen on these items; give --test for a fair score")
        counts = {f"training_{k}": n for k, n in run.record()["data"]["counts"].items()}
        results = []
        for name, data in (self.data.tests or {"dev": self.data.dev}).items():
            result = score_on(model, name, data, limit)
            counted, warnings = {**result.counts, **counts}, [*result.warnings, *caveats]
            result = replace(result, counts=counted, warnings=warnings, tuned_on_test=is_dev)
            save_result(result, run.results)
            results.append(result)
        run.update_card(task_card(recipe, run.record()), task_card(recipe, run.record(), results))
        return results

    def _new_model(self, folder: Path) -> TaskModel:
        seed_device(torch.device("cpu"), [self.recipe.seed, RngStream.WEIGHTS])
        trusted = self.pretrained.trust_remote_code
        return new_task_model(folder, model_config(folder), self.recipe.task, trusted)

    def _start(self, counts: Counter[str], command: str) -> None:
        data = {
            "fingerprint": self.data.fingerprint,
            "file": self.data.setup.train.name,
            "train_items": len(self.data.train.items),
            "dev_items": len(self.data.dev.items),
            "counts": dict(+counts),
        }
        facts = {"kind": "finetune", "data": data, "model_fingerprint": self.pretrained.fingerprint}
        self.run.start(dump(self.recipe), **facts, command=command)

    def _fit(self, model: TaskModel, sampler: FeatureSampler, device: torch.device) -> None:
        run, recipe = self.run, self.recipe
        learner = TaskLearner(model, sampler, self.data.dev.items, recipe.decoder_lr_factor)
        runtime = Runtime.resolve(recipe.train, device, learner)
        train_step = TrainStep(learner, recipe.train, runtime, recipe.seed)
        run.update(status="training", **runtime.to_dict())
        say(
            f"Fine-tuning on {len(sampler.features):,} items, with {len(learner.dev):,} for "
            f"dev, for {sampler.steps:,} steps {runtime}."
        )
        state = TrainingLoop(train_step, sampler, None, run, callback=learner).train()
        if not is_main_process():
            return
        run.update(totals=state.totals(), best=learner.restore_best())
        model.save(run.model, task_card(recipe, run.record()))
        run.update(status="finished")
        # A suite's checkpoints would take many times the room of its models.
        shutil.rmtree(run.checkpoints, ignore_errors=True)


def _identity(recipe: FinetuneRecipe, data: str, model: str) -> dict[str, object]:
    """Return what must match to resume. The model is known by its weights, so it may move."""
    fingerprints = {"the data's fingerprint": data, "the model's fingerprint": model}
    return {**fingerprints, **dump(recipe), "model": None}
