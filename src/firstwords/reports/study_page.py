"""The report of a study."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from firstwords.core.runs import Run
from firstwords.results.comparison import Difference, Effect, StudyScore, effect_cells, score_cells
from firstwords.results.study_folder import Condition
from firstwords.results.study_table import SCORING_VERBS, StudyTable

from . import experiments, sections
from .citations import citations
from .figures import Point, intervals
from .items import LabelledResult
from .page import Contents, Page, ReportTable, Section
from .sections import Series, file_name

MAX_ROWS = 60


def study_page(table: StudyTable) -> tuple[Page, Iterator[LabelledResult]]:
    """Build the page of a study, and label its results for `items.csv`."""
    record, named = table.study.record, list(zip(table.conditions, table.cells, strict=True))
    tasks = {
        task: systems
        for task in table.stages
        if (systems := {c.name: cells[task] for c, cells in named if task in cells})
    }
    groups = {name: series for name in record["stage_names"] if (series := _series(table, name))}
    series = {
        name if len(groups) == 1 else f"{group}: {name}": runs
        for group, each in groups.items()
        for name, runs in each.items()
    }
    parts: list[Contents] = [
        table.problems,
        _results(table),
        _failures(table),
        _effects(table),
        _differences(table),
        _published(record),
        experiments.trajectories(_result_folders(table)),
        experiments.regions(tasks),
        sections.learning(groups if len(groups) > 1 else {"": series}),
        sections.phenomena(tasks),
        sections.layer_weights(series),
        sections.pacing(series),
        sections.corpora([runs[0] for runs in series.values()]),
        sections.worst(tasks),
        citations([runs[0] for runs in series.values()], tasks),
        [Section("Repeat it", ["The design is in design.yaml."], code=record["command"])],
    ]
    size = f"Conditions: {len(table.conditions):,}. Seeds: {len(record['seeds'])}."
    lead = f"{record['about'] or ''} {size} Scale: {record['scale']}.".lstrip()
    return Page(record["name"], lead, parts), _labelled_results(table)


def _results(table: StudyTable) -> Contents:
    scores, figures = table.scores, []
    if not scores:
        yield Section("Results", ["The study has no stage that evaluates or fine-tunes."])
        return
    for number, task in enumerate(table.stages):
        column = scores[number :: len(table.stages)]
        points = [
            Point(", ".join(s.levels.values()), s.score, s.interval, cells[task].by_seed)
            for cells, s in zip(table.cells, column, strict=True)
            if s.score is not None
        ]
        if 1 < len(points) <= MAX_ROWS:
            metric = next(score.metric for score in column if score.metric)
            caption = f"{task}: means with 95% intervals. Ticks are single seeds."
            figures.append(intervals(file_name(task), caption, points, metric))
    records = [score.levels | _record(score, without="levels") for score in scores]
    warnings = {
        f"{task}: {warning}.": None
        for cells in table.cells
        for task, each in cells.items()
        for result in each.results
        for warning in result.summary["warnings"]
    }
    notes = ["Means over seeds, with 95% intervals over seeds and items.", *list(warnings)[:10]]
    main = ReportTable("results", score_cells(scores), len(scores[0].levels), records)
    yield Section("Results", notes, [main], figures)


def _record(row: StudyScore | Difference | Effect, without: str) -> dict[str, Any]:
    """Return a row's fields for a CSV file, with its interval as `low` and `high`."""
    low, high = row.interval or (None, None)
    fields = {key: value for key, value in vars(row).items() if key not in (without, "interval")}
    return fields | {"low": low, "high": high}


def _failures(table: StudyTable) -> Contents:
    rows = [
        [run["name"], run["error"], f"logs/{run['id']}.log" if "log" in run else ""]
        for run in table.study.runs()
        if run["status"] == "failed"
    ]
    if rows:
        note = "Run the same command again to retry these stages."
        yield Section("Failed", [note], [ReportTable("failed", [["stage", "error", "log"], *rows])])


