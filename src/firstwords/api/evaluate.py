"""`firstwords.evaluate`: a language model on test suites, or a fine-tuned one on labelled files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.fingerprints import settings_identity, value_fingerprint
from firstwords.core.locations import StrPath, as_list, locate
from firstwords.core.runs import Run
from firstwords.core.settings import build, field_types
from firstwords.evaluation.run import (
    Model,
    UnsavedResultsError,
    open_scorer,
    read_suites,
    run_suites,
    save_each,
)
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.acquisition import Acquisition
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.evaluation.suites.suite_files import suite_fingerprint
from firstwords.finetuning.evaluation import FineTunedModel, read_tests, score_on
from firstwords.finetuning.readers.questions import QAMR_SENTENCES
from firstwords.finetuning.tasks.named import NAMED, named_tests
from firstwords.hub.locate import model_config, model_fingerprint
from firstwords.hub.registry import fine_tuned_head
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.recipe import TOKENS_PER_SENTENCE, count_parameters
from firstwords.results.types import Evaluation, TaskResult

from . import pages
from .spec import TOKENS_PER_WORD, Cost, StageSpec, Workspace, data_fingerprint

# BabyLM's own grid of temperatures.
SWEEP = tuple(step / 20 for step in range(1, 61))
# The suite that reads a run's milestones, and so cannot be read before the run exists.
ACQUISITION_SUITE, ACQUISITION_WORDS = "cdi", 100_000
# The suites that each option is for.
_OPTION_USES = {
    "good": "a table that has this column",
    "bad": "a table that has these columns",
    "measure": "a table of reading times, such as naturalstories",
    "spillover": "a table of reading times, such as naturalstories",
    "contexts": "age of acquisition",
    "encoding": "a text file",
}


def evaluate(
    model: Model,
    suites: StrPath | Sequence[StrPath],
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
    set: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Evaluation:
    """Test a language model on suites, zero-shot, or a fine-tuned model on labelled files.

    Args:
        model: A run, a Hugging Face folder, a Hub id, or a model from `load`.
        suites: Files, folders or names of test sets, such as `"zorro"` or `"blimp"`.
        method: How sentences are scored, as in `score`. Default: the model's own.
        reduction: `sum` or `mean`, over a sentence's tokens.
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
        set: For a fine-tuned model, changes to its task, such as `{"task.metric": "f1"}`.
        out: The folder to save the results in. Default: a run's own `results/`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the suites' files.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        An `Evaluation`, whose `results` has a `TaskResult` for each suite.

    Example:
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
    reading |= {"contexts": contexts, "good": good, "bad": bad}
    given: dict[str, Any] = {"sweep": sweep, **scoring, **causal, **reading}
    spec = EvaluateSpec.resolve(
        model, suites, set=set, out=out, device=device, trust_remote_code=trust_remote_code, **given
    )
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class EvaluateSpec(StageSpec[Evaluation]):
    """A call of `evaluate`. `model_run` is the model's run, if the model was given as one."""

    model: Model
    model_run: Run | None
    names: list[StrPath]
    scoring: Scoring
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
        suites: StrPath | Sequence[StrPath],
        *,
        sweep: bool = False,
        contexts: StrPath | None = None,
        bad: str | Sequence[str] | None = None,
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
        wrong = [column for entry in as_list(bad or []) for column in str(entry).split(",")]
        flags |= {"contexts": contexts and str(contexts), "bad": tuple(filter(str.strip, wrong))}
        return cls(
            model=model,
            model_run=run if run and run.exists() else None,
            names=as_list(suites),
            scoring=build(Scoring, scoring),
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
        if not self.names:
            raise InputError("No suite was given. Name one, such as zorro or blimp.")
        if self.is_fine_tuned:
            if self.sweep or self.scoring != Scoring():
                raise InputError(
                    f"{self.model} is fine-tuned: it gives labels, and no log-probabilities. "
                    "Leave out the options for scoring, such as --method and --temperature."
                )
            self._refuse_unused_options({"encoding"})
            return
        if self.task_changes:
            raise InputError(f"{self.model} is not fine-tuned, so leave out --set.")
        for suite in self.suites:
            if (self.sweep or self.scoring.reduction == "mean") and not suite.scores_whole_texts:
                flag = "--sweep" if self.sweep else "--reduction mean"
                raise InputError(f"{flag} is for suites such as minimal pairs, not {suite.name}.")
        used = {option for suite in self.suites for option in suite.options_used}
        if str(self.model) in self.workspace.planned and self._names_acquisition:
            used |= {"contexts", "encoding"}
        self._refuse_unused_options(used)

    def _refuse_unused_options(self, used: Collection[str]) -> None:
        for option in self.options.given():
            if option not in used:
                raise InputError(
                    f"--{option} is for {_OPTION_USES[option]}, and would change nothing for "
                    f"{', '.join(map(str, self.names))}. Correct it, or leave it out."
                )

    def run(self) -> Evaluation:
        folder = self.out or (self.model_run.results if self.model_run else None)
        try:
            results = self._test(folder)
        except UnsavedResultsError as unsaved:
            # Saving was asked for only with `out`. Someone else's run may well be read-only.
            if self.out:
                raise
            say(f"Warning: {unsaved}")
            return Evaluation(results=unsaved.results)
        if self.model_run and not self.out:
            pages.refresh_page(self.model_run.folder)
        return Evaluation(results=results)

    def _test(self, folder: Path | None) -> list[TaskResult]:
        if self.is_fine_tuned:
            return save_each(self._test_fine_tuned(), folder)
        scorer = open_scorer(self.model, self.scoring, self.device, self.trust_remote_code)
        return run_suites(replace(scorer, sweep=SWEEP if self.sweep else ()), self.suites, folder)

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
        if isinstance(self.model, LanguageModel):
            return False
        if planned := self.workspace.planned.get(str(self.model)):
            return planned.is_fine_tuned
        return bool(fine_tuned_head(self.workspace.once(model_config, self.model)))

    @cached_property
    def suites(self) -> list[Suite]:
        """The suites, without age of acquisition if a study has yet to train the model."""
        if str(self.model) not in self.workspace.planned:
            return self.workspace.once(read_suites, self.names, self.options, self.model_run)
        names = [name for name in self.names if str(name).lower() != ACQUISITION_SUITE]
        return self.workspace.once(read_suites, names, self.options)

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
        settings = settings_identity(self.scoring) | settings_identity(self.options)
        return value_fingerprint([settings | inputs, self.sweep, self.task_changes])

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
        words = ACQUISITION_WORDS * (len(self.names) - len(self.suites))
        words += sum(suite.word_count for suite in self.suites)
        parameters = count_parameters(recipe)
        if (self.scoring.method or recipe.objective.methods[0]) not in ("causal", "holistic"):
            # Masked scoring reads a sentence once for each of its tokens.
            parameters += int(0.6 * TOKENS_PER_SENTENCE * count_parameters(recipe, vocab_size=1))
        return Cost(2 * TOKENS_PER_WORD * words * parameters, bytes=12 * words)


def _labelled_fingerprint(name: StrPath) -> list[str]:
    """Hash a labelled file, and the sentences that it refers to if it is QAMR's."""
    folders = path.absolute().parents[:2] if (path := locate(name, "eval")) else ()
    sentences = filter(Path.is_file, (folder / QAMR_SENTENCES for folder in folders))
    return [data_fingerprint(file) for file in (name, *sentences)]
