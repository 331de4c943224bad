"""One fine-tuning run: one task, one seed and one folder."""

import gc
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import StrictInt

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as
from firstwords.core.fingerprints import fingerprint
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import build, dump, flatten
from firstwords.core.torchrun import is_main_process
from firstwords.core.user_code import import_stored_code
from firstwords.hub.locate import model_config, model_fingerprint, model_folder
from firstwords.pretraining.recipe import read_recipe
from firstwords.pretraining.run import remembered_sentences
from firstwords.results.result_files import save_result
from firstwords.results.types import TaskResult
from firstwords.text.batches.sampler import RngStream
from firstwords.text.corpus.exclusion import start_hashes, text_keys
from firstwords.training.device import Runtime
from firstwords.training.distributed import rank_zero_lock
from firstwords.training.loop import TrainingLoop
from firstwords.training.parallel_step import train_step_for
from firstwords.training.step import seed_device

from .card import task_card
from .data import TaskData
from .evaluation import FineTunedModel, report_counts, score_on
from .features import Features
from .learner import FeatureSampler, TaskLearner
from .readers.items import Item
from .recipe import FinetuneRecipe
from .run_set import RunSet
from .task_model import TaskModel, new_task_model, open_task_model
from .tasks.named import KINDS

# These decide how the items are read, and the items are compared by their content.
READING_KEYS = (
    *(f"task.{name}_column" for name in ("label", "word", "tag", "context")),
    "task.tag_names",
    "task.text_columns",
    "task.reading_version",
)


@dataclass(frozen=True)
class PretrainedModel:
    """The model that fine-tuning starts from."""

    folder: Path
    trust_remote_code: bool

    @classmethod
    def find(cls, model: StrPath, trust_remote_code: bool) -> "PretrainedModel":
        return cls(model_folder(model, with_code=trust_remote_code), trust_remote_code)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, the config and the tokenizer."""
        return model_fingerprint(self.folder)

    def contamination(self, items: Sequence[Item]) -> list[str]:
        """Return a warning if the model's run, or one before it, was trained on these texts."""
        known = remembered_sentences(self.folder)
        texts = list(dict.fromkeys(text for item in items for text in item.texts))
        if len(known) and (found := int(np.isin(start_hashes(text_keys(texts)), known).sum())):
            share = f"{found:,} of the {len(texts):,} texts"
            return [
                f"{share} begin as sentences in pre-training did; `train --exclude` takes out "
                "those that also go on alike"
            ]
        return []

    @cached_property
    def weights_fingerprint(self) -> str:
        """The hash that the first release stored, of every file that looks like weights."""
        files = [*self.folder.glob("*.safetensors"), *self.folder.glob("pytorch_*.bin")]
        return fingerprint(sorted(files))


@dataclass
class _DataRecord:
    fingerprint: str
    train_items: StrictInt
    dev_items: StrictInt
    counts: dict[str, StrictInt]


@dataclass
class _Record:
    """Fine-tuning's keys in `run.json`. Runs of the first release have no `base_fingerprint`."""

    data: _DataRecord
    model_fingerprint: str
    base_fingerprint: str | None = None


def earlier_defaults(run: Run) -> dict[str, Any]:
    """Return the settings that a stored run has only because they were once the only choice."""
    task = read_recipe(run.recipe).get("task") if run.started() else None
    if not isinstance(task, dict):
        return {}
    reading = {"task.reading_version": 1} if task.get("reading_version", 1) == 1 else {}
    return reading | ({} if "head" in task else {"task.head": "published"})


