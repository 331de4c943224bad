"""`firstwords.submit`: the files of a BabyLM entry, under the rules of 2026."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import write_bytes, write_json
from firstwords.core.locations import StrPath, data_folders
from firstwords.core.runs import Run
from firstwords.evaluation.run import open_scorer
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.acquisition import LEAST_MILESTONES, Acquisition
from firstwords.evaluation.suites.predictions import (
    fast_scores,
    label_predictions,
    predictions,
    report,
    surprisal_file,
)
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite
from firstwords.finetuning.tasks.named import GLUE
from firstwords.pretraining.recipe import read_recipe
from firstwords.pretraining.tracks import BABYLM_MILESTONES
from firstwords.results.types import Submission, TaskResult

from .finetune import finetune as finetune_model
from .spec import Spec

BACKENDS = {"causal": "causal", "pll": "mlm", "mntp": "mntp", "enc-dec": "enc_dec_mask"}
FINE_TUNED = ("boolq", "multirc", "rte", "wsc", "mrpc", "qqp", "mnli")
# Above this p, the rules count the correlation with children as 0.
ACQUISITION_P = 0.1


class OfficialTask(NamedTuple):
    """The official name of a task, and of its data folders for the model and for milestones."""

    task: str
    full: str
    fast: str | None


OFFICIAL_TASKS = {
    "blimp": OfficialTask("blimp", "blimp_filtered", "blimp_fast"),
    "blimp_supplement": OfficialTask("blimp", "supplement_filtered", "supplement_fast"),
    "ewok": OfficialTask("ewok", "ewok_filtered", "ewok_fast"),
    "entity_tracking_filtered": OfficialTask(
        "entity_tracking", "entity_tracking", "entity_tracking_fast"
    ),
    "comps": OfficialTask("comps", "comps", None),
    **{
        n: OfficialTask(n, n, n)
        for n in ("global_piqa_parallel", "global_piqa_nonparallel", "reading")
    },
}


def submit(
    run: StrPath,
    *,
    data: StrPath | None = None,
    method: str | None = None,
    finetune: bool = True,
    device: str | None = None,
) -> Submission:
    """Run BabyLM's tests on a finished run, and write the official files in `run/submission`.

    Tests whose data are not at hand are left out, and listed.

    Args:
        run: The folder of a finished pre-training run.
        data: BabyLM's `evaluation_data` folder. Default: `$FIRSTWORDS_DATA/eval`.
        method: How sentences are scored, as in `score`. Default: the model's own.
        finetune: Also fine-tune on the (Super)GLUE tasks, which is slow.
        device: `cpu`, `cuda` or `mps`. Default: the fastest one present.

    Returns:
        The file to hand in, the results, and the reason for each part that is missing.

    Example:
        >>> firstwords.submit("runs/a", finetune=False).missing["glue"]
        '--no-finetune was given'
    """
    return SubmitSpec(Run(Path(run).expanduser()), data, method, finetune, device).check_and_run()


@dataclass(frozen=True)
class SubmitSpec(Spec[Submission]):
    """A call of `submit`."""

    source: Run
    data: StrPath | None
    method: str | None
    finetune: bool
    device: str | None

    def check(self) -> None:
        self.source.require_finished()
        if self.data and not Path(self.data).expanduser().is_dir():
            raise InputError(f"--data {self.data} is not a folder. Give BabyLM's evaluation_data.")

    def run(self) -> Submission:
        scorer = open_scorer(self.source.folder, Scoring(method=self.method), self.device)
        if scorer.method not in BACKENDS:
            raise InputError(f"BabyLM has no {scorer.method} scoring. Leave out --method.")

        saved = {n: f for n, f in self.source.saved_milestones().items() if n in BABYLM_MILESTONES}
        official = _OfficialData(
            _places(self.data), self.source, _missing_from_the_run(self.source, saved)
        )
        full = official.suites({key: part.full for key, part in OFFICIAL_TASKS.items()})
        fast = official.suites(
            {key: part.fast for key, part in OFFICIAL_TASKS.items() if part.fast and saved}
        )
        norms = official.suites({"aoa": "cdi_childes"} if len(saved) >= LEAST_MILESTONES else {})
        glue = official.glue(self.finetune)
        for suite in [*full.values(), *fast.values(), *norms.values()]:
            suite.check(scorer)
        say(f"Missing: {', '.join(official.missing) or 'nothing'}.")

        # The official scripts cut a model's name at its last dot.
        name = self.source.folder.resolve().name.replace(".", "_")
        entry = _Entry(
            self.source.folder / "submission" / "results" / name, BACKENDS[scorer.method]
        )
        collated: dict[str, Any] = dict.fromkeys([*OFFICIAL_TASKS, "glue", "aoa_surprisals", "aoa"])
        with self.source.locked():
            results = []
            for key, suite in full.items():
                result, collated[key] = entry.test("main", key, suite, scorer)
                results.append(result)
            collated["fast_eval_results"] = entry.curves(saved, fast, scorer.scoring, self.device)
            if isinstance(suite_of_norms := norms.get("aoa"), Acquisition):
                norms_suite = replace(suite_of_norms, milestones=saved)
                result, collated["aoa_surprisals"] = entry.acquisition(norms_suite, scorer)
                collated["aoa"] = {
                    "aoa": result.score if result.details["p"] <= ACQUISITION_P else 0
                }
                results.append(result)
            for task, folder in glue.items():
                result, made = entry.fine_tuned(self.source, task, folder, self.device)
                collated["glue"] = {**(collated["glue"] or {}), **made}
                results.append(result)
            file = entry.folder / f"all_full_preds_and_fast_scores_{entry.backend}.json"
            write_json(file, collated)
        return Submission(file=file, missing=official.missing, results=results)


def _places(data: StrPath | None) -> list[Path]:
    roots = [Path(data).expanduser()] if data else data_folders("eval")
    return [root / part for root in roots for part in ("", "full_eval", "fast_eval")]


def _missing_from_the_run(run: Run, saved: Mapping[int, Path]) -> dict[str, str]:
    missing = {}
    if not read_recipe(run.recipe)["train"].get("track"):
        missing["track"] = "trained without --track, so its limits were not checked"
    seen = run.record()["totals"]["words_seen"]
    if lost := [n for n in BABYLM_MILESTONES if n <= max(seen, 10**6) and n not in saved]:
        names = ", ".join(run.milestone(words).name for words in lost)
        missing["milestones"] = f"the run has no {names}"
    if len(saved) < LEAST_MILESTONES:
        missing["aoa"] = f"it needs {LEAST_MILESTONES} of BabyLM's milestones"
    return missing


@dataclass(frozen=True)
class _OfficialData:
    """Finds BabyLM's own data folders. No others will do, as predictions are matched by order."""

    places: Sequence[Path]
    run: Run
    missing: dict[str, str]

    def suites(self, names: Mapping[str, str]) -> dict[str, Suite]:
        found = {}
        for key, name in names.items():
            if folders := [place / name for place in self.places if (place / name).is_dir()]:
                found[key] = read_suite(folders[0], SuiteOptions(), self.run)
            else:
                self.missing[name] = "no such folder in --data or $FIRSTWORDS_DATA/eval"
        return found

    def glue(self, wanted: bool) -> dict[str, Path]:
        """Return the folder of each GLUE task whose files are there."""
        folders = [p / "glue_filtered" for p in self.places if (p / "glue_filtered").is_dir()]
        if not (folders and wanted):
            why = "no glue_filtered in --data or $FIRSTWORDS_DATA/eval"
            self.missing["glue"] = why if wanted else "--no-finetune was given"
            return {}
        for task in FINE_TUNED:
            if not all(
                (folders[0] / f"{task}.{part}.jsonl").is_file() for part in ("train", "valid")
            ):
                self.missing[task] = (
                    f"no {task}.train.jsonl and {task}.valid.jsonl in glue_filtered"
                )
        return {task: folders[0] for task in FINE_TUNED if task not in self.missing}


