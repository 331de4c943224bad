"""`firstwords.evaluate`: a language model on test suites, or a fine-tuned one on labelled files."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError, shortened
from firstwords.core.fingerprints import settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, as_list, locate
from firstwords.core.runs import Run
from firstwords.core.settings import build, comma_separated, field_types
from firstwords.core.tables.frames import Frame, as_files
from firstwords.evaluation.checkpoints import find_checkpoints, study_of
from firstwords.evaluation.run import (
    Model,
    UnsavedResultsError,
    open_scorer,
    read_suites,
    require_distinct_names,
    run_suites,
    save_each,
)
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.scoring.unigrams import Unigrams
from firstwords.evaluation.suites.acquisition import Acquisition
from firstwords.evaluation.suites.perplexity import Perplexity
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.evaluation.suites.suite_files import suite_fingerprint
from firstwords.finetuning.evaluation import FineTunedModel, read_tests, score_on
from firstwords.finetuning.readers.questions import QAMR_SENTENCES
from firstwords.finetuning.tasks.named import NAMED, named_tests
from firstwords.hub.locate import model_config, model_fingerprint
from firstwords.hub.registry import fine_tuned_head
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.recipe import TOKENS_PER_SENTENCE, count_parameters
from firstwords.pretraining.tracks import milestones as milestones_of
from firstwords.results.types import Evaluation, TaskResult
from firstwords.text.corpus.settings import READING_VERSION
from firstwords.text.rewriting import Rewrite, Rewriter

from . import pages
from .spec import TOKENS_PER_WORD, Cost, StageSpec, Workspace, data_fingerprint
from .trajectories import CheckpointEvaluation

# BabyLM's own grid of temperatures.
SWEEP = tuple(step / 20 for step in range(1, 61))
# The suite that reads a run's milestones, and so cannot be read before the run exists.
ACQUISITION_SUITE, ACQUISITION_WORDS = "cdi", 100_000
# About as many as `log` gives on a laptop, for estimates.
ROUGH_MILESTONES = 15
# The suites that each option is for.
_OPTION_USES = {
    "good": "a table that has this column",
    "bad": "a table that has these columns",
    "measure": "a table of reading times, such as naturalstories",
    "spillover": "a table of reading times, such as naturalstories",
    "contexts": "age of acquisition",
    "encoding": "a text file",
    "metric": "a choice between a correct text and wrong ones",
    "regions": "a table that has these columns",
    "contrast": "a table of regions, with the columns item and condition",
}
Contrasts = str | Sequence[str] | Mapping[str, str]


def evaluate(
    model: Model,
    suites: StrPath | Sequence[StrPath] | Frame = (),
    *,
    method: str | None = None,
    reduction: str | None = None,
    temperature: float = 1.0,
    sweep: bool = False,
    word_boundary: bool = False,
    start_token: bool = True,
    limit: int | None = None,
    good: str | None = None,
    bad: str | Sequence[str] | None = None,
    measure: str | None = None,
    spillover: int = 2,
    contexts: StrPath | None = None,
    metric: str | None = None,
    contrast: Contrasts | None = None,
    regions: str | Sequence[str] | None = None,
    perplexity: StrPath | Sequence[StrPath] | Frame = (),
    unigrams: StrPath | None = None,
    rewrite: Rewrite | None = None,
    seed: int = 0,
    milestones: bool = False,
    set: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Evaluation:
    """Test a language model on suites, zero-shot, or a fine-tuned model on labelled files.

    Args:
        model: A run, a Hugging Face folder, a Hub id, a model from `load`, or a study, which
            stands for the model of each of its conditions and seeds.
        suites: Files, folders or names of test sets, such as `"zorro"`, or a data frame.
        method: How sentences are scored, as in `score`. Default: the model's own.
        reduction: `sum` or `mean`, over a sentence's tokens, or `slor`.
        temperature: The number by which the logits are divided.
        sweep: Also give the result at the best temperature, which is tuned on the test items.
        word_boundary: Count the probability of a space for the word before it (causal models).
        start_token: Condition the first word on the start token (causal models).
        limit: Use only the first so many items of each subset.
        good: For a table of minimal pairs, the column of the correct texts. Default: `good`.
        bad: The columns of the wrong texts, in a list or with commas between them. Default: `bad`,
            and any such as `bad2`.
        measure: For reading times, the column to predict. Default: `rt`.
        spillover: For reading times, how many earlier words' surprisals are predictors too.
        contexts: For age of acquisition, a file of sentences in which to score the words.
        metric: For a choice between texts, `accuracy`, or the correct one's `margin` in nats.
        contrast: For a table of regions, formulas in SyntaxGym's syntax, by their names or each as
            in `"garden_path=(verb;%ambiguous%) - (verb;%plain%)"`.
        regions: That table's columns that are regions, in order, as in `score`.
        perplexity: Files with a text on each line, on which to measure bits per byte.
        unigrams: For SLOR, the corpus in which tokens are counted. Default: the model's own.
        rewrite: First rewrite each sentence, as in `score`.
        seed: The seed of `rewrite="shuffle"`.
        milestones: Test each of the milestones that a run saved, and its final model.
        set: For a fine-tuned model, changes to its task, such as `{"task.metric": "f1"}`.
        out: The folder to save the results in. Default: a run's own `results/`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the suites' files.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        An `Evaluation`, whose `results` has a `TaskResult` for each model and test.

    Examples:
        >>> (result,) = firstwords.evaluate("runs/a", "pairs/", limit=2).results
        >>> result.task, result.metric, result.method
        ('pairs', 'accuracy', 'causal')
    """
    scoring = {"method": method, "reduction": reduction, "temperature": temperature}
    causal = {"word_boundary": word_boundary, "start_token": start_token}
    reading: dict[str, Any] = {
        "limit": limit,
        "encoding": encoding,
        "measure": measure,
        "spillover": spillover,
    }
    reading |= {"contexts": contexts, "good": good, "bad": bad, "metric": metric}
    reading |= {
        "contrast": contrast,
        "regions": regions,
        "perplexity": as_files(perplexity, "text"),
    }
    given: dict[str, Any] = {"sweep": sweep, **scoring, **causal, **reading}
    given |= {"unigrams": unigrams, "rewrite": rewrite, "seed": seed, "milestones": milestones}
    spec = EvaluateSpec.resolve(
        model,
        as_files(suites),
        set=set,
        out=out,
        device=device,
        trust_remote_code=trust_remote_code,
        **given,
    )
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class EvaluateSpec(StageSpec[Evaluation]):
    """A call of `evaluate`. `model_run` is the model's run, if the model was given as one."""

    model: Model
    model_run: Run | None
    names: list[StrPath]
    perplexity: list[StrPath]
    scoring: Scoring
    unigrams: Unigrams
    rewrite: Rewriter | None
    milestones: bool
    options: SuiteOptions
    sweep: bool
    task_changes: Mapping[str, Any]
    out: Path | None
    device: str | None
    trust_remote_code: bool
    workspace: Workspace

    @classmethod
    def resolve(
        cls,
        model: Model,
        suites: StrPath | Sequence[StrPath] = (),
        *,
        sweep: bool = False,
        contexts: StrPath | None = None,
        contrast: Contrasts | None = None,
        perplexity: StrPath | Sequence[StrPath] = (),
        unigrams: StrPath | None = None,
        rewrite: Rewrite | None = None,
        seed: int = 0,
        milestones: bool = False,
        set: Mapping[str, Any] | None = None,
        out: StrPath | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
        workspace: Workspace | None = None,
        **flags: Any,
    ) -> "EvaluateSpec":
        """Resolve the arguments. The `flags` are the fields of `Scoring` and `SuiteOptions`."""
        scoring = {name: flags.pop(name) for name in field_types(Scoring) if name in flags}
        run = None if isinstance(model, LanguageModel) else Run(Path(model).expanduser())
        flags |= {name: comma_separated(flags.get(name)) for name in ("bad", "regions")}
        flags |= {"contexts": contexts and str(contexts), "contrast": _named_formulas(contrast)}
        return cls(
            model=model,
            model_run=run if run and run.exists() else None,
            names=as_list(suites),
            perplexity=as_list(perplexity),
            scoring=build(Scoring, scoring),
            unigrams=Unigrams(str(unigrams) if unigrams else None),
            rewrite=Rewriter.of(rewrite, seed),
            milestones=milestones,
            options=build(SuiteOptions, flags),
            sweep=sweep,
            task_changes=set or {},
            out=Path(out).expanduser() if out else None,
            device=device,
            trust_remote_code=trust_remote_code,
            workspace=workspace or Workspace(),
        )

    def check(self) -> None:
        if self.out and self.out.is_file():
            raise InputError(f"{self.out} is a file. Give --out a folder.")
        if not (self.names or self.perplexity):
            raise InputError("No suite was given. Name one, such as zorro or blimp.")
        if self.is_fine_tuned:
            others = (self.perplexity, self.unigrams.corpus, self.rewrite, self.milestones)
            if self.sweep or self.scoring != Scoring() or any(others):
                raise InputError(
                    f"{self.model} is fine-tuned: it gives labels, and no log-probabilities. "
                    "Leave out the options for scoring, such as --method and --temperature."
                )
            self._refuse_unused_options({"encoding"})
            return
        if self.task_changes:
            raise InputError(f"{self.model} is not fine-tuned, so leave out --set.")
        if self.sweep and self.options.metric == "margin":
            raise InputError("A margin only grows as the temperature falls. Leave out --sweep.")
        self._check_checkpoints()
        if self.unigrams.corpus not in self.workspace.planned:
            self.unigrams.check(self.scoring.reduction)
        for suite in self.suites:
            reduction = self.scoring.reduction or "sum"
            if (self.sweep or reduction != "sum") and not suite.scores_whole_texts:
                flag = "--sweep" if self.sweep else f"--reduction {reduction}"
                raise InputError(f"{flag} is for suites such as minimal pairs, not {suite.name}.")
        used = {option for suite in self.suites for option in suite.options_used}
        if str(self.model) in self.workspace.planned and self._names_acquisition:
            used |= {"contexts", "encoding"}
        self._refuse_unused_options(used)

    def _check_checkpoints(self) -> None:
        if self._names_acquisition and (self.milestones or study_of(self.model)):
            raise InputError(
                f"{ACQUISITION_SUITE} itself follows one run through its milestones. Give that "
                "run, without --milestones."
            )
        planned = self.workspace.planned.get(str(self.model))
        recipe = planned and planned.recipe
        if self.milestones and recipe and not (recipe.train.milestones or recipe.train.track):
            raise InputError("milestones needs a model that saves some. Give its stage milestones.")

    def _refuse_unused_options(self, used: Collection[str]) -> None:
        tests = ", ".join(map(str, self.names + self.perplexity))
        for option in self.options.given():
            if option not in used:
                raise InputError(
                    f"--{option} is for {_OPTION_USES[option]}, and would change nothing for "
                    f"{tests}. Correct it, or leave it out."
                )

    def run(self) -> Evaluation:
        study = study_of(self.model)
        try:
            evaluation = self._evaluate()
        except UnsavedResultsError as unsaved:
            # Saving was asked for only with `out`. Someone else's run may well be read-only.
            if self.out:
                raise
            say(f"Warning: {unsaved}")
            return unsaved.evaluation
        if self.out and not study:
            pages.draw_regions(self.out, evaluation.results)
        elif study and not self.out:
            pages.refresh_study_page(study.folder)
        elif self.model_run:
            pages.refresh_page(self.model_run.folder)
        return evaluation

    def _evaluate(self) -> Evaluation:
        folder = self.out or (self.model_run.results if self.model_run else None)
        if self.is_fine_tuned:
            return Evaluation(results=save_each(self._test_fine_tuned(), folder))
        if runs := find_checkpoints(self.model, self.milestones):
            return CheckpointEvaluation(runs, study_of(self.model), self.out, self._test).run()
        return Evaluation(results=self._test(self.model, folder))

    def _test(self, model: Model, folder: Path | None = None) -> list[TaskResult]:
        options = {"sweep": SWEEP if self.sweep else (), "unigrams": self.unigrams}
        scorer = open_scorer(model, self.scoring, self.device, self.trust_remote_code, **options)
        return run_suites(scorer, self.suites, folder)

    def _test_fine_tuned(self) -> Iterator[TaskResult]:
        assert not isinstance(self.model, LanguageModel)
        stored = FineTunedModel.find(self.model, self.task_changes, self.trust_remote_code)
        tests = read_tests(self.names, stored.task, self.options.encoding)
        model = stored.open(self.device)
        for name, (task, data) in tests.items():
            model.task = task  # a named test set brings its own metric
            yield score_on(model, name, data, self.options.limit)

    @cached_property
    def is_fine_tuned(self) -> bool:
        if isinstance(self.model, LanguageModel) or study_of(self.model):
            return False
        if planned := self.workspace.planned.get(str(self.model)):
            return planned.is_fine_tuned
        return bool(fine_tuned_head(self.workspace.once(model_config, self.model)))

    @cached_property
    def suites(self) -> list[Suite]:
        """The suites, without age of acquisition if a study has yet to train the model."""
        once, names, run = self.workspace.once, self.names, self.model_run
        if str(self.model) in self.workspace.planned:
            names, run = [name for name in names if str(name).lower() != ACQUISITION_SUITE], None
        texts = (once(Perplexity.read, name, self.options) for name in self.perplexity)
        suites = [*once(read_suites, names, self.options, run), *texts]
        require_distinct_names(suites)
        return [suite.rewritten(self.rewrite) for suite in suites] if self.rewrite else suites

    @property
    def _names_acquisition(self) -> bool:
        return any(str(name).lower() == ACQUISITION_SUITE for name in self.names)

    def fingerprint(self) -> str:
        contents, contexts = self.workspace.fingerprint, self.options.contexts
        inputs = {
            "model": contents(str(self.model), model_fingerprint),
            "suites": [self._test_fingerprint(name) for name in self.names],
            "milestones": self._milestones_fingerprint(),
            "contexts": contexts and contents(contexts, data_fingerprint),
        }
        inputs |= self._further_inputs()
        settings = settings_identity(self.scoring) | settings_identity(self.options)
        return value_fingerprint([settings | inputs, self.sweep, self.task_changes])

    def _further_inputs(self) -> dict[str, object]:
        """Hash the inputs of options that most calls lack. Those are in no fingerprint then."""
        workspace, corpus = self.workspace, self.unigrams.corpus
        is_stored = str(self.model) not in workspace.planned
        runs = find_checkpoints(self.model, True) if self.milestones and is_stored else []
        of_corpus = partial(workspace.corpus_fingerprint, version=READING_VERSION)
        inputs = {
            "perplexity": [
                suite.fingerprint for suite in self.suites if isinstance(suite, Perplexity)
            ]
            if self.perplexity
            else None,
            "unigrams": corpus and workspace.fingerprint(corpus, of_corpus),
            "rewrite": self.rewrite and self.rewrite.fingerprint(),
            "checkpoints": self.milestones
            and ["all", *(model_fingerprint(str(c.model)) for r in runs for c in r.checkpoints)],
        }
        return {name: value for name, value in inputs.items() if value}

    def _test_fingerprint(self, name: StrPath) -> object:
        """Hash all the files that are read for one of the names."""
        once = self.workspace.once
        if not self.is_fine_tuned:
            return once(suite_fingerprint, name, self.options)
        if (task := str(name).lower()) in NAMED and not Path(name).is_file():
            return {test: once(_labelled_fingerprint, f) for test, f in named_tests(task).items()}
        return once(_labelled_fingerprint, name)

    def _milestones_fingerprint(self) -> object:
        """Hash what age of acquisition reads from a run, unless a study's own stage makes it."""
        if self.is_fine_tuned or str(self.model) in self.workspace.planned:
            return None
        return [
            [
                [context.joined() for context in suite.stimuli()],
                {n: model_fingerprint(f) for n, f in suite.milestones.items()},
            ]
            for suite in self.suites
            if isinstance(suite, Acquisition)
        ]

    def cost(self) -> Cost:
        planned = self.workspace.planned.get(str(self.model))
        if not (planned and (recipe := planned.recipe)):
            return Cost()
        words = ACQUISITION_WORDS * self._names_acquisition
        words += sum(suite.word_count for suite in self.suites)
        if self.milestones:
            words *= 1 + min(len(milestones_of(recipe.train)), ROUGH_MILESTONES)
        parameters = count_parameters(recipe)
        if (self.scoring.method or recipe.objective.methods[0]) not in ("causal", "holistic"):
            # Masked scoring reads a sentence once for each of its tokens.
            parameters += int(0.6 * TOKENS_PER_SENTENCE * count_parameters(recipe, vocab_size=1))
        return Cost(2 * TOKENS_PER_WORD * words * parameters, bytes=12 * words)


