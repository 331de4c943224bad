"""Checks every stage before the first one runs, and estimates what each will cost."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from firstwords.api.corpus_options import CorpusOptions, corpus_values
from firstwords.api.evaluate import read_suites
from firstwords.api.finetune import task_setups
from firstwords.api.train import recipe_changes
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import as_list
from firstwords.core.settings import build, dump, field_types
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.suite import SuiteOptions
from firstwords.finetuning.data import read_task_data
from firstwords.finetuning.run import fine_tuning_recipe
from firstwords.hub.locate import model_config
from firstwords.models.linear import linear
from firstwords.pretraining.budget import usual_passes
from firstwords.pretraining.parameter_counts import count_parameters
from firstwords.pretraining.recipe import Recipe, read_recipe, resolve, sized
from firstwords.pretraining.starting_point import continuing, settle_recipe
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import files_of, find_sources
from firstwords.training.device import uses_bf16

from .run_stage import FUNCTIONS, TASK_FILES
from .stage import Stage, outputs_in, with_outputs

T = TypeVar("T")
BYTES_A_WORD, TOKENS_A_WORD, TOKENS_A_SENTENCE = 5.2, 1.4, 12
# The share of the device's rate of matrix products that a step reaches.
EFFICIENCY = {"cpu": 0.55, "cuda": 0.2, "mps": 0.3}
SECONDS_TO_START, WORDS_READ_A_SECOND = 3, 500_000


class Forecast(NamedTuple):
    """`words` are those of a prepared corpus, and `recipe` is a model's. None is unknown."""

    operations: float | None = None
    seconds: float = SECONDS_TO_START
    bytes: float | None = None
    words: float = 0
    recipe: Recipe | None = None
    error: str = ""


class TaskWork(NamedTuple):
    words: float  # of the training data
    words_seen: float  # in all of fine-tuning's epochs
    decoder_cost: float  # operations for each word


@dataclass
class Forecaster:
    """Call it with each stage after those that it needs."""

    device: torch.device
    hints: Mapping[str, str]

    def __post_init__(self) -> None:
        self.made: dict[str, Forecast] = {}
        self._read: dict[str, Any] = {}

    def __call__(self, key: str, stage: Stage) -> Forecast:
        try:
            _require_known(stage)
            self.made[key] = getattr(self, f"_{stage.verb}")(dict(stage.arguments))
        except InputError as error:
            hints = (
                f" {name}: {hint}"
                for name, hint in self.hints.items()
                if f" {name} " in str(error) and hint not in str(error)
            )
            self.made[key] = Forecast(error=f"{error}{next(hints, '')}")
        return self.made[key]

    def seconds(self, forecast: Forecast) -> float | None:
        if forecast.operations is None:
            return None
        rate = _operations_a_second(self.device) * EFFICIENCY[self.device.type]
        return round(forecast.seconds + forecast.operations / rate, 1)

    def _prepare(self, arguments: dict[str, Any]) -> Forecast:
        options = {k: v for k, v in arguments.items() if k in CorpusOptions.__annotations__}
        settings = build(CorpusSettings, corpus_values(_placed(options)), "corpus.")
        words = self._words(arguments["corpus"], replace(settings, shards=1, shard=None))
        return Forecast(0, words / WORDS_READ_A_SECOND, words * BYTES_A_WORD, words)

    def _train(self, arguments: dict[str, Any]) -> Forecast:
        recipe = self._recipe(arguments)
        words = self._words(arguments["corpus"], recipe.corpus if recipe else CorpusSettings())
        self._suite_words(arguments.get("eval", []), arguments)
        return _pretraining(recipe, words)

    _continue = _train

    def _adapt(self, arguments: dict[str, Any]) -> Forecast:
        files = {key: arguments.pop(key) for key in ("task", *TASK_FILES) if key in arguments}
        words = sum(job.words for job in self._task_work(files))
        return _pretraining(self._recipe(arguments), words)

    def _finetune(self, arguments: dict[str, Any]) -> Forecast:
        jobs, recipe = self._task_work(arguments), self._recipe_of(arguments["model"])
        if recipe is None:
            return Forecast()
        seeds = arguments.get("seeds", 1)
        model_cost = 8 * count_parameters(recipe, 1) * TOKENS_A_WORD
        operations = sum(job.words_seen * (model_cost + job.decoder_cost) for job in jobs)
        size = 4 * count_parameters(recipe) * len(jobs) + 2e6
        return Forecast(operations * seeds, bytes=size * seeds)

    def _evaluate(self, arguments: dict[str, Any]) -> Forecast:
        method = build(
            Scoring, {k: v for k, v in arguments.items() if k in field_types(Scoring)}
        ).method
        recipe, model = self._recipe_of(arguments["model"]), arguments["model"]
        if any(key.startswith("finetune-") for key in outputs_in(model)):
            return Forecast()
        words = self._suite_words(arguments["suites"], arguments)
        if recipe is None:
            return Forecast()
        is_single = (method or recipe.objective.methods[0]) in ("causal", "holistic")
        tokens = TOKENS_A_WORD * words
        body, whole = count_parameters(recipe, 1), count_parameters(recipe)
        # Masked scoring reads a sentence once for each of its tokens.
        operations = 2 * tokens * (whole + (0 if is_single else 0.6 * TOKENS_A_SENTENCE * body))
        return Forecast(operations, bytes=12 * words)

    def _recipe_of(self, model: Any) -> Recipe | None:
        """Unknown for a model from outside the study."""
        for key in outputs_in(model):
            return self.made[key].recipe
        self._once(model_config, model)
        return None

    def _recipe(self, arguments: dict[str, Any]) -> Recipe | None:
        flags = _placed({key: value for key, value in arguments.items() if key != "init"})
        options = {k: v for k, v in flags.items() if k in CorpusOptions.__annotations__}
        changes, name = (
            recipe_changes((), flags.get("set", {}), flags, options),
            flags.get("recipe"),
        )
        if "init" not in arguments:
            return settle_recipe(name, changes)[0]
        if (start := self._recipe_of(arguments["init"])) is None:
            return None
        values = sized(
            read_recipe(name) if name else continuing(dump(start)), changes.pop("size", None)
        )
        return resolve({**values, **{k: dump(start)[k] for k in ("model", "tokenizer")}}, changes)

    def _words(self, corpus: Any, settings: CorpusSettings) -> float:
        entries = corpus if isinstance(corpus, list) else [corpus]
        sizes = [
            sum(self.made[key].words for key in outputs_in(entry)) or self._once(_words_in, entry)
            for entry in entries
        ]
        words, ratio = sum(sizes), settings.ratio
        if len(ratio) == len(sizes):
            words = sum(ratio) * min(size / share for size, share in zip(sizes, ratio, strict=True))
        return max(min(words, settings.max_words or words) / settings.shards, 1)

    def _suite_words(self, suites: Any, arguments: Mapping[str, Any]) -> int:
        options = {k: v for k, v in arguments.items() if k in field_types(SuiteOptions)}
        return sum(self._once(_suite_words, name, options) for name in as_list(suites))

    def _task_work(self, arguments: Mapping[str, Any]) -> list[TaskWork]:
        kept = ("task", *TASK_FILES, "set", "epochs", "encoding")
        return self._once(_task_work, {k: v for k, v in arguments.items() if k in kept})

    def _once(self, read: Callable[..., T], *arguments: Any) -> T:
        if (key := repr((read, arguments))) not in self._read:
            self._read[key] = read(*arguments)
        return self._read[key]


