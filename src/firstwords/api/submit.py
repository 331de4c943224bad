"""`firstwords.submit`: the files of a BabyLM entry, under the rules of 2026."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.console import say
from firstwords.core.display import listed
from firstwords.core.downloads.fetch import DownloadError, locate_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.files import write_bytes, write_json
from firstwords.core.locations import StrPath, data_folders
from firstwords.core.runs import Run
from firstwords.evaluation.model_identity import loaded_model_fingerprint
from firstwords.evaluation.run import open_scorer
from firstwords.evaluation.scoring.official import OfficialReadingScorer, OfficialScorer
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.acquisition import MIN_MILESTONES, OfficialAcquisition
from firstwords.evaluation.suites.predictions import (
    fast_scores,
    label_predictions,
    predictions,
    report,
    surprisal_file,
)
from firstwords.evaluation.suites.reading import BabyLmReading
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite
from firstwords.finetuning.tasks.named import GLUE
from firstwords.pretraining.recipe import read_recipe
from firstwords.pretraining.tracks import MULTILINGUAL, entry_milestones
from firstwords.results.types import Submission, TaskResult, with_fields

from .finetune import finetune as finetune_model
from .spec import Spec

BACKENDS = {"causal": "causal", "pll": "mlm", "mntp": "mntp", "enc-dec": "enc_dec_mask"}
GLUE_TASKS = ("boolq", "multirc", "rte", "wsc", "mrpc", "qqp", "mnli")
GLOBAL_PIQA = ("global_piqa_parallel", "global_piqa_nonparallel")
# The rules score age of acquisition as 0 if its correlation has a p-value above this.
MAX_ACQUISITION_P = 0.1


class OfficialTask(NamedTuple):
    """A zero-shot task of the evaluator.

    Attributes:
        task: Its name among the results' folders.
        full: The folder of its data for the final model.
        fast: That for the milestones, if they are tested.
        scores_space: See `OfficialScorer`.
    """

    task: str
    full: str
    fast: str | None
    scores_space: bool = False

    def scorer(self, scorer: Scorer) -> Scorer:
        """Return the scorer that reads this task's texts as the evaluator does."""
        if self.task != "reading":
            return OfficialScorer(scorer.model, scorer.scoring, scores_space=self.scores_space)
        is_encoder_decoder = scorer.method == "enc-dec"
        return scorer if is_encoder_decoder else OfficialReadingScorer(scorer.model, scorer.scoring)