def _named_formulas(contrasts: Contrasts | None) -> tuple[tuple[str, str], ...]:
    """Return the name and the formula of each contrast."""
    if isinstance(contrasts, Mapping):
        pairs = [(str(name), formula) for name, formula in contrasts.items()]
    else:
        parts = (str(each).partition("=") for each in as_list(contrasts or ()))
        pairs = [(name.strip(), formula) for name, _, formula in parts]
    for name, formula in pairs:
        # The name is part of the names of files.
        if not (re.fullmatch(r"\w[\w -]{0,59}", name) and formula):
            raise InputError(
                f"--contrast {shortened(name, 60)} needs a name of letters and digits, and a "
                "formula, as in 'garden_path=(verb;%ambiguous%) - (verb;%plain%)'."
            )
    if len({name.casefold() for name, _ in pairs}) < len(pairs):
        raise InputError("Two contrasts have one name. Give each its own.")
    return tuple(pairs)


def _labelled_fingerprint(name: StrPath) -> list[str]:
    """Hash a labelled file, and the sentences that it refers to if it is QAMR's."""
    folders = path.absolute().parents[:2] if (path := locate(name, "eval")) else ()
    sentences = filter(Path.is_file, (folder / QAMR_SENTENCES for folder in folders))
    return [data_fingerprint(file) for file in (name, *sentences)]
