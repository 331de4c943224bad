"""`firstwords.train`: resolve, read the text, fit the budget, train, export and evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from firstwords.core.console import say
from firstwords.core.display import rough_duration
from firstwords.core.errors import InputError
from firstwords.core.fingerprints import fingerprint, settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, as_list
from firstwords.core.runs import Run, valid_unicode
from firstwords.core.settings import PositiveCount, build, dump, flatten, validate
from firstwords.core.tables.frames import Frame, as_files
from firstwords.core.torchrun import is_main_process
from firstwords.evaluation.run import open_scorer, read_suites, run_suites
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.hub.locate import model_fingerprint, tokenizer_fingerprint
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.budget import default_epochs, fit_budget, require_memory
from firstwords.pretraining.counting import COUNTING_KEYS, count_ngrams
from firstwords.pretraining.curricula.curriculum import CurriculumLearner
from firstwords.pretraining.data import TrainingData, read_corpus, tokenize, training_data
from firstwords.pretraining.learner import SourceModels, new_train_step, with_curriculum
from firstwords.pretraining.objectives.language_modeling import Masked
from firstwords.pretraining.objectives.objective import Learner
from firstwords.pretraining.objectives.span_corruption import SpanCorruption
from firstwords.pretraining.recipe import Recipe, count_parameters, earlier_recipe
from firstwords.pretraining.run import (
    PretrainingCallback,
    PretrainingRun,
    describe_corpus,
)
from firstwords.pretraining.starting_point import resolve_sizes, size_conflict
from firstwords.pretraining.stored_recipe import (
    PATH_KEYS,
    read_stored_recipe,
    stored_reading_version,
)
from firstwords.pretraining.tracks import check_track, describe_milestones, final_milestones
from firstwords.pretraining.vocabulary_extension import with_new_pieces
from firstwords.results.types import SourceFit, TrainResult
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.sources import Source, files_of
from firstwords.text.rewriting import Rewriter
from firstwords.training.device import choose_device
from firstwords.training.distributed import barrier, rank_zero_lock
from firstwords.training.loggers import require_loggers
from firstwords.training.loop import TrainingLoop
from firstwords.training.settings import BUDGET_KEYS
from firstwords.training.step import TrainStep

from . import pages
from .corpus_options import CorpusOptions, corpus_values, prepared_options
from .spec import (
    START_UP_SECONDS,
    TOKENS_PER_WORD,
    WORDS_READ_PER_SECOND,
    Cost,
    PlannedOutput,
    StageSpec,
    Workspace,
    data_fingerprint,
)

# The recipe's key that each of these arguments sets. The corpus's options set `corpus.NAME`.
RECIPE_KEYS = {
    "size": "size",
    "seed": "seed",
    "init": "init",
    "extend_vocabulary": "extend_vocabulary",
    "tokenizer": "tokenizer.source",
    "teachers": "distill.teachers",
    **{name: f"train.{name}" for name in (*BUDGET_KEYS, "milestones", "track", "threads")},
}


def train(
    corpus: StrPath | Sequence[StrPath] | Frame,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    size: str | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | str | None = None,
    words: int | str | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    init: StrPath | None = None,
    extend_vocabulary: int | str | None = None,
    tokenizer: StrPath | None = None,
    teachers: StrPath | Sequence[StrPath] = (),
    eval: StrPath | Sequence[StrPath] | Frame = (),
    limit: int | None = None,
    eval_every: int | str | None = None,
    milestones: str | Sequence[int | str] | None = None,
    track: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    trust_remote_code: bool = False,
    **options: Unpack[CorpusOptions],
) -> TrainResult:
    """Pre-train a language model on a corpus, export it to `out/model`, and evaluate it.

    The same call on the same folder resumes the run. Give at most one of `steps`, `words`,
    `epochs` and `minutes`; without any, the recipe decides the budget.

    Args:
        corpus: Text files, folders, globs or names of corpora, or a data frame.
        out: The run's folder. It must be new or empty, or hold this same run.
        recipe: The name of a packaged recipe, or a recipe's YAML file. Default: `laptop`.
        size: One of the recipe's model sizes, such as `tiny`.
        set: Changes to the recipe by dotted keys, such as `{"train.lr": 3e-4}`.
        seed: The seed of the weights, the order of the batches, the masks and dropout.
        steps: The budget in optimizer steps. 0 exports an untrained model.
        words: The budget in words seen, as a number or as in `"30M"`.
        epochs: The budget in passes over the corpus.
        minutes: The budget in minutes of training on this machine.
        init: A run, folder or Hub id whose model is pre-trained further.
        extend_vocabulary: The number of pieces to learn from the corpus, and add to that model.
        tokenizer: An existing tokenizer to use. Without it, one is fitted to the corpus.
        teachers: Models to distil from.
        eval: Test suites to score the finished model on, such as `"zorro"`.
        limit: Score only the first so many items of each subset of those suites.
        eval_every: Also score them each time that so many more words have been seen.
        milestones: Counts of words seen at which to export the model too, or `"log"`.
        track: A BabyLM track to keep to: `strict-small`, `strict`, `multilingual` or `loose`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        threads: How many CPU cores to train on. Default: all that this process may use.
        trust_remote_code: Allow Python code that came with `init`, a teacher or a run's recipe.
        **options: How the corpus is read, and which of its text is used, as in `prepare`.

    Returns:
        The run's folder, its totals, its held-out loss, and a result for each suite.

    Examples:
        >>> result = firstwords.train("my_texts/", "runs/a", size="tiny", steps=20, eval="pairs/")
        >>> result.steps, result.results[0].metric
        (20, 'accuracy')
    """
    flags = {"size": size, "seed": seed, "init": init, "tokenizer": tokenizer, "teachers": teachers}
    budget = {"steps": steps, "words": words, "epochs": epochs, "minutes": minutes}
    scoring = {"eval": as_files(eval), "limit": limit, "eval_every": eval_every}
    given: dict[str, Any] = {"milestones": milestones, "track": track, **flags, **budget, **scoring}
    given |= {"extend_vocabulary": extend_vocabulary}
    given |= {"threads": threads, "trust_remote_code": trust_remote_code}
    spec = TrainSpec.resolve(
        as_files(corpus), out, recipe=recipe, set=set, device=device, **given, **options
    )
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class TrainSpec(StageSpec[TrainResult]):
    """A call of `train`. `sizes` has the recipe at each size that the budget may choose.

    `unused` says of each argument that can have no effect why that is.
    """

    corpus: list[StrPath]
    out: Run
    recipe: Recipe
    sizes: list[Recipe]
    eval: list[StrPath]
    limit: int | None
    eval_every: int | None
    device: torch.device
    trust_remote_code: bool
    unused: list[str]
    workspace: Workspace

    @classmethod
    def resolve(
        cls,
        corpus: StrPath | Sequence[StrPath],
        out: StrPath,
        *,
        recipe: StrPath | None = None,
        set: Mapping[str, Any] | None = None,
        eval: StrPath | Sequence[StrPath] = (),
        limit: int | None = None,
        eval_every: int | str | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
        workspace: Workspace | None = None,
        **flags: Any,
    ) -> "TrainSpec":
        """Merge the recipe, `set` and the flags, each of which overrides the one before."""
        is_stage, workspace = workspace is not None, workspace or Workspace()
        handed_on = prepared_options(workspace.existing(as_list(corpus)))
        changes, run = flatten({"corpus": handed_on}), Run(Path(out).expanduser())
        if run.started():
            changes["corpus.reading_version"] = stored_reading_version(read_stored_recipe(run))
        by_set, by_flags = flatten(set or {}), _as_recipe_keys(flags)
        changes |= by_set | by_flags
        if run.started() and (recipe or not changes.get("init")):
            recipe = earlier_recipe(recipe, run.record().get("recipe_version", 1)) or recipe
        for key, value in by_flags.items():
            if by_set.get(key) not in (None, value) and not is_stage:
                say(f"Warning: --set {key}={by_set[key]} has no effect, as a flag gives {value}.")
        if any(map(callable, changes.values())):
            raise InputError(
                "A recipe cannot store a function. Name it, as in 'my_module:is_passive', or give "
                "it to firstwords.prepare and train on the result."
            )
        planned = {name: each.recipe for name, each in workspace.planned.items() if each.recipe}
        resolved, sizes = resolve_sizes(recipe, changes, planned, trust_remote_code)
        unused = _unused_settings(recipe, changes, resolved)
        if limit is not None and not eval:
            unused.append("--limit has no effect, as there is no --eval")
        # A study's conditions share their settings, and a run must resume by its first command.
        if unused and not (is_stage or run.started()):
            raise InputError(f"{unused[0]}. Leave it out.")
        return cls(
            corpus=as_list(corpus),
            out=run,
            recipe=resolved,
            sizes=sizes,
            eval=as_list(eval),
            limit=limit,
            eval_every=validate(PositiveCount | None, eval_every, "--eval-every"),
            device=choose_device(device),
            trust_remote_code=trust_remote_code,
            unused=unused,
            workspace=workspace,
        )

    def check(self) -> None:
        if not self.suites and self.eval_every:
            raise InputError("--eval-every has nothing to score. Name a suite with --eval.")
        if (shown := valid_unicode(str(self.out.folder))) != str(self.out.folder):
            raise InputError(
                f"The name {shown} is not UTF-8, so Hugging Face's libraries could not open a "
                "model there. Choose another --out."
            )
        require_loggers(self.recipe.train.mirrors)
        settings = self.recipe.corpus
        self.workspace.require_corpus(self.corpus, settings.by_age, settings.reading_version)
        self.workspace.excluded(settings)
        if settings.rewrite:
            Rewriter(settings.rewrite)

    def run(self) -> TrainResult:
        self.out.require_unused()
        corpus = fingerprint(files_of(self.sources))
        run = PretrainingRun(self.out, self.sizes, corpus, self.input_fingerprints())
        run.require_same_run()
        for reason in self.unused:
            say(f"Warning: {reason}.")
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(devices=[]):
            if not (self.out.finished() and run.has_whole_export()):
                self._pretrain(run)
            else:
                text = self.recipe.corpus
                if text.remove_if or text.adds or text.rewrite:
                    excluded = self.workspace.excluded(text)
                    run.require_same_text(build_corpus(self.sources, text, excluded=excluded))
                run.update_paths()
                say(f"{self.out.folder} is finished already.")
            result = self._evaluate(run)
        pages.refresh_page(self.out.folder)
        return result

    def _pretrain(self, run: PretrainingRun) -> None:
        require_memory(self.recipe, self.device)

        # Read the text, and fit or load the tokenizer.
        models = SourceModels.load(self.recipe, self.trust_remote_code)
        text = read_corpus(self.sources, self.recipe, self.workspace.excluded(self.recipe.corpus))
        if models.init and (count := self.recipe.extend_vocabulary):
            models = replace(models, init=with_new_pieces(models.init, text, count))
        tokens = tokenize(text, self.recipe, run.given_tokenizer(models), self.sources)

        # Fit the model's size and the number of steps to the budget. A resumed run keeps its own.
        is_new = not self.out.started()
        if is_new:
            recipe, step_seconds = fit_budget(self.sizes, tokens, models, self.device)
        else:
            recipe, step_seconds = run.resumed_recipe(), None
        data = training_data(tokens, recipe)
        check_track(recipe, data)
        self._warn_of_unreached(recipe, data)

        # Build the model with its objective, and meet any error before anything is written.
        learner = with_curriculum(models.learner(recipe, tokens), recipe, data)
        self._dry_run(learner, data)
        corpus = describe_corpus(self.sources, data, self.suites)
        callback = PretrainingCallback(
            self.out, recipe, learner, data, self.suites, self.eval_every
        )
        is_counted = not recipe.model.has_hidden_states
        train_step = None if is_counted else new_train_step(learner, recipe, self.device)

        with rank_zero_lock(self.out):
            if is_main_process():
                run.start(recipe, data, corpus)
            barrier()
            if not self.out.finished():  # else only its export is made again
                self._announce(recipe, data, learner.model, train_step, step_seconds)

            # Train, from the newest checkpoint if there is one, and export.
            if train_step:
                # A curriculum's examples may depend on the weights.
                prefetch = isinstance(learner, Learner) and self.device.type != "cpu"
                time_budget = run.time_budget(recipe, data)
                loop = TrainingLoop(
                    train_step,
                    data.sampler,
                    data.held_out,
                    self.out,
                    callback,
                    time_budget,
                    prefetch,
                )
                model, state = learner.model, loop.train()
                self.out.update(compiled=train_step.runtime.compiled)
            else:
                model, state = count_ngrams(recipe, data, callback)
            self.out.update(totals=state.totals())
            if is_main_process():
                for words in final_milestones(recipe.train, data):
                    callback.save_milestone(words, state)
                run.export(model)
                run.describe_model(model, tokens)
            self.out.update(status="finished")

    def _announce(
        self,
        recipe: Recipe,
        data: TrainingData,
        model: LanguageModel,
        train_step: TrainStep | None,
        step_seconds: float | None,
    ) -> None:
        """Record how the run is trained, and tell the user."""
        runtime = train_step.runtime.to_dict() if train_step else {"device": "cpu"}
        self.out.update(status="training", command=self._command(), **runtime)
        if not train_step:
            say("Counting n-grams.")
            return
        steps = recipe.train.steps or data.sampler.steps
        how = f"{steps:,} steps {train_step.runtime}"
        time = f" That will take {rough_duration(step_seconds * steps)}." if step_seconds else ""
        say(f"Training {model.parameters:,} parameters for {how}.{time}")

    def _warn_of_unreached(self, recipe: Recipe, data: TrainingData) -> None:
        for line in describe_milestones(recipe.train, data, self.out):
            say(line)
        if (every := self.eval_every or 0) > (words := data.sampler.words()):
            say(
                f"Warning: --eval-every {every:,} lies beyond the {words:,} words that are planned."
            )

    def _dry_run(self, learner: Learner | CurriculumLearner, data: TrainingData) -> None:
        """Make one example and check each suite, so that bad settings fail before training."""
        learner.examples(data.sampler.inputs.batch(np.arange(1)), np.random.default_rng(0), 0.0)
        for suite in self.suites:
            suite.check(Scorer.of(learner.model))

    def _evaluate(self, run: PretrainingRun) -> TrainResult:
        """Score the export, not the model in memory, since the export is what people will use."""
        scorer = open_scorer(self.out.folder, Scoring(), self.device.type)
        results = run_suites(scorer, self.suites if is_main_process() else (), self.out.results)
        run.add_results_to_card(scorer.model, results)
        totals, parameters = self.out.record()["totals"], scorer.model.parameters
        totals = {f.name: totals[f.name] for f in fields(TrainResult) if f.name in totals}
        totals |= {"run": self.out.folder, "parameters": parameters, "results": results}
        fits = [build(SourceFit, each) for each in self.out.record().get("sources", ())]
        return TrainResult(**totals, sources=fits)

    def _command(self) -> str:
        """Return the command that repeats the run, for its report."""
        scoring = {"eval": self.eval, "limit": self.limit, "eval_every": self.eval_every}
        flags = {"recipe": self.out.recipe, **scoring, "out": "NEW"}
        return pages.command_line("train", self.corpus, flags)

    @cached_property
    def sources(self) -> list[Source]:
        settings = self.recipe.corpus
        return self.workspace.sources(self.corpus, settings.by_age, settings.reading_version)

    @cached_property
    def suites(self) -> list[Suite]:
        return self.workspace.once(read_suites, self.eval, SuiteOptions(limit=self.limit))

    def input_fingerprints(self) -> dict[str, Any]:
        """Hash each model, file and piece of a user's code that the recipe names, by its key.

        A run is resumed, and a study's stage is up to date, only while these stay the same.
        """
        recipe, contents = self.recipe, self.workspace.fingerprint
        source, treebank = recipe.tokenizer.source, recipe.curriculum.treebank
        teachers, identity = recipe.distill.teachers or (), settings_identity(recipe)
        kinds = {k: kind for k, kind in flatten(dump(recipe)).items() if k.endswith(".kind")}
        found = {
            **self.workspace.corpus_identity([], recipe.corpus),
            "init": recipe.init and contents(recipe.init, model_fingerprint),
            # With `init`, this is that model's own tokenizer.
            "tokenizer.source": not recipe.init
            and source
            and contents(source, tokenizer_fingerprint),
            "distill.teachers": [contents(teacher, model_fingerprint) for teacher in teachers],
            "curriculum.treebank": treebank and contents(treebank, data_fingerprint),
            **{key: identity[key] for key, kind in kinds.items() if ":" in kind},
        }
        return {key: value for key, value in found.items() if value}

    def fingerprint(self) -> str:
        inputs = {
            **dict.fromkeys(PATH_KEYS),
            **self.workspace.corpus_identity(self.corpus, self.recipe.corpus),
            **self.input_fingerprints(),
            "eval": [self.workspace.fingerprint(suite, data_fingerprint) for suite in self.eval],
        }
        sizes = [settings_identity(size) | inputs for size in self.sizes]
        return value_fingerprint([sizes, self.limit, self.eval_every])

    def cost(self) -> Cost:
        recipe, settings = self.recipe, self.recipe.train
        words = self.workspace.corpus_words(self.corpus, recipe.corpus)
        seconds = START_UP_SECONDS + words / WORDS_READ_PER_SECOND + 60 * (settings.minutes or 0)
        if settings.steps is not None:
            tokens = settings.steps * recipe.step_tokens
        elif settings.minutes:
            tokens = 0  # their cost is in the seconds
        else:
            epochs = settings.epochs or default_epochs(recipe, int(words))
            tokens = int(TOKENS_PER_WORD * (settings.words or words * epochs))
        head: float = (recipe.objective.rivals or recipe.tokenizer.vocab_size) * recipe.model.width
        if isinstance(recipe.objective, Masked | SpanCorruption):
            head *= recipe.objective.rate  # only masked tokens reach the head
        # 6 operations per parameter and token. The constant stands for all else in a step.
        flops = 6 * (count_parameters(recipe, vocab_size=1) + head + 400_000) * tokens
        distilling = 1 + 0.5 * len(recipe.distill.teachers or ())
        # 28 bytes per parameter: the export, and two checkpoints with the optimizer's state.
        return Cost(flops * distilling, seconds, 28 * count_parameters(recipe))

    def output(self) -> PlannedOutput:
        return PlannedOutput(self.fingerprint, recipe=self.recipe)


def _unused_settings(name: StrPath | None, changes: Mapping[str, Any], recipe: Recipe) -> list[str]:
    """Say of each change to the recipe `name` that can have no effect why that is."""
    reasons: dict[str, str] = {}
    if recipe.tokenizer.source or recipe.distill.teachers:
        fitting = ("style", "vocab_size", "lowercase", "case_variants", "min_count")
        keys = (f"tokenizer.{key}" for key in fitting)
        owner = "the given tokenizer" if recipe.tokenizer.source else "the teacher's tokenizer"
        reasons |= dict.fromkeys(keys, f"{owner} is used, and none is fitted")
    if not recipe.model.has_hidden_states:
        moot = (key for key in changes if key.startswith("train.") and key not in COUNTING_KEYS)
        reasons |= dict.fromkeys(moot, "an n-gram model is counted, and takes no steps")
    given = [key for key in reasons if changes.get(key) is not None]
    unused = [f"{key} has no effect, as {reasons[key]}" for key in given]
    if recipe.init and (size := changes.get("size")) and (why := size_conflict(name, size, recipe)):
        unused.append(f"--size {size} cannot apply, as {why}")
    return unused


def _as_recipe_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Turn those of `train`'s flags and corpus options that were given into dotted keys."""
    if sum(flags.get(budget) is not None for budget in BUDGET_KEYS) > 1:
        raise InputError("Give only one of --steps, --words, --epochs and --minutes.")
    values = {name: flags.get(name) for name in RECIPE_KEYS}
    values |= {name: values[name] and str(values[name]) for name in ("init", "tokenizer")}
    values["teachers"] = list(map(str, as_list(values["teachers"] or ()))) or None
    options = corpus_values({k: v for k, v in flags.items() if k not in RECIPE_KEYS})
    given = {RECIPE_KEYS[name]: value for name, value in values.items() if value is not None}
    return given | flatten({"corpus": options})