OFFICIAL_TASKS = {
    "blimp": OfficialTask("blimp", "blimp_filtered", "blimp_fast"),
    "blimp_supplement": OfficialTask("blimp", "supplement_filtered", "supplement_fast"),
    "ewok": OfficialTask("ewok", "ewok_filtered", "ewok_fast", scores_space=True),
    "entity_tracking_filtered": OfficialTask(
        "entity_tracking", "entity_tracking", "entity_tracking_fast"
    ),
    "comps": OfficialTask("comps", "comps", None),
    **{name: OfficialTask(name, name, name, scores_space=True) for name in GLOBAL_PIQA},
    "reading": OfficialTask("reading", "reading", "reading"),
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

    The predictions are those that the official evaluator would make. Tests whose data cannot be
    had are left out, and listed.

    Args:
        run: The folder of a finished pre-training run.
        data: BabyLM's `evaluation_data` folder. Default: each set is found by name, or fetched.
        method: How sentences are scored, as in `score`. Default: the model's own.
        finetune: Also fine-tune on the (Super)GLUE tasks, which is slow.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        trust_remote_code: Allow Python code that came with the run.

    Returns:
        The file to hand in, the results, and the reason for each part that is missing.

    Examples:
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

        source, saved = self.source, self.source.saved_milestones()
        track = read_recipe(source.recipe)["train"].get("track")
        if track == MULTILINGUAL:
            raise InputError(
                "`submit` is for the English tracks. For the multilingual one, run the scripts in "
                f"the folder `multilingual` of BabyLM's evaluator on {source.model}."
            )
        needed = entry_milestones(track, source.record()["totals"]["words_seen"])
        milestones = {words: saved[words] for words in needed if words in saved}
        missing = _missing_from_the_run(source, track, needed, milestones)
        official = _OfficialData(self.data, source, missing)
        full = official.suites({key: part.full for key, part in OFFICIAL_TASKS.items()})
        fast = official.suites(FAST_FOLDERS if milestones else {})
        aoa = None if "aoa" in missing else official.acquisition(milestones)
        glue = official.glue(self.finetune)
        say(f"Missing: {', '.join(missing) or 'nothing'}.")

        # The official scripts cut a model's name at its last dot.
        name = source.folder.resolve().name.replace(".", "_")
        results_folder = source.folder / "submission" / "results" / name
        writer = _SubmissionWriter(results_folder, BACKENDS[scorer.method])
        collated: dict[str, Any] = dict.fromkeys([*OFFICIAL_TASKS, "aoa_surprisals", "aoa"])
        for key, suite in [*full.items(), *fast.items()]:
            suite.check(OFFICIAL_TASKS[key].scorer(scorer))
        with source.locked():
            results = []
            for key, suite in full.items():
                result, collated[key] = writer.zero_shot("main", key, suite, scorer)
                results.append(result)
            folders = [milestones.get(words) for words in needed]
            curves = writer.learning_curves(folders, fast, scorer.scoring, self.device)
            collated["fast_eval_results"] = curves
            if aoa:
                result, surprisals, collated["aoa"] = writer.acquisition(aoa, scorer)
                collated["aoa_surprisals"] = surprisals if all(folders) else None
                results.append(result)
            model = loaded_model_fingerprint(scorer.model)
            results = [with_fields(result, model_fingerprint=model) for result in results]
            collated["glue"] = {}
            for task, folder in glue.items():
                result, document = writer.fine_tuned(source, task, folder, self.device)
                collated["glue"] |= document
                results.append(result)
            file = writer.folder / f"all_full_preds_and_fast_scores_{writer.backend}.json"
            write_json(file, collated)
        return Submission(file=file, missing=missing, results=results)


def _missing_from_the_run(
    run: Run, track: str | None, needed: Sequence[int], milestones: Mapping[int, Path]
) -> dict[str, str]:
    """Return what a complete entry needs that the run itself lacks, with the reason for each."""
    missing = {}
    if not track:
        missing["track"] = "trained without --track, so its limits were not checked"
    if lost := [run.milestone(words).name for words in needed if words not in milestones]:
        missing["milestones"] = f"the run has no {listed(lost)}"
        missing["aoa_surprisals"] = f"the evaluator keeps them only with {len(needed)} milestones"
    if len(milestones) < MIN_MILESTONES:
        missing["aoa"] = f"it needs {MIN_MILESTONES} of BabyLM's milestones"
    return missing


@dataclass
class _OfficialData:
    """Finds BabyLM's own data folders, and records those that it cannot find in `missing`.

    Other copies of the same tests will not do, because predictions are matched to items by order.
    """

    data: StrPath | None
    run: Run
    missing: dict[str, str]
    _failed_download: str = field(default="", init=False)

    def folder(self, name: str, *other_names: str, known_as: str = "") -> Path | None:
        """Return the folder of that name. Without `data`, a missing one is downloaded."""
        roots = [Path(self.data).expanduser()] if self.data else data_folders("eval")
        places = [root / part for root in roots for part in ("", "full_eval", "fast_eval")]
        folders = (place / each for each in (name, *other_names) for place in places)
        # The cache's `reading` is its makers' table, whose rows are not BabyLM's.
        not_official = data_folders("eval")[-1] / name if known_as else None
        found = next((each for each in folders if each.is_dir() and each != not_official), None)
        reason = self._failed_download or "no such folder in --data"
        if not (found or self.data or self._failed_download):
            try:
                found = locate_or_fetch(known_as or name, "eval")
            except InputError as error:  # it is gated
                reason = str(error)
            except DownloadError as error:
                reason, self._failed_download = str(error), f"not tried, as {name} was not fetched"
        if not found:
            self.missing[name] = reason
        return found

    def suites(self, names: Mapping[str, str]) -> dict[str, Suite]:
        """Read the suites in the named folders, and return them under the same keys."""
        found = {}
        for key, name in names.items():
            known_as = "babylm_reading" if name == "reading" else ""
            if name not in self.missing and (folder := self.folder(name, known_as=known_as)):
                suite = replace(read_suite(folder, SuiteOptions(), self.run), name=name)
                found[key] = (
                    suite.as_in_the_evaluator() if isinstance(suite, BabyLmReading) else suite
                )
        return found

    def acquisition(self, milestones: Mapping[int, Path]) -> OfficialAcquisition | None:
        folder = self.folder("aoa", "cdi_childes")
        return OfficialAcquisition.read(folder, milestones) if folder else None

    def glue(self, wanted: bool) -> dict[str, Path]:
        """Return the folder of each GLUE task whose files are there."""
        if not (folder := self.folder("glue_filtered") if wanted else None):
            self.missing["glue"] = self.missing.pop("glue_filtered", "--no-finetune was given")
            return {}
        for task in GLUE_TASKS:
            files = [f"{task}.train.jsonl", f"{task}.valid.jsonl"]
            if not all((folder / file).is_file() for file in files):
                self.missing[task] = f"no {' and '.join(files)} in glue_filtered"
        return {task: folder for task in GLUE_TASKS if task not in self.missing}


@dataclass(frozen=True)
class _SubmissionWriter:
    """Runs tests, and writes their predictions where the official scripts look for them."""

    folder: Path
    backend: str

    def zero_shot(
        self, revision: str, key: str, suite: Suite, scorer: Scorer
    ) -> tuple[TaskResult, Any]:
        """Run one suite on one revision of the model. Return its result and predictions."""
        part = OFFICIAL_TASKS[key]
        (result,) = suite.run(part.scorer(scorer))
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
        """Fine-tune on one GLUE task. Return its result and predictions.

        As in the evaluator, the items that are predicted also choose the epoch.
        """
        say(f"Fine-tuning for {task}.")
        train, dev = (data / f"{task}.{part}.jsonl" for part in ("train", "valid"))
        out, head = run.folder / "submission" / "glue" / task, {"task.kind": "babylm-classify"}
        tuned = finetune_model(run.folder, task, out, train=train, dev=dev, set=head, device=device)
        result = replace(tuned.results[0], task=task)
        labels = GLUE[task].settings["task.labels"].split(",")
        document = label_predictions(result, labels)
        folder = self.folder / "main" / "finetune" / task
        write_json(folder / "predictions.json", document)
        write_bytes(folder / "results.txt", f"{result.metric}: {result.score / 100}\n".encode())
        return result, document

    def learning_curves(
        self,
        milestones: Sequence[Path | None],
        suites: Mapping[str, Suite],
        scoring: Scoring,
        device: str | None,
    ) -> dict[str, list[Any]]:
        """Run the fast suites on every milestone. What is missing gets None in its place."""
        curves: dict[str, list[Any]] = {key: [None] * len(milestones) for key in FAST_FOLDERS}
        for number, folder in enumerate(milestones):
            if folder and suites:
                say(f"Scoring {folder.name}.")
                scorer = open_scorer(folder, scoring, device)
                for key, suite in suites.items():
                    result, _ = self.zero_shot(folder.name, key, suite, scorer)
                    curves[key][number] = fast_scores(suite, result)
        return curves

    def acquisition(
        self, suite: OfficialAcquisition, scorer: Scorer
    ) -> tuple[TaskResult, Any, dict[str, float]]:
        """Run the age-of-acquisition test. Return its result, the surprisals and the score."""
        surprisals = suite.surprisals(OfficialScorer(scorer.model, scorer.scoring))
        result = suite.summarize(scorer, surprisals)
        score = {"aoa": result.score if result.details["p"] <= MAX_ACQUISITION_P else 0.0}
        document = surprisal_file(self.folder.name, suite, surprisals)
        folder = self.folder / "main" / "zero_shot" / self.backend / "AoA_word"
        write_json(folder / "surprisal.json", document)
        write_json(folder / "aoa_score.json", score)
        return result, document, score