def _effects(table: StudyTable) -> Contents:
    figures = []
    for task in table.stages:
        rows = [row for row in table.effects if row.task == task]
        if 0 < len(rows) <= MAX_ROWS:
            points = [
                Point(f"{row.term}: {row.contrast}", row.estimate, row.interval) for row in rows
            ]
            caption = f"{task}: main effects and interactions, with 95% intervals."
            x = f"effect on {rows[0].metric}"
            figures.append(intervals(file_name(f"{task} effects"), caption, points, x, True))
    if table.effects:
        note = (
            "A main effect is a level minus its factor's first, averaged over the other factors. "
            "An interaction is a difference of such differences. Intervals cover seeds and items. "
            "Holm's correction covers this table."
        )
        records = [_record(row, without="") for row in table.effects]
        effects = ReportTable("effects", effect_cells(table.effects), 3, records)
        yield Section("Effects", [note], [effects], figures)


def _result_folders(table: StudyTable) -> Iterator[experiments.SeedFolder]:
    """Yield each place where a run's trajectories may be: a stage that tests it, or the run."""
    study, stages = table.study, table.study.record["stages"]
    for condition in table.conditions:
        seeds, runs = condition.first_seeds(), study.language_models(condition)
        places = [(stage, stage, Run(study.output(stage)).results) for stage in runs]
        for stage in (stage for stage in seeds if stages[stage]["verb"] == "evaluate"):
            tested = repr(stages[stage]["arguments"].get("model"))
            places.append(
                (stage, next((i for i in seeds if i in tested), stage), study.output(stage))
            )
        # A condition's models are told apart by the names of their stages, if it has several.
        has_several = len({condition.name_of(model) for _, model, _ in places}) > 1
        for stage, model, folder in places:
            levels = condition.levels | ({"stage": condition.name_of(model)} if has_several else {})
            if study.status(stage) == "finished":
                yield experiments.SeedFolder(levels, seeds[stage], folder)


def _differences(table: StudyTable) -> Contents:
    comparison, figures = table.comparison, []
    notes = [note for note in comparison.notes if note not in table.problems][:MAX_ROWS]
    if not comparison.comparisons:
        if notes:
            yield Section("Differences", notes)
        return
    for task in table.stages:
        rows = [row for row in comparison.comparisons if row.task == task]
        if 0 < len(rows) <= MAX_ROWS:
            points = [Point(f"{row.a} vs {row.b}", row.difference, row.interval) for row in rows]
            caption = f"{task}: differences, with 95% intervals."
            x = f"difference in {rows[0].metric}"
            figures.append(intervals(file_name(f"{task} differences"), caption, points, x, True))
    records = [_record(row, without="seeds") for row in comparison.comparisons]
    note = (
        "A minus B, by a paired bootstrap. B is the factor's first level, with the other factors "
        "as in A. Holm's correction covers the whole table; the intervals are not corrected."
    )
    differences = ReportTable("differences", comparison._cells(), 3, records)
    yield Section("Differences", [note, *notes], [differences], figures)


def _published(record: dict[str, Any]) -> Contents:
    """Show the published results that the study's design quotes, if it quotes any."""
    if published := record["published"]:
        cells = [[str(cell) for cell in row] for row in published["table"]]
        notes = [f"From {published['source']}. Not measured here."]
        if published["differs"]:
            notes.append(f"Not comparable with the results above: {published['differs']}")
        yield Section("Published figures", notes, [ReportTable("published", cells)], external=True)


def _series(table: StudyTable, name: str) -> Series:
    """Return the training runs of the named stage, as a series for each condition.

    Conditions that share those runs make one series, named after the levels that they share.
    """
    stages, sharing = table.study.record["stages"], dict[tuple[str, ...], list[Condition]]()
    for condition in table.conditions:
        ids = [i for i in condition.stage_ids(name) if stages[i]["verb"] not in SCORING_VERBS]
        started = tuple(stage for stage in ids if Run(table.study.output(stage)).started())
        if started:
            sharing.setdefault(started, []).append(condition)
    series = {}
    for started, conditions in sharing.items():
        uses = Counter(level for condition in conditions for level in condition.levels.items())
        shared = [level for (_, level), count in uses.items() if count == len(conditions)]
        series[", ".join(shared) or "all"] = [Run(table.study.output(stage)) for stage in started]
    return series


def _labelled_results(table: StudyTable) -> Iterator[LabelledResult]:
    """Yield each result with its condition's levels, its task and the first seed that uses it."""
    for condition, cells in zip(table.conditions, table.cells, strict=True):
        seeds = condition.first_seeds()
        for task, scores in cells.items():
            for result in scores.results:
                stage = result.path.relative_to(table.study.folder).parts[1]
                yield {**condition.levels, "seed": str(seeds[stage]), "task": task}, result
