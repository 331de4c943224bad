"""`firstwords.evaluate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath, as_list
from firstwords.core.runs import Run
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.choices import Candidates
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite
from firstwords.hub.load import load
from firstwords.hub.locate import model_config
from firstwords.hub.registry import fine_tuned_head
from firstwords.models.language_model import LanguageModel
from firstwords.results.result_files import save_result
from firstwords.results.types import Evaluation, TaskResult
from firstwords.training.device import choose_device

from . import pages
from .predict import evaluate_fine_tuned

Model = StrPath | LanguageModel
# BabyLM's own grid.
SWEEP = tuple(step / 20 for step in range(1, 61))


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
    measure: str | None = None,
    spillover: int = 2,
    contexts: StrPath | None = None,
    set: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Evaluation:
    """Test a model on suites, given as files, folders or names; a fine-tuned one, on its task.

    The arguments are the flags of `firstwords eval`. The results are saved in `out`, or else,
    when `model` is a run, in its `results` folder.
    """
    scoring = Scoring(
        method=method,
        reduction=reduction,
        temperature=temperature,
        word_boundary=word_boundary,
        start_token=start_token,
    )
    options = SuiteOptions(
        limit=limit,
        encoding=encoding,
        measure=measure,
        spillover=spillover,
        contexts=None if contexts is None else str(contexts),
    )
    run = None if isinstance(model, LanguageModel) else Run(Path(model).expanduser())
    run = run if run and run.exists() else None
    folder = Path(out).expanduser() if out else run.results if run else None
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if not as_list(suites):
        raise InputError("No suite was given. Name one, such as zorro or blimp.")
    if not isinstance(model, LanguageModel) and fine_tuned_head(model_config(model)):
        if sweep or scoring != Scoring():
            raise InputError(
                f"{model} is fine-tuned, and gives no scores. Leave out their options."
            )
        how = (set, limit, folder, device, encoding, trust_remote_code)
        return _noted(evaluate_fine_tuned(model, as_list(suites), *how), None if out else run)
    if set:
        raise InputError(f"--set is for fine-tuned models, and {model} is none. Leave it out.")
    read = read_suites(suites, options, run)
    for suite in read:
        if (sweep or reduction == "mean") and not isinstance(suite, Candidates):
            flag = "--sweep" if sweep else "--reduction mean"
            raise InputError(f"{flag} is for suites of candidates, and {suite.name} is none.")
    scorer = open_scorer(model, scoring, device, trust_remote_code)
    results = run_suites(replace(scorer, sweep=SWEEP * sweep), read, folder)
    return _noted(results, None if out else run)


def _noted(results: list[TaskResult], run: Run | None) -> Evaluation:
    if run:
        pages.refresh_page(run.folder)
    return Evaluation(results=results)


def open_scorer(
    model: Model, scoring: Scoring, device: str | None, trust_remote_code: bool = False
) -> Scorer:
    chosen = choose_device(device)
    if not isinstance(model, LanguageModel):
        model = load(model, trust_remote_code=trust_remote_code)
    model.backbone.to(chosen)
    return Scorer.of(model, scoring)


def read_suites(
    names: StrPath | Sequence[StrPath], options: SuiteOptions, run: Run | None = None
) -> list[Suite]:
    suites = [read_suite(name, options, run) for name in dict.fromkeys(as_list(names))]
    for name, count in Counter(suite.name for suite in suites).items():
        if count > 1:
            raise InputError(
                f"{count} suites are named {name}, and would share a result file. Rename one."
            )
    return suites


def run_suites(scorer: Scorer, suites: Sequence[Suite], folder: Path | None) -> list[TaskResult]:
    for suite in suites:
        suite.check(scorer)
    results = []
    for result in (result for suite in suites for result in suite.run(scorer)):
        results.append(result)
        if folder:
            save_result(result, folder)
    return results
