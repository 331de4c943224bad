"""`firstwords.evaluate`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..hub.load import load
from ..locations import StrPath, as_list
from ..models.language_model import LanguageModel
from ..results import Evaluation, TaskResult
from ..runs import Run
from ..scoring.scorer import Scorer
from ..tasks.minimal_pairs import check_suite, run_suite
from ..tasks.pair_files import Suite, read_suite
from ..tasks.result_files import save_result
from ..training.device import choose_device


def evaluate(
    model: StrPath | LanguageModel,
    suites: StrPath | Sequence[StrPath],
    *,
    method: str | None = None,
    limit: int | None = None,
    out: StrPath | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
) -> Evaluation:
    """Score a model on suites of minimal pairs, given as files, folders or names.

    The results are saved in `out`, or else, when `model` is a run, in its `results` folder.
    """
    read = read_suites(suites, limit, encoding)
    if not read:
        raise InputError("No suite was given. Name one, such as zorro or blimp.")
    folder = Path(out).expanduser() if out else None
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if not folder and not isinstance(model, LanguageModel):
        run = Run(Path(model).expanduser())
        folder = run.results if run.exists() else None
    return Evaluation(results=run_suites(open_scorer(model, method, device), read, folder))


def open_scorer(model: StrPath | LanguageModel, method: str | None, device: str | None) -> Scorer:
    chosen = choose_device(device)
    loaded = model if isinstance(model, LanguageModel) else load(model)
    loaded.backbone.to(chosen)
    return Scorer(loaded, method)


def read_suites(
    names: StrPath | Sequence[StrPath], limit: int | None, encoding: str = "utf-8"
) -> list[Suite]:
    suites = [read_suite(name, limit, encoding) for name in dict.fromkeys(as_list(names))]
    for name, count in Counter(suite.name for suite in suites).items():
        if count > 1:
            raise InputError(
                f"{count} suites are named {name}, and would share a result file. Rename one."
            )
    return suites


def run_suites(scorer: Scorer, suites: Sequence[Suite], folder: Path | None) -> list[TaskResult]:
    for suite in suites:
        check_suite(scorer, suite)
    results = []
    for suite in suites:
        results.append(run_suite(scorer, suite))
        if folder:
            save_result(results[-1], folder)
    return results