def _require_known(stage: Stage) -> None:
    parameters = inspect.signature(
        FUNCTIONS["train" if stage.verb == "adapt" else stage.verb]
    ).parameters
    known = {*parameters, *(CorpusOptions.__annotations__ if "options" in parameters else ())}
    known |= {"task", *TASK_FILES} if stage.verb == "adapt" else set()
    for name in stage.arguments.keys() - (known := known - {"out", "options"}):
        raise InputError(f"{stage.verb} has no setting {name}. {suggestion(name, known)}")


def _placed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return with_outputs(arguments, str)


def _words_in(entry: Any) -> float:
    if isinstance(entry, Mapping):  # the output of a stage that has an error of its own
        return 1
    return sum(file.stat().st_size for file in files_of(find_sources([str(entry)]))) / BYTES_A_WORD


def _suite_words(name: str, options: Mapping[str, Any]) -> int:
    if str(name).lower() == "cdi":  # it reads a run's milestones
        return 100_000
    (suite,) = read_suites(name, build(SuiteOptions, options))
    return sum(len(text.split()) for item in suite.item_texts() for text in item)


def _task_work(arguments: Mapping[str, Any]) -> list[TaskWork]:
    changes = {**arguments.get("set", {})}
    changes |= {"train.epochs": arguments["epochs"]} if "epochs" in arguments else {}
    work: list[TaskWork] = []
    for job in task_setups(str(arguments["task"]).lower(), *map(arguments.get, TASK_FILES)):
        recipe = fine_tuning_recipe("", {}, job, changes)
        items = read_task_data(job, recipe, arguments.get("encoding", "utf-8")).train.items
        words, settings = sum(len(t.split()) for item in items for t in item.texts), recipe.train
        epochs = settings.epochs or (settings.steps or 0) * (settings.batch_size or 1) / len(items)
        work.append(TaskWork(words, words * epochs, recipe.task.decoder_operations))
    return work


def _pretraining(recipe: Recipe | None, words: float) -> Forecast:
    if recipe is None:
        return Forecast()
    settings, seconds = recipe.train, SECONDS_TO_START + words / WORDS_READ_A_SECOND
    whole, body = count_parameters(recipe), count_parameters(recipe, 1)
    # The export, and two checkpoints with the optimizer's state.
    forecast = Forecast(0, seconds + 60 * (settings.minutes or 0), 28 * whole, recipe=recipe)
    if settings.minutes:
        return forecast
    tokens = TOKENS_A_WORD * (
        settings.words or words * (settings.epochs or usual_passes(recipe, int(words)))
    )
    if settings.steps is not None:
        length = TOKENS_A_SENTENCE if recipe.data.unit == "sentence" else recipe.max_length
        tokens = settings.steps * (settings.batch_tokens or (settings.batch_size or 1) * length)
    words_ranked = recipe.objective.rivals or recipe.tokenizer.vocab_size
    head = words_ranked * recipe.model.width * getattr(recipe.objective, "rate", 1.0)
    teaching = 1 + 0.5 * len(recipe.distill.teachers or ())
    return forecast._replace(operations=6 * (body + head + 400_000) * tokens * teaching)


@cache
def _operations_a_second(device: torch.device) -> float:
    size = 512 if device.type == "cpu" else 4096
    matrix, best = torch.ones(size, size, device=device), 0.0
    is_bf16 = device.type == "cuda" and uses_bf16("auto", device, size)
    with torch.autocast(device.type, torch.bfloat16, enabled=is_bf16):
        for _ in range(20):
            started = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()
            best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best
