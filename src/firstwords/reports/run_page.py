"""The report of a run, or of a folder of fine-tuning runs."""

from pathlib import Path

from firstwords.core.display import rough_duration
from firstwords.core.runs import Run
from firstwords.results.result_files import result_name
from firstwords.results.stored import SeedScores, StoredResult, find_results
from firstwords.results.summary import note_lines, summary_cells

from . import experiments, overview, sections
from .citations import citations
from .items import LabelledResult
from .page import Contents, Page, ReportTable, Section


def runs_in(folder: Path) -> list[Run]:
    """Return the run in a folder, or else its fine-tuning runs, one per task and seed."""
    if Run(folder).started():
        return [Run(folder)]
    inner = (Run(f.parent) for depth in ("*", "*/*") for f in folder.glob(f"{depth}/run.json"))
    tuned = [run for run in inner if run.started() and run.record().get("kind") == "finetune"]
    return sorted(tuned, key=lambda run: run.folder) if (folder / "results").is_dir() else []


def run_page(folder: Path) -> tuple[Page, list[LabelledResult]]:
    """Build the page of a run, and label its results for `items.csv`."""
    runs = runs_in(folder)
    stored, problems = find_results(folder / "results")
    names = [result.summary["task"] for result in stored]
    titles = [n if names.count(n) == 1 else r.path.stem for n, r in zip(names, stored, strict=True)]
    labelled: list[LabelledResult] = [({"task": t}, r) for t, r in zip(titles, stored, strict=True)]
    tasks = {labels["task"]: {"": SeedScores([result])} for labels, result in labelled}

    series: dict[str, list[Run]] = {}
    for run in runs:
        parts = run.folder.relative_to(folder).parts
        series.setdefault("".join(p for p in parts if not p.startswith("seed-")), []).append(run)
    command = runs[0].record().get("command", "")
    contents: list[Contents] = [
        problems,
        _results(stored, titles),
        overview.model(runs[0]),
        experiments.trajectories([experiments.SeedFolder({}, None, folder / "results")]),
        experiments.regions(tasks),
        sections.learning({"": series}),
        sections.phenomena(tasks),
        sections.layer_weights(series),
        sections.pacing(series),
        sections.corpora(runs),
        sections.worst(tasks),
        citations([each[0] for each in series.values()], tasks),
        [Section("Repeat it", ["Run this command, with a new folder for --out:"], code=command)],
    ]
    return Page(folder.resolve().name, _lead(runs), contents), labelled


def _lead(runs: list[Run]) -> str:
    """Return the sentence that says how much the runs trained, and on which device."""
    records = [run.record() for run in runs]
    if unfinished := [record["status"] for record in records if record["status"] != "finished"]:
        return f"This run has not finished. Its status is: {unfinished[0]}."
    keys = ("steps", "words_seen", "train_seconds")
    steps, words, seconds = (sum(record["totals"][key] for record in records) for key in keys)
    if words and not steps:
        return f"Counted the n-grams of {words:,} words, in {rough_duration(seconds)}."
    verb = "Fine-tuned" if records[0].get("kind") == "finetune" else "Pre-trained"
    where = f"on {records[0].get('device')}, in {records[0].get('precision')}"
    return f"{verb} for {steps:,} steps and {words:,} words, in {rough_duration(seconds)} {where}."


def _results(stored: list[StoredResult], titles: list[str]) -> Contents:
    if not stored:
        yield Section("Results", ["None yet. The command “firstwords eval” adds them."])
        return
    names = [result_name(each.summary) for each in stored]
    # The table shows the settings, so only results that share those need their files' names.
    results = [
        each.as_task_result(title if names.count(name) > 1 else each.summary["task"])
        for each, name, title in zip(stored, names, titles, strict=True)
    ]
    kept = ("task", "method", "metric", "score", "spread", "items", "limit")
    records = [
        {key: getattr(result, key) for key in kept}
        | dict(zip(("low", "high"), result.interval or (), strict=False))
        for result in results
    ]
    notes = [*overview.against_chance(results)]
    notes += ["Intervals reflect the sampling of items, but not the variation between seeds."]
    limits = sorted({result.limit for result in results if result.limit})
    notes += [f"Some tests took only the first {n:,} items of each subset." for n in limits]
    table = ReportTable("results", summary_cells(results), 3, records)
    yield Section("Results", notes + note_lines(results), [table])