@dataclass(frozen=True)
class _Entry:
    """Runs tests, and writes their predictions where the official scripts look for them."""

    folder: Path
    backend: str

    def test(self, revision: str, key: str, suite: Suite, scorer: Scorer) -> tuple[TaskResult, Any]:
        (result,), part = suite.run(scorer), OFFICIAL_TASKS[key]
        folder = self.folder / revision / "zero_shot" / self.backend / part.task
        if key != "reading":
            folder /= part.full if revision == "main" else str(part.fast)
            write_bytes(folder / "best_temperature_report.txt", report(result).encode())
        made = predictions(suite, result)
        write_json(folder / "predictions.json", made)
        return result, made

    def fine_tuned(
        self, run: Run, task: str, data: Path, device: str | None
    ) -> tuple[TaskResult, dict[str, Any]]:
        say(f"Fine-tuning for {task}.")
        out = run.folder / "submission" / "fine-tuned" / task
        result = finetune_model(run.folder, task, out, data=data, device=device).results[0]
        labels = GLUE[task].settings["task.labels"].split(",")
        made, folder = label_predictions(result, labels), self.folder / "main" / "finetune" / task
        write_json(folder / "predictions.json", made)
        write_bytes(folder / "results.txt", f"{result.metric}: {result.score / 100}\n".encode())
        return result, made

    def curves(
        self,
        milestones: Mapping[int, Path],
        suites: Mapping[str, Suite],
        scoring: Scoring,
        device: str | None,
    ) -> dict[str, list[Any] | None]:
        curves: dict[str, list[Any]] = {key: [] for key in suites}
        for folder in milestones.values() if suites else ():
            say(f"Scoring {folder.name}.")
            scorer = open_scorer(folder, scoring, device)
            for key, suite in suites.items():
                curves[key].append(fast_scores(self.test(folder.name, key, suite, scorer)[0]))
        return {key: curves.get(key) for key, part in OFFICIAL_TASKS.items() if part.fast}

    def acquisition(self, suite: Acquisition, scorer: Scorer) -> tuple[TaskResult, Any]:
        surprisals = suite.surprisals(scorer)
        made = surprisal_file(self.folder.name, suite, surprisals)
        folder = self.folder / "main" / "zero_shot" / self.backend / "AoA_word"
        write_json(folder / "surprisal.json", made)
        return suite.summarize(scorer, surprisals), made
