"""`firstwords.finetune`: a run for each task and seed, with task-adaptive pre-training if asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError
from firstwords.core.files import write_bytes
from firstwords.core.fingerprints import settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, absolute
from firstwords.core.runs import Run
from firstwords.core.settings import PositiveCount, flatten, validate
from firstwords.core.tables.frames import Frame, as_files
from firstwords.core.torchrun import is_main_process
from firstwords.finetuning.data import TaskData, read_task_data, task_setups
from firstwords.finetuning.evaluation import mean_over_seeds, mean_over_tasks
from firstwords.finetuning.recipe import FinetuneRecipe, finetune_recipe
from firstwords.finetuning.run import (
    READING_KEYS,
    FinetuneRun,
    PretrainedModel,
    earlier_defaults,
)
from firstwords.finetuning.run_set import RunSet, seed_count, seed_of
from firstwords.finetuning.tasks.classify import Classify
from firstwords.finetuning.tasks.named import SUITES, TaskSetup
from firstwords.finetuning.tasks.task import Head
from firstwords.finetuning.tuned_settings import tuned_epochs
from firstwords.hub.locate import model_config, model_fingerprint
from firstwords.pretraining.recipe import count_parameters, read_recipe
from firstwords.pretraining.stored_recipe import stored_reading_version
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
# Its keys that may hold paths or versions, which a fingerprint must not depend on.
_ADAPTED_INPUTS = dict.fromkeys(("init", "tokenizer.source", "corpus.reading_version"))
TASK_FILES = ("data", "train", "dev", "test")


def finetune(
    model: StrPath,
    task: str,
    out: StrPath,
    *,
    train: StrPath | Frame | None = None,
    dev: StrPath | Frame | None = None,
    test: StrPath | Frame | None = None,
    data: StrPath | None = None,
    head: str | None = None,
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
        train: The labelled file to learn from. Like the next two, it may be a data frame.
        dev: The validation file, which chooses the epoch. Default: a tenth of `train`.
        test: The file to report the score on. Default: the dev data, with a warning.
        data: The folder of a named task's files, if it is not in the usual place.
        head: `tuned`, for the highest score from a small model, or `published`, to measure the
            pre-training. Default: `tuned` for a kind of task, unless the model is of a class of
            transformers, such as RoBERTa.
        epochs: The number of passes over the training items.
        adapt_epochs: First pre-train for so many epochs on the text of the training items.
        seed: The seed of the new head, the order of the items and dropout.
        seeds: Run so many seeds, from `seed` on, and report their mean and spread. At most 1,000.
        set: Changes to the settings by dotted keys, such as `{"train.lr": 5e-5}`.
        limit: Test only on the first so many items.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the labelled files.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        The folders of the fine-tuned models, the totals of training, and each test's result.

    Examples:
        >>> tuned = firstwords.finetune("runs/a", "classify", "runs/reviews", train="reviews.csv")
        >>> tuned.models[0].as_posix(), tuned.results[0].metric
        ('runs/reviews/model', 'accuracy')
    """
    tables = {"train": train, "dev": dev, "test": test}
    files = {name: as_files(table, name) for name, table in tables.items()}
    files |= {"data": data, "encoding": encoding}
    flags = {"head": head, "epochs": epochs, "adapt_epochs": adapt_epochs, "seed": seed, "set": set}
    given: dict[str, Any] = {"seeds": seeds, "limit": limit, "device": device, **files, **flags}
    spec = FinetuneSpec.resolve(model, task, out, trust_remote_code=trust_remote_code, **given)
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class FinetuneSpec(StageSpec[FinetuneResult]):
    """A call of `finetune`.

    Attributes:
        suite: The name of the mean over the tasks, if they make up a suite.
        has_chosen_metric: Whether the user set `task.metric`, which MSGS's files then do not.
        has_chosen_length: Whether the user set the epochs or steps. If not, a tuned head's epochs
            follow from the size of the training file.
        must_save: Whether results that cannot be saved are an error, as they are for a study.
    """

    model: StrPath
    tasks: list[tuple[TaskSetup, FinetuneRecipe]]
    suite: str | None
    out: Path
    seeds: int
    limit: int | None
    device: torch.device
    encoding: str
    trust_remote_code: bool
    has_chosen_metric: bool
    has_chosen_length: bool
    must_save: bool
    command: str
    workspace: Workspace

    @classmethod
    def resolve(
        cls,
        model: StrPath,
        task: str,
        out: StrPath,
        *,
        head: str | None = None,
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
        must_save, seeds, folder = workspace is not None, seed_count(seeds), Path(out).expanduser()
        workspace, name, data = workspace or Workspace(), task.lower(), files.get("data")
        flags = {"seed": seed, "train.epochs": epochs, "adapt.epochs": adapt_epochs}
        flags |= {"task.head": validate(Head | None, head and head.lower(), "--head")}
        changes = flatten(set or {}) | {k: v for k, v in flags.items() if v is not None}
        setups, suite = task_setups(name, **files), None
        if name in SUITES and not files.get("train"):
            suite = Path(data).resolve().name if data and name == "msgs" else name
        config = {} if str(model) in workspace.planned else workspace.once(model_config, model)
        stored = [Run(folder)] if Run(folder).exists() else RunSet(folder).stored_runs()
        kept = {key: value for run in stored for key, value in earlier_defaults(run).items()}
        recipes = [finetune_recipe(absolute(model), config, s, kept | changes) for s in setups]
        shown = {"task": task, **files, "set": changes, "seeds": seeds if seeds > 1 else None}
        shown |= {"limit": limit, "out": "NEW"}
        shown["encoding"] = None if encoding == "utf-8" else encoding
        shown["trust_remote_code"] = trust_remote_code
        return cls(
            model=model,
            tasks=list(zip(setups, recipes, strict=True)),
            suite=suite,
            out=folder,
            seeds=seeds,
            limit=validate(PositiveCount | None, limit, "--limit"),
            device=choose_device(device),
            encoding=encoding,
            trust_remote_code=trust_remote_code,
            has_chosen_metric="task.metric" in changes,
            has_chosen_length=bool(changes.keys() & {"train.epochs", "train.steps"}),
            must_save=must_save,
            command=pages.command_line("finetune", [model], shown),
            workspace=workspace,
        )

    @cached_property
    def data(self) -> list[TaskData]:
        """Each task's training, dev and test items."""
        found = []
        for setup, recipe in self.tasks:
            task = recipe.task
            data = self.workspace.once(read_task_data, setup, task, recipe.held_out, self.encoding)
            if self.has_chosen_metric and isinstance(data.task, Classify):
                data = replace(data, task=replace(data.task, metric=vars(task)["metric"]))
            found.append(data)
        return found

    @cached_property
    def recipes(self) -> list[FinetuneRecipe]:
        """Each task's recipe, with all that follows from its data."""
        found = []
        for (_, recipe), data in zip(self.tasks, self.data, strict=True):
            train = recipe.train
            if data.task.head == "tuned" and not self.has_chosen_length:
                train = replace(train, epochs=float(tuned_epochs(data.task, data.train.items)))
            found.append(replace(recipe, task=data.task, train=train))
        return found

    def check(self) -> None:
        for recipe in self.recipes:
            require_loggers(recipe.train.mirrors)
            if recipe.adapt.epochs:
                self._adaptation(recipe, Run(self.out))

    def run(self) -> FinetuneResult:
        folder = RunSet(self.out)
        by_seed = self.seeds > 1 or folder.has_seed_folders()
        runs = self._runs(folder, by_seed)
        tested: dict[int, list[TaskResult]] = {}
        for run in runs:
            if run.parent:
                say(f"\n{run.run.folder}")
            run.train(self.device, self.command, self._adapt)
            if is_main_process():
                results = run.test(self.limit, self.device)
                self._try_to_save(partial(run.save, results), run.run.folder)
                tested.setdefault(run.recipe.seed, []).extend(results)
        if self.suite and len(self.tasks) > 1:
            for results in tested.values():
                results.append(mean_over_tasks(self.suite, results))
        same_tests = zip(*tested.values(), strict=True)
        results = [mean_over_seeds(list(tested), same) for same in same_tests]
        # One more seed in a folder of seeds is no result of the whole folder.
        if self.seeds > 1 or (self.suite and not by_seed):
            self._try_to_save(partial(_save_means, results, folder), self.out)
        pages.refresh_page(self.out)
        totals = [run.run.record()["totals"] for run in runs]
        counted = ("steps", "words_seen", "tokens_seen", "train_seconds")
        sums = {key: sum(each[key] for each in totals) for key in counted}
        models = [run.run.model for run in runs]
        return FinetuneResult(run=self.out, models=models, results=results, **sums)

    def _try_to_save(self, save: Callable[[], None], folder: Path) -> None:
        """Call `save`. If it fails, the scores are still returned, and so printed."""
        try:
            save()
        except (OSError, FirstwordsError) as error:
            if self.must_save:
                raise
            reason = str(getattr(error, "strerror", None) or error).rstrip(".")
            say(f"Warning: the results could not be saved in {folder}: {reason}.")

    def _runs(self, folder: RunSet, by_seed: bool) -> list[FinetuneRun]:
        """Return a run for each task and seed, if all that the folder holds is of their kind."""
        parent = folder if self.suite or by_seed else None
        if parent:
            parent.require_ours()
        others = folder.stored_runs() if parent else []
        pretrained, runs = PretrainedModel.find(self.model, self.trust_remote_code), []
        for recipe, data in zip(self.recipes, self.data, strict=True):
            asked = range(recipe.seed, recipe.seed + self.seeds)
            stored = [seed for seed in map(seed_of, others) if seed is not None]
            for seed in dict.fromkeys([*asked, *stored]):
                place = folder.run(self.suite and data.setup.name, seed if by_seed else None)
                seeded = replace(recipe, seed=seed)
                run = FinetuneRun(place, pretrained, seeded, data, parent)
                run.require_same_run()
                runs += [run] if seed in asked else []
                others = [other for other in others if other != place]
        if others:
            raise InputError(
                f"{self.out} holds another run, {others[0].folder.relative_to(self.out)}, which is "
                "none of these tasks and seeds. Give --out a new or empty folder."
            )
        return runs

    def _adaptation(self, recipe: FinetuneRecipe, run: Run) -> TrainSpec:
        """Resolve the task-adaptive pre-training that comes before one run."""
        lr, epochs, policy = recipe.adapt.lr, recipe.adapt.epochs, recipe.adapt.policy
        given = {"objective.policy": policy, "train.lr": lr, "train.epochs": epochs}
        changes = WHOLE_TEXT | {key: value for key, value in given.items() if value is not None}
        if recipe.task.reading_version == 1:
            changes["corpus.reading_version"] = 1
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
        tasks = []
        for recipe, data in zip(self.recipes, self.data, strict=True):
            # The items show all that the reading version changes.
            settings = settings_identity(recipe)
            settings |= model | {"task.reading_version": None}
            # Adaptation takes its settings from the model's run, which the model does not show.
            if recipe.adapt.epochs and str(self.model) not in self.workspace.planned:
                sizes = self._adaptation(recipe, Run(self.out)).sizes
                settings["adapt"] = [settings_identity(size) | _ADAPTED_INPUTS for size in sizes]
            items = [data.fingerprint, data.test_fingerprints, data.train.counts]
            tasks.append([settings, items, data.setup.caveat])
        return value_fingerprint([tasks, self.suite, self.seeds, self.limit])

    def cost(self) -> Cost:
        planned = self.workspace.planned.get(str(self.model))
        if not (planned and planned.recipe):
            return Cost()
        model_flops = 8 * TOKENS_PER_WORD * count_parameters(planned.recipe, vocab_size=1)
        flops = 0.0
        for recipe, data in zip(self.recipes, self.data, strict=True):
            items_seen = (recipe.train.steps or 0) * (recipe.train.batch_size or 1)
            epochs = recipe.train.epochs or items_seen / len(data.train.items)
            flops += data.training_words * epochs * (model_flops + recipe.task.decoder_flops)
        size = 4 * count_parameters(planned.recipe) * len(self.tasks) + 2e6
        return Cost(flops * self.seeds, bytes=size * self.seeds)

    def output(self) -> PlannedOutput:
        return PlannedOutput(self.fingerprint, is_fine_tuned=True)


def _save_means(results: Sequence[TaskResult], folder: RunSet) -> None:
    folder.mark()
    for result in results:
        save_result(result, folder.folder / "results")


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
        changes = flatten(flags.get("set", {}))
        reading = {key: changes.pop(key) for key in [*changes] if key in READING_KEYS}
        if Run(out).started() and stored_reading_version(read_recipe(Run(out).recipe)) == 1:
            reading.setdefault("task.reading_version", 1)
        source = FinetuneSpec.resolve(init, task, out, set=reading, workspace=workspace, **files)
        # The file is hidden, since a run starts only in a folder that looks empty.
        text = out / ".training_text.txt"
        workspace.planned[str(text)] = PlannedOutput(
            lambda: value_fingerprint([data.fingerprint for data in source.data]),
            lambda: sum(data.training_words for data in source.data),
        )
        flags["set"] = WHOLE_TEXT | changes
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