@dataclass(frozen=True)
class FinetuneRun:
    """Trains and tests one model, and keeps the record of that in the run's folder.

    `parent` is the folder of several runs that this one is in, if it is in one.
    """

    run: Run
    pretrained: PretrainedModel
    recipe: FinetuneRecipe
    data: TaskData
    parent: RunSet | None = None

    def require_same_run(self) -> None:
        """Refuse a folder that holds anything but this run."""
        self.run.require_unused()
        if not self.run.started():
            return
        self.run.require_kind("finetune")
        record = read_json_as(self.run.folder / "run.json", _Record)
        values = read_recipe(self.run.recipe)
        import_stored_code(values, self.run.recipe, self.pretrained.trust_remote_code)
        try:
            stored = build(FinetuneRecipe, values)
        except InputError as error:
            raise InputError(f"In {self.run.recipe}, {error}") from None
        if record.base_fingerprint:
            there, here = record.base_fingerprint, self.pretrained.fingerprint
        else:
            there, here = record.model_fingerprint, self.pretrained.weights_fingerprint
        has_dev_file = self.data.setup.dev is not None
        unused = [
            key for each in (stored, self.recipe) for key in each.unused_settings(has_dev_file)
        ]
        # The model is known by its content, so it may move.
        ignored = dict.fromkeys(["model", *unused, *READING_KEYS])
        self.run.require_same(
            _identity(stored, record.data.fingerprint, there) | ignored,
            _identity(self.recipe, self.data.fingerprint, here) | ignored,
        )

    def train(
        self, device: torch.device, command: str, adapt: Callable[["FinetuneRun"], Path]
    ) -> None:
        """Train or resume, and export the best epoch.

        `adapt` does the task-adaptive pre-training, if the recipe asks for it, and returns the
        folder of the adapted model. `command` is kept for the report.
        """
        run, recipe, counts = self.run, self.recipe, Counter(self.data.train.counts)
        if run.finished() and (run.model / "config.json").is_file():
            say(f"{run.folder} is finished already.")
            return
        if run.finished():
            say(f"{run.model} is missing, and a finished run keeps no checkpoint: training again.")
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(devices=[]):
            model = self._new_model(self.pretrained.folder)
            features = [f for part in model.features(self.data.train.items, counts) for f in part]
            report_counts("the training data", counts)
            model.warn_of_unknown_tokens(self.data.train.items)
            if self.parent:
                self.parent.mark()
            with rank_zero_lock(run):
                if is_main_process():
                    self.require_same_run()
                    if not run.started():
                        self._start(counts, command)
                if recipe.adapt.epochs:
                    model = self._new_model(adapt(self))
                by_length = recipe.task.head == "tuned"
                sampler = FeatureSampler(features, recipe.train, recipe.seed, by_length)
                self._fit(model, sampler, device)
                if is_main_process():
                    self._export(model)

    def test(self, limit: int | None, device: torch.device) -> list[TaskResult]:
        """Score the export, which people will use, on the test files or else on dev data."""
        run, recipe, trusted = self.run, self.recipe, self.pretrained.trust_remote_code
        exported = FineTunedModel.find(run.model, None, trusted).task
        if (type(exported), exported.labels) != (type(recipe.task), recipe.task.labels):
            raise InputError(
                f"{run.model} is not the model that this run made. Move it away, and repeat the "
                "command to train the run's own again."
            )
        model = open_task_model(run.model, recipe.task, trusted).to(device)
        caveats = [self.data.setup.caveat] if self.data.setup.caveat else []
        if recipe.task.head == "tuned" and self.data.setup.name not in KINDS:
            caveats.append("the head is tuned, so this is not comparable with published scores")
        is_dev = not self.data.tests
        if is_dev:
            caveats.append("the epoch was chosen on these items; give --test for a fair score")
        counts = {f"training_{k}": n for k, n in run.record()["data"]["counts"].items()}
        results = []
        for name, data in (self.data.tests or {"dev": self.data.dev}).items():
            result = score_on(model, name, data, limit)
            counted, warnings = {**result.counts, **counts}, [*result.warnings, *caveats]
            warnings += self.pretrained.contamination(data.items[:limit])
            results.append(replace(result, counts=counted, warnings=warnings, tuned_on_test=is_dev))
        return results

    def save(self, results: Sequence[TaskResult]) -> None:
        """Keep the results in the run's folder, and add them to the model's card."""
        for result in results:
            save_result(result, self.run.results)
        plain, scored = (task_card(self.recipe, self.run.record(), each) for each in ((), results))
        self.run.update_card(plain, scored)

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
        self.run.start(
            dump(self.recipe),
            kind="finetune",
            data=data,
            model_fingerprint=self.pretrained.weights_fingerprint,
            base_fingerprint=self.pretrained.fingerprint,
            command=command,
        )

    def _fit(self, model: TaskModel, sampler: FeatureSampler, device: torch.device) -> None:
        run, recipe = self.run, self.recipe
        model.network.expect(Features.of(sampler.features))
        lr_factor = recipe.decoder_lr_factor if recipe.has_fast_decoder else 1.0
        learner = TaskLearner(model, sampler, self.data.dev.items, lr_factor)
        # A model that runs in transformers' classes, or in a user's, stays in this process.
        classes = {type(module).__module__.partition(".")[0] for module in learner.modules()}
        is_built_in, tokens = classes <= {"firstwords", "torch"}, sampler.step_tokens
        runtime = Runtime.resolve(recipe.train, device, learner, False, is_built_in, tokens)
        train_step = train_step_for(learner, recipe.train, runtime, recipe.seed)
        run.update(status="training", **runtime.to_dict())
        say(
            f"Fine-tuning on {len(sampler.features):,} items, with {len(learner.dev):,} for "
            f"dev, for {sampler.steps:,} steps {runtime}."
        )
        state = TrainingLoop(train_step, sampler, None, run, callback=learner).train()
        if is_main_process():
            run.update(totals=state.totals(), best=learner.restore_best())

    def _export(self, model: TaskModel) -> None:
        run = self.run
        model.zero_grad()
        gc.collect()  # the optimizer's state, so that it does not add to the export's memory
        network, length = model.network, model.encoder.max_length
        facts = {"causal": network.causal, "has_code": network.has_code, "max_length": length}
        run.update(export=facts)
        model.save(run.model, task_card(self.recipe, run.record()), self.data.word_cutter())
        run.update(status="finished")
        # A suite's checkpoints would take many times the room of its models.
        shutil.rmtree(run.checkpoints, ignore_errors=True)


def _identity(recipe: FinetuneRecipe, data: str, model: str) -> dict[str, object]:
    """Return a run's settings and the fingerprints of its inputs, by dotted keys."""
    fingerprints = {"the data's fingerprint": data, "the model's fingerprint": model}
    return fingerprints | flatten(dump(recipe))
