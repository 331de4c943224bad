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
from firstwords.evaluation.model_identity import loaded_model_fingerprint
from firstwords.evaluation.run import open_scorer
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.acquisition import MIN_MILESTONES, Acquisition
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
GLUE_TASKS = ("boolq", "multirc", "rte", "wsc", "mrpc", "qqp", "mnli")
GLOBAL_PIQA = ("global_piqa_parallel", "global_piqa_nonparallel")
# The rules score age of acquisition as 0 if its correlation has a p-value above this.
MAX_ACQUISITION_P = 0.1


class OfficialTask(NamedTuple):
    """A task's official name, and its data folders for the final model and for milestones."""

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
    **{name: OfficialTask(name, name, name) for name in (*GLOBAL_PIQA, "reading")},
}
FAST_FOLDERS = {key: task.fast for key, task in OFFICIAL_TASKS.items() if task.fast}


def submit(
    run: StrPath,
    *,
    data: StrPath | None = None,
    method: str | None = None,
    finetune: bool = True,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> Submission:
    """Run BabyLM's tests on a finished run, and write the official files in `run/submission`.

    Tests whose data are not at hand are left out, and listed.

    Args:
        run: The folder of a finished pre-training run.
        data: BabyLM's `evaluation_data` folder. Default: `$FIRSTWORDS_DATA/eval`.
        method: How sentences are scored, as in `score`. Default: the model's own.
        finetune: Also fine-tune on the (Super)GLUE tasks, which is slow.
        device: `cpu`, `cuda` or `mps`. Default: the fastest one present.
        trust_remote_code: Allow Python code that came with the run.

    Returns:
        The file to hand in, the results, and the reason for each part that is missing.

    Example:
        >>> firstwords.submit("runs/a", finetune=False).missing["glue"]
        '--no-finetune was given'
    """
    source = Run(Path(run).expanduser())
    return SubmitSpec(source, data, method, finetune, device, trust_remote_code).check_and_run()


@dataclass(frozen=True)
class SubmitSpec(Spec[Submission]):
    """A call of `submit`."""

    source: Run
    data: StrPath | None
    method: str | None
    finetune: bool
    device: str | None
    trust_remote_code: bool

    def check(self) -> None:
        self.source.require_finished()
        if self.data and not Path(self.data).expanduser().is_dir():
            raise InputError(f"--data {self.data} is not a folder. Give BabyLM's evaluation_data.")

    def run(self) -> Submission:
        scoring = Scoring(method=self.method)
        scorer = open_scorer(self.source.folder, scoring, self.device, self.trust_remote_code)
        if scorer.method not in BACKENDS:
            raise InputError(f"BabyLM has no {scorer.method} scoring. Leave out --method.")

        source = self.source
        milestones = {n: f for n, f in source.saved_milestones().items() if n in BABYLM_MILESTONES}
        missing = _missing_from_the_run(source, milestones)
        official = _OfficialData(_data_roots(self.data), source, missing)
        full = official.suites({key: part.full for key, part in OFFICIAL_TASKS.items()})
        fast = official.suites(FAST_FOLDERS if milestones else {})
        norms = official.suites({"aoa": "cdi_childes"} if "aoa" not in missing else {})
        glue = official.glue(self.finetune)
        for suite in [*full.values(), *fast.values(), *norms.values()]:
            suite.check(scorer)
        say(f"Missing: {', '.join(missing) or 'nothing'}.")

        # The official scripts cut a model's name at its last dot.
        name = source.folder.resolve().name.replace(".", "_")
        results_folder = source.folder / "submission" / "results" / name
        writer = _SubmissionWriter(results_folder, BACKENDS[scorer.method])
        collated: dict[str, Any] = dict.fromkeys([*OFFICIAL_TASKS, "glue", "aoa_surprisals", "aoa"])
        with source.locked():
            results = []
            for key, suite in full.items():
                result, collated[key] = writer.zero_shot("main", key, suite, scorer)
                results.append(result)
            curves = writer.learning_curves(milestones, fast, scorer.scoring, self.device)
            collated["fast_eval_results"] = curves
            if isinstance(aoa := norms.get("aoa"), Acquisition):
                aoa = replace(aoa, milestones=milestones)
                result, collated["aoa_surprisals"] = writer.acquisition(aoa, scorer)
                is_significant = result.details["p"] <= MAX_ACQUISITION_P
                collated["aoa"] = {"aoa": result.score if is_significant else 0}
                results.append(result)
            model = loaded_model_fingerprint(scorer.model)
            results = [replace(result, model_fingerprint=model) for result in results]
            for task, folder in glue.items():
                result, document = writer.fine_tuned(source, task, folder, self.device)
                collated["glue"] = {**(collated["glue"] or {}), **document}
                results.append(result)
            file = writer.folder / f"all_full_preds_and_fast_scores_{writer.backend}.json"
            write_json(file, collated)
        return Submission(file=file, missing=missing, results=results)


def _data_roots(data: StrPath | None) -> list[Path]:
    """Return the folders in which BabyLM's data folders may be."""
    roots = [Path(data).expanduser()] if data else data_folders("eval")
    return [root / part for root in roots for part in ("", "full_eval", "fast_eval")]


def _missing_from_the_run(run: Run, milestones: Mapping[int, Path]) -> dict[str, str]:
    """Return what a complete entry needs that the run itself lacks, with the reason for each."""
    missing = {}
    if not read_recipe(run.recipe)["train"].get("track"):
        missing["track"] = "trained without --track, so its limits were not checked"
    seen = run.record()["totals"]["words_seen"]
    if lost := [n for n in BABYLM_MILESTONES if n <= max(seen, 10**6) and n not in milestones]:
        names = ", ".join(run.milestone(words).name for words in lost)
        missing["milestones"] = f"the run has no {names}"
    if len(milestones) < MIN_MILESTONES:
        missing["aoa"] = f"it needs {MIN_MILESTONES} of BabyLM's milestones"
    return missing


@dataclass(frozen=True)
class _OfficialData:
    """Finds BabyLM's own data folders, and records those that it cannot find in `missing`.

    Other copies of the same tests will not do, because predictions are matched to items by order.
    """

    roots: Sequence[Path]
    run: Run
    missing: dict[str, str]

    def suites(self, names: Mapping[str, str]) -> dict[str, Suite]:
        """Read the suites in the named folders, and return them under the same keys."""
        found = {}
        for key, name in names.items():
            if folders := [root / name for root in self.roots if (root / name).is_dir()]:
                found[key] = read_suite(folders[0], SuiteOptions(), self.run)
            else:
                self.missing[name] = "no such folder in --data or $FIRSTWORDS_DATA/eval"
        return found

    def glue(self, wanted: bool) -> dict[str, Path]:
        """Return the folder of each GLUE task whose files are there."""
        folders = [p / "glue_filtered" for p in self.roots if (p / "glue_filtered").is_dir()]
        if not (folders and wanted):
            why = "no glue_filtered in --data or $FIRSTWORDS_DATA/eval"
            self.missing["glue"] = why if wanted else "--no-finetune was given"
            return {}
        for task in GLUE_TASKS:
            files = [f"{task}.train.jsonl", f"{task}.valid.jsonl"]
            if not all((folders[0] / file).is_file() for file in files):
                self.missing[task] = f"no {' and '.join(files)} in glue_filtered"
        return {task: folders[0] for task in GLUE_TASKS if task not in self.missing}


@dataclass(frozen=True)
class _SubmissionWriter:
    """Runs tests, and writes their predictions where the official scripts look for them."""

    folder: Path
    backend: str

    def zero_shot(
        self, revision: str, key: str, suite: Suite, scorer: Scorer
    ) -> tuple[TaskResult, Any]:
        """Run one suite on one revision of the model. Return its result and predictions."""
        (result,), part = suite.run(scorer), OFFICIAL_TASKS[key]
        folder = self.folder / revision / "zero_shot" / self.backend / part.task
        if key != "reading":
            folder /= part.full if revision == "main" else str(part.fast)
            write_bytes(folder / "best_temperature_report.txt", report(result).encode())
        document = predictions(suite, result)
        write_json(folder / "predictions.json", document)
        return result, document

    def fine_tuned(
        self, run: Run, task: str, data: Path, device: str | None
    ) -> tuple[TaskResult, dict[str, Any]]:
        """Fine-tune on one GLUE task. Return its result and predictions."""
        say(f"Fine-tuning for {task}.")
        out = run.folder / "submission" / "fine-tuned" / task
        result = finetune_model(run.folder, task, out, data=data, device=device).results[0]
        labels = GLUE[task].settings["task.labels"].split(",")
        document = label_predictions(result, labels)
        folder = self.folder / "main" / "finetune" / task
        write_json(folder / "predictions.json", document)
        write_bytes(folder / "results.txt", f"{result.metric}: {result.score / 100}\n".encode())
        return result, document

    def learning_curves(
        self,
        milestones: Mapping[int, Path],
        suites: Mapping[str, Suite],
        scoring: Scoring,
        device: str | None,
    ) -> dict[str, list[Any] | None]:
        """Run the fast suites on every milestone. A suite whose data is missing gets None."""
        curves: dict[str, list[Any]] = {key: [] for key in suites}
        for folder in milestones.values() if suites else ():
            say(f"Scoring {folder.name}.")
            scorer = open_scorer(folder, scoring, device)
            for key, suite in suites.items():
                result, _ = self.zero_shot(folder.name, key, suite, scorer)
                curves[key].append(fast_scores(result))
        return {key: curves.get(key) for key in FAST_FOLDERS}

    def acquisition(self, suite: Acquisition, scorer: Scorer) -> tuple[TaskResult, Any]:
        """Run the age-of-acquisition test. Return its result and the words' surprisals."""
        surprisals = suite.surprisals(scorer)
        document = surprisal_file(self.folder.name, suite, surprisals)
        folder = self.folder / "main" / "zero_shot" / self.backend / "AoA_word"
        write_json(folder / "surprisal.json", document)
        return suite.summarize(scorer, surprisals), document
