"""The report of a run, or of a folder of fine-tuning runs."""

from pathlib import Path

from firstwords.core.display import rough_duration
from firstwords.core.runs import Run
from firstwords.results.stored import SeedScores, stored_results
from firstwords.results.types import TaskResult, summary_cells, warnings_of

from . import sections
from .items import LabelledResult
from .page import Page, ReportTable, Section


def runs_in(folder: Path) -> list[Run]:
    """The run itself, or else one for each task and seed."""
    if Run(folder).started():
        return [Run(folder)]
    inner = (
        Run(file.parent) for depth in ("*", "*/*") for file in folder.glob(f"{depth}/run.json")
    )
    tuned = [run for run in inner if run.started() and run.record().get("kind") == "finetune"]
    return sorted(tuned, key=lambda run: run.folder) if (folder / "results").is_dir() else []


def run_page(folder: Path) -> tuple[Page, list[LabelledResult]]:
    runs = runs_in(folder)
    stored = stored_results(folder / "results") if (folder / "results").is_dir() else []
    names = [result.summary["task"] for result in stored]
    titles = [n if names.count(n) == 1 else r.path.stem for n, r in zip(names, stored, strict=True)]
    tasks = {
        title: {"": SeedScores([result])} for title, result in zip(titles, stored, strict=True)
    }
    results = [TaskResult(**result.summary, rows=[]) for result in stored]

    series: dict[str, list[Run]] = {}
    for run in runs:
        parts = run.folder.relative_to(folder).parts
        series.setdefault("".join(p for p in parts if not p.startswith("seed-")), []).append(run)
    record = runs[0].record()
    parts_ = [
        _results(results),
        *sections.learning({"": series}),
        *sections.phenomena(tasks),
        *sections.layer_weights(series),
        *sections.pacing(series),
        *sections.corpora(runs),
        *sections.worst(tasks),
        Section("Repeat it", ["With a new folder for --out:"], code=record.get("command", "")),
    ]
    labelled: list[LabelledResult] = [({"task": t}, r) for t, r in zip(titles, stored, strict=True)]
    return Page(folder.resolve().name, _lead(runs), parts_), labelled


def _lead(runs: list[Run]) -> str:
    records = [run.record() for run in runs]
    if unfinished := [record["status"] for record in records if record["status"] != "finished"]:
        return f"This run has not finished. Its status is: {unfinished[0]}."
    steps, words, seconds = (
        sum(record["totals"][key] for record in records)
        for key in ("steps", "words_seen", "train_seconds")
    )
    verb = "Fine-tuned" if records[0].get("kind") == "finetune" else "Pre-trained"
    where = "on {device}, in {precision}".format(**records[0])
    return f"{verb} for {steps:,} steps and {words:,} words, in {rough_duration(seconds)} {where}."


def _results(results: list[TaskResult]) -> Section:
    if not results:
        return Section("Results", ["None yet. `firstwords eval` adds them."])
    kept = ("task", "method", "metric", "score", "spread", "items", "limit")
    records = [
        {key: getattr(result, key) for key in kept}
        | dict(zip(("low", "high"), result.interval or (), strict=False))
        for result in results
    ]
    notes = ["An interval covers the sampling of items, and not the spread between seeds."]
    limits = sorted({result.limit for result in results if result.limit})
    notes += [f"Some tests took only the first {n:,} items of each subset." for n in limits]
    table = ReportTable("results", summary_cells(results), 3, records)
    return Section("Results", notes + warnings_of(results), [table])
