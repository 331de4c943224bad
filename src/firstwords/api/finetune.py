"""`firstwords.finetune`: a run for each task and seed, with task-adaptive pre-training if asked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from firstwords.core.console import say
from firstwords.core.files import write_bytes
from firstwords.core.fingerprints import settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, absolute
from firstwords.core.runs import Run
from firstwords.core.settings import PositiveCount, flatten, validate
from firstwords.core.torchrun import is_main_process
from firstwords.finetuning.data import TaskData, read_task_data, task_setups
from firstwords.finetuning.evaluation import mean_over_seeds, mean_over_tasks
from firstwords.finetuning.recipe import FinetuneRecipe, finetune_recipe
from firstwords.finetuning.run import FinetuneRun, PretrainedModel
from firstwords.finetuning.tasks.named import SUITES, TaskSetup
from firstwords.hub.locate import model_config, model_fingerprint
from firstwords.pretraining.recipe import count_parameters
from firstwords.results.result_files import save_result
from firstwords.results.types import FinetuneResult, TaskResult, TrainResult
from firstwords.training.device import choose_device
from firstwords.training.distributed import barrier
from firstwords.training.loggers import require_loggers

from . import pages
from .spec import TOKENS_PER_WORD, Cost, PlannedOutput, StageSpec, Workspace
from .train import TrainSpec

# The settings for pre-training on a task's text, none of which is to be left out.
WHOLE_TEXT = {"corpus.held_out": 0, "data.min_words": 0, "data.overlong": "split"}
TASK_FILES = ("data", "train", "dev", "test")


def finetune(
    model: StrPath,
    task: str,
    out: StrPath,
    *,
    train: StrPath | None = None,
    dev: StrPath | None = None,
    test: StrPath | None = None,
    data: StrPath | None = None,
    epochs: float | None = None,
    adapt_epochs: float | None = None,
    seed: int | None = None,
    seeds: int = 1,
    set: Mapping[str, Any] | None = None,
    limit: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> FinetuneResult:
    """Fine-tune a model, keep the epoch that is best on dev data, export it and test it.

    The same call on the same folder resumes the work.

    Args:
        model: The pre-trained model: a run, a Hugging Face folder or a Hub id.
        task: A kind of task (`classify`, `tag`, `qa`, `srl`), a named task with published
            settings (such as `qamr` or `rte`), or a suite of them (`glue`, `msgs`).
        out: The run's folder. With several tasks or seeds, it gets a run for each.
        train: The labelled file to learn from.
        dev: The validation file, which chooses the epoch. Default: a tenth of `train`.
        test: The file to report the score on. Default: the dev data, with a warning.
        data: The folder of a named task's files, if it is not in the usual place.
        epochs: The number of passes over the training items.
        adapt_epochs: First pre-train for so many epochs on the text of the training items.
        seed: The seed of the new head, the order of the items and dropout.
        seeds: Run so many seeds, from `seed` on, and report their mean and spread.
        set: Changes to the settings by dotted keys, such as `{"train.lr": 5e-5}`.
        limit: Test only on the first so many items.
        device: `cpu`, `cuda` or `mps`. Default: the fastest one present.
        encoding: The encoding of the labelled files.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        The folders of the fine-tuned models, the totals of training, and each test's result.

    Example:
        >>> tuned = firstwords.finetune("runs/a", "classify", "runs/reviews", train="reviews.csv")
        >>> tuned.models[0].as_posix(), tuned.results[0].metric
        ('runs/reviews/model', 'accuracy')
    """
    files = {"train": train, "dev": dev, "test": test, "data": data, "encoding": encoding}
    flags = {"epochs": epochs, "adapt_epochs": adapt_epochs, "seed": seed, "set": set}
    given: dict[str, Any] = {"seeds": seeds, "limit": limit, "device": device, **files, **flags}
    spec = FinetuneSpec.resolve(model, task, out, trust_remote_code=trust_remote_code, **given)
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class FinetuneSpec(StageSpec[FinetuneResult]):
    """A call of `finetune`. `suite` names the mean over the tasks, if they make up a suite."""

    model: StrPath
    tasks: list[tuple[TaskSetup, FinetuneRecipe]]
    suite: str | None
    out: Path
    seeds: int
    limit: int | None
    device: torch.device
    encoding: str
    trust_remote_code: bool
    command: str
    workspace: Workspace

    @classmethod
    def resolve(
        cls,
        model: StrPath,
        task: str,
        out: StrPath,
        *,
        epochs: float | None = None,
        adapt_epochs: float | None = None,
        seed: int | None = None,
        seeds: int = 1,
        set: Mapping[str, Any] | None = None,
        limit: int | None = None,
        device: str | None = None,
        encoding: str = "utf-8",
        trust_remote_code: bool = False,
        workspace: Workspace | None = None,
        **files: StrPath | None,
    ) -> "FinetuneSpec":
        """Find each task's files, and merge its settings, `set` and the flags into a recipe."""
        workspace, name, data = workspace or Workspace(), task.lower(), files.get("data")
        seeds = validate(PositiveCount, seeds, "--seeds")
        flags = {"seed": seed, "train.epochs": epochs, "adapt.epochs": adapt_epochs}
        changes = flatten(set or {}) | {k: v for k, v in flags.items() if v is not None}
        setups, suite = task_setups(name, **files), None
        if name in SUITES and not files.get("train"):
            suite = Path(data).resolve().name if data and name == "msgs" else name
        config = {} if str(model) in workspace.planned else workspace.once(model_config, model)
        recipes = [finetune_recipe(absolute(model), config, s.settings, changes) for s in setups]
        shown = {"task": task, **files, "set": changes, "seeds": seeds if seeds > 1 else None}
        shown |= {"limit": limit, "out": "NEW"}
        shown["encoding"] = None if encoding == "utf-8" else encoding
        shown["trust_remote_code"] = trust_remote_code
        return cls(
            model=model,
            tasks=list(zip(setups, recipes, strict=True)),
            suite=suite,
            out=Path(out).expanduser(),
            seeds=seeds,
            limit=validate(PositiveCount | None, limit, "--limit"),
            device=choose_device(device),
            encoding=encoding,
            trust_remote_code=trust_remote_code,
            command=pages.command_line("finetune", [model], shown),
            workspace=workspace,
        )

    @cached_property
    def data(self) -> list[TaskData]:
        """Each task's training, dev and test items."""
        return [
            self.workspace.once(read_task_data, setup, recipe.task, recipe.held_out, self.encoding)
            for setup, recipe in self.tasks
        ]

    def check(self) -> None:
        for (_, recipe), _ in zip(self.tasks, self.data, strict=True):
            require_loggers(recipe.train.mirrors)
            if recipe.adapt.epochs:
                self._adaptation(recipe, Run(self.out))

    def run(self) -> FinetuneResult:
        has_many_runs = bool(self.suite) or self.seeds > 1
        if has_many_runs:
            Run(self.out).require_only_runs_inside()
        runs = self._runs()
        for run in runs:
            run.require_same_run()
        by_seed: dict[int, list[TaskResult]] = {}
        for run in runs:
            if len(runs) > 1:
                say(f"\n{run.run.folder}")
            run.train(self.device, self.command, self._adapt)
            if is_main_process():
                by_seed.setdefault(run.recipe.seed, []).extend(run.test(self.limit, self.device))
        if self.suite and len(self.tasks) > 1:
            for results in by_seed.values():
                results.append(mean_over_tasks(self.suite, results))
        same_tests = zip(*by_seed.values(), strict=True)
        results = [mean_over_seeds(list(by_seed), same) for same in same_tests]
        if has_many_runs:
            for result in results:
                save_result(result, self.out / "results")
        pages.refresh_page(self.out)
        totals = [run.run.record()["totals"] for run in runs]
        counted = ("steps", "words_seen", "tokens_seen", "train_seconds")
        sums = {key: sum(each[key] for each in totals) for key in counted}
        models = [run.run.model for run in runs]
        return FinetuneResult(run=self.out, models=models, results=results, **sums)

    def _runs(self) -> list[FinetuneRun]:
        pretrained, runs = PretrainedModel.find(self.model, self.trust_remote_code), []
        for (setup, recipe), data in zip(self.tasks, self.data, strict=True):
            folder = self.out / setup.name if self.suite else self.out
            for seed in range(recipe.seed, recipe.seed + self.seeds):
                run = Run(folder / f"seed-{seed}" if self.seeds > 1 else folder)
                seeded = replace(recipe, task=data.task, seed=seed)
                runs.append(FinetuneRun(run, pretrained, seeded, data))
        return runs

    def _adaptation(self, recipe: FinetuneRecipe, run: Run) -> TrainSpec:
        """Resolve the task-adaptive pre-training that comes before one run."""
        lr, epochs, policy = recipe.adapt.lr, recipe.adapt.epochs, recipe.adapt.policy
        given = {"objective.policy": policy, "train.lr": lr, "train.epochs": epochs}
        changes = WHOLE_TEXT | {key: value for key, value in given.items() if value is not None}
        text, out = run.folder / "training_text.txt", run.folder / "adapted"
        flags: dict[str, Any] = {"init": recipe.model, "seed": recipe.seed, "set": changes}
        flags["trust_remote_code"] = self.trust_remote_code
        return TrainSpec.resolve(
            text, out, device=self.device.type, workspace=self.workspace, **flags
        )

    def _adapt(self, run: FinetuneRun) -> Path:
        say("Pre-training further on the task's training text.")
        spec = self._adaptation(run.recipe, run.run)
        if is_main_process():
            write_bytes(Path(spec.corpus[0]), run.data.training_text().encode())
        barrier()
        return Run(spec.check_and_run().run).model

    def fingerprint(self) -> str:
        model = {"model": self.workspace.fingerprint(self.model, model_fingerprint)}
        recipes = [settings_identity(recipe) | model for _, recipe in self.tasks]
        items = [[data.fingerprint, data.test_fingerprints] for data in self.data]
        return value_fingerprint([recipes, items, self.seeds, self.limit])

    def cost(self) -> Cost:
        planned = self.workspace.planned.get(str(self.model))
        if not (planned and planned.recipe):
            return Cost()
        model_flops = 8 * TOKENS_PER_WORD * count_parameters(planned.recipe, vocab_size=1)
        flops = 0.0
        for (_, recipe), data in zip(self.tasks, self.data, strict=True):
            items_seen = (recipe.train.steps or 0) * (recipe.train.batch_size or 1)
            epochs = recipe.train.epochs or items_seen / len(data.train.items)
            flops += data.training_words * epochs * (model_flops + recipe.task.decoder_flops)
        size = 4 * count_parameters(planned.recipe) * len(self.tasks) + 2e6
        return Cost(flops * self.seeds, bytes=size * self.seeds)

    def output(self) -> PlannedOutput:
        return PlannedOutput(self.fingerprint, is_fine_tuned=True)


