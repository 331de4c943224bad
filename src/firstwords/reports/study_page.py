"""The report of a study."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from firstwords.core.runs import Run
from firstwords.results.comparison import score_cells
from firstwords.results.study_folder import Condition
from firstwords.results.study_table import SCORING_VERBS, StudyTable, stage_ids

from . import sections
from .figures import Point, intervals
from .items import LabelledResult
from .page import Page, ReportTable, Section
from .sections import Series, file_name

MOST_ROWS = 60


def study_page(table: StudyTable) -> tuple[Page, list[LabelledResult]]:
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
    parts = [
        _results(table),
        *_failures(table),
        *_differences(table),
        *_published(record),
        *sections.learning(groups if len(groups) > 1 else {"": series}),
        *sections.phenomena(tasks),
        *sections.layer_weights(series),
        *sections.pacing(series),
        *sections.corpora([runs[0] for runs in series.values()]),
        *sections.worst(tasks),
        Section(
            "Repeat it", ["design.yaml, beside this page, has the design."], code=record["command"]
        ),
    ]
    seeds = len(record["seeds"])
    counts = f"{len(table.conditions):,} conditions by {seeds} seed{'s' * (seeds > 1)}"
    lead = " ".join(filter(None, [record["about"], f"{counts}, at the scale {record['scale']}."]))
    return Page(record["name"], lead, parts), list(_labelled(table))


def _results(table: StudyTable) -> Section:
    scores, figures = table.scores, []
    if not scores:
        return Section("Results", ["The study has no stage that evaluates or fine-tunes."])
    for number, task in enumerate(table.stages):
        column = zip(
            table.conditions, table.cells, scores[number :: len(table.stages)], strict=True
        )
        points = [
            Point(", ".join(c.levels.values()), s.score, s.interval, cells[task].by_seed)
            for c, cells, s in column
            if s.score is not None
        ]
        if 1 < len(points) <= MOST_ROWS:
            metric = next(score.metric for score in scores if score.task == task and score.metric)
            caption = f"{task}: means with 95% intervals. Ticks are single seeds."
            figures.append(intervals(file_name(task), caption, points, metric))
    records = [
        score.levels
        | {key: value for key, value in vars(score).items() if key not in ("levels", "interval")}
        | _ends(score.interval)
        for score in scores
    ]
    warnings = {
        f"{task}: {warning}.": None
        for cells in table.cells
        for task, each in cells.items()
        for result in each.results
        for warning in result.summary["warnings"]
    }
    notes = ["Means over seeds, with 95% intervals over seeds and items.", *list(warnings)[:10]]
    main = ReportTable("results", score_cells(scores), len(scores[0].levels), records)
    return Section("Results", notes, [main], figures)


def _ends(interval: tuple[float, float] | None) -> dict[str, float | None]:
    return dict(zip(("low", "high"), interval or (None, None), strict=True))


def _failures(table: StudyTable) -> Iterator[Section]:
    rows = [
        [run["name"], run["error"], f"logs/{run['id']}.log" * ("log" in run)]
        for run in table.study.runs()
        if run["status"] == "failed"
    ]
    if rows:
        note = "The same command tries these again."
        yield Section("Failed", [note], [ReportTable("failed", [["stage", "error", "log"], *rows])])


def _differences(table: StudyTable) -> Iterator[Section]:
    comparison, figures = table.comparison, []
    if not comparison.comparisons:
        return
    for task in table.stages:
        rows = [row for row in comparison.comparisons if row.task == task]
        if 0 < len(rows) <= MOST_ROWS:
            points = [Point(f"{row.a} vs {row.b}", row.difference, row.interval) for row in rows]
            caption = f"{task}: differences, with 95% intervals."
            x = f"difference in {rows[0].metric}"
            figures.append(intervals(file_name(f"{task} differences"), caption, points, x, True))
    records = [
        {key: value for key, value in vars(row).items() if key not in ("interval", "seeds")}
        | _ends(row.interval)
        for row in comparison.comparisons
    ]
    note = (
        "Each level against its factor's first, by a paired bootstrap. B has A's other levels. "
        "Holm's correction covers the whole table; the intervals are not corrected."
    )
    differences = ReportTable("differences", comparison._cells(), 3, records)
    yield Section("Differences", [note, *comparison.notes], [differences], figures)


def _published(record: dict[str, Any]) -> Iterator[Section]:
    if published := record["published"]:
        cells = [[str(cell) for cell in row] for row in published["table"]]
        notes = [f"From {published['source']}. Not measured here."]
        notes += [f"Not comparable with the results above: {published['differs']}"] * bool(
            published["differs"]
        )
        yield Section("Published figures", notes, [ReportTable("published", cells)], apart=True)


def _series(table: StudyTable, name: str) -> Series:
    """Conditions that share the runs of this stage make one series, under the levels they share."""
    stages, sharing = table.study.record["stages"], dict[tuple[str, ...], list[Condition]]()
    for condition in table.conditions:
        ids = [i for i in stage_ids(condition, name) if stages[i]["verb"] not in SCORING_VERBS]
        started = tuple(stage for stage in ids if Run(table.study.output(stage)).started())
        if started:
            sharing.setdefault(started, []).append(condition)
    series = {}
    for started, conditions in sharing.items():
        uses = Counter(level for condition in conditions for level in condition.levels.items())
        shared = [level for (_, level), count in uses.items() if count == len(conditions)]
        series[", ".join(shared) or "all"] = [Run(table.study.output(stage)) for stage in started]
    return series


def _labelled(table: StudyTable) -> Iterator[LabelledResult]:
    for condition, cells in zip(table.conditions, table.cells, strict=True):
        seeds = {
            stage: seed
            for seed, stages in reversed(condition.stages.items())
            for ids in stages.values()
            for stage in ids
        }
        for task, scores in cells.items():
            for result in scores.results:
                stage = result.path.relative_to(table.study.folder).parts[1]
                yield {**condition.levels, "seed": seeds[stage], "task": task}, result
