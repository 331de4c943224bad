"""Loading a model for scoring, reading test suites, and running the model on them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from firstwords.core.errors import FirstwordsError, InputError
from firstwords.core.locations import StrPath, as_list
from firstwords.core.runs import Run
from firstwords.hub.load import load
from firstwords.models.language_model import LanguageModel
from firstwords.results.result_files import save_result
from firstwords.results.summary import format_score
from firstwords.results.types import Evaluation, TaskResult, with_fields
from firstwords.training.device import choose_device

from .model_identity import loaded_model_fingerprint
from .scoring.scorer import Scorer
from .scoring.settings import Scoring
from .suites.suite import Suite, SuiteOptions
from .suites.suite_files import read_suite

Model = StrPath | LanguageModel


class UnsavedResultsError(FirstwordsError):
    """The tests were run, but their `results` could not be saved. The message has the scores."""

    def __init__(
        self, message: str, results: Sequence[TaskResult] = (), means: Sequence[dict[str, Any]] = ()
    ) -> None:
        super().__init__(message)
        self.evaluation = Evaluation(results=list(results), means=list(means))
        self.results = self.evaluation.results


def open_model(model: Model, device: str | None, trust_remote_code: bool = False) -> LanguageModel:
    """Return the model on the device, and load it first if it is given by name."""
    target = choose_device(device)
    if not isinstance(model, LanguageModel):
        model = load(model, trust_remote_code=trust_remote_code)
    model.backbone.to(target)
    return model


def open_scorer(
    model: Model,
    scoring: Scoring,
    device: str | None,
    trust_remote_code: bool = False,
    **options: Any,
) -> Scorer:
    """Return a scorer for `open_model`'s model. The `options` are further fields of `Scorer`."""
    return Scorer.of(open_model(model, device, trust_remote_code), scoring, **options)


def read_suites(
    names: StrPath | Sequence[StrPath], options: SuiteOptions, run: Run | None = None
) -> list[Suite]:
    """Read each distinct suite. Age of acquisition needs `run`, for the model's milestones."""
    suites = [read_suite(name, options, run) for name in dict.fromkeys(as_list(names))]
    require_distinct_names(suites)
    return suites


def require_distinct_names(suites: Sequence[Suite]) -> None:
    for name, count in Counter(suite.name for suite in suites).items():
        if count > 1:
            raise InputError(
                f"{count} suites are named {name}, and their results could not be told apart. "
                "Rename one, or test them one at a time."
            )


def run_suites(scorer: Scorer, suites: Sequence[Suite], folder: Path | None) -> list[TaskResult]:
    """Check all the suites, and then score them, saving each result in `folder` as it comes."""
    for suite in suites:
        suite.check(scorer)
        suite.fingerprint  # noqa: B018  # now, so that scoring reuses the memory that it takes
    model = loaded_model_fingerprint(scorer.model) if suites else ""
    results = chain.from_iterable(suite.run(scorer) for suite in suites)
    return save_each((with_fields(result, model_fingerprint=model) for result in results), folder)


def save_each(results: Iterable[TaskResult], folder: Path | None) -> list[TaskResult]:
    """Save each result as it comes. A failure to save is raised only when all have come."""
    done, failure = [], ""
    for result in results:
        done.append(result)
        try:
            if folder:
                save_result(result, folder)
        except (OSError, FirstwordsError) as error:
            failure = str(getattr(error, "strerror", None) or error).rstrip(".")
    if failure:
        scores = ", ".join(f"{r.task} {format_score(r.score, r.metric)}" for r in done)
        raise UnsavedResultsError(
            f"The results ({scores}) could not be saved in {folder}: {failure}. To keep them, "
            "run `firstwords eval` with --out in another folder.",
            done,
        )
    return done