@dataclass(frozen=True)
class AdaptSpec(StageSpec[TrainResult]):
    """A study's `adapt` stage: task-adaptive pre-training alone, for later stages to build on."""

    task: FinetuneSpec
    training: TrainSpec

    @classmethod
    def resolve(
        cls, task: str, init: str, out: Path, *, workspace: Workspace, **flags: Any
    ) -> "AdaptSpec":
        """Resolve the stage. `flags` holds the task's files, their encoding and `train`'s flags."""
        files = {name: flags.pop(name, None) for name in TASK_FILES}
        files["encoding"] = flags.pop("encoding", "utf-8")
        source = FinetuneSpec.resolve(init, task, out, workspace=workspace, **files)
        # The file is hidden, since a run starts only in a folder that looks empty.
        text = out / ".training_text.txt"
        workspace.planned[str(text)] = PlannedOutput(
            lambda: value_fingerprint([data.fingerprint for data in source.data]),
            lambda: sum(data.training_words for data in source.data),
        )
        flags["set"] = WHOLE_TEXT | flags.get("set", {})
        return cls(source, TrainSpec.resolve(text, out, init=init, workspace=workspace, **flags))

    def check(self) -> None:
        self.training.check()

    def run(self) -> TrainResult:
        text = "\n\n".join(data.training_text() for data in self.task.data)
        write_bytes(Path(self.training.corpus[0]), text.encode())
        return self.training.run()

    def fingerprint(self) -> str:
        return self.training.fingerprint()

    def cost(self) -> Cost:
        return self.training.cost()

    def output(self) -> PlannedOutput:
        return self.training.output()
