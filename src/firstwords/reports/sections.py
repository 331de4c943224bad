"""The sections that the reports of runs and of studies share.

A series is a list of runs, one for each seed. Each function yields its section, or yields nothing
if there is nothing to show. It also yields a sentence about each file that it cannot read.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as
from firstwords.core.runs import Run
from firstwords.core.settings import build, field_types
from firstwords.pretraining.curricula.pacing import Paced
from firstwords.results.stats.item_statistics import Floats
from firstwords.results.stored import SeedScores
from firstwords.results.summary import source_cells
from firstwords.results.trajectories import Point, mean_over_seeds
from firstwords.results.types import SourceFit

from .figures import MAX_SERIES, Dot, curves, dots, heat_map
from .items import worst_items
from .page import Contents, ReportTable, Section
from .stored_run import AXES, HELD_OUT_LOSS, TRAINING_LOSS, read_curves, recipe_values

Series = Mapping[str, Sequence[Run]]
Tasks = Mapping[str, Mapping[str, SeedScores]]
MAX_HEAT_MAPS, MAX_PARTS = 12, 80
SAMPLED_LOSS = (
    "sampled training loss",
    " Each token competes with only a sample of the vocabulary, so this lies below the held-out "
    "loss. A gap need not mean overfitting.",
)


class _Overlap(BaseModel):
    suite: str
    found: int
    items: int


class _Corpus(BaseModel):
    text_fingerprint: str
    files: list[str]
    words: int
    sentences: int
    documents: int
    held_out_words: int
    changes: dict[str, int]
    overlap: list[_Overlap]
    rewritten: list[dict[str, str]] = []


class _Record(BaseModel):
    """What the table of corpora needs from `run.json`."""

    corpus: _Corpus | None = None
    sources: list[SourceFit] = []


def file_name(text: str) -> str:
    """Turn a title into a stem that is safe for a file's name."""
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:80]


def learning(groups: Mapping[str, Series]) -> Contents:
    """Plot each logged measure against words seen and against time, for each group of series."""
    figures, problems = [], list[str]()
    for group, series in groups.items():
        shown = islice(series.items(), MAX_SERIES)
        logs = {name: [read_curves(run, problems) for run in runs] for name, runs in shown}
        keys = dict.fromkeys(key for each in logs.values() for log in each for key in log)
        if HELD_OUT_LOSS in keys and (logs.keys() - {""}):
            keys.pop(TRAINING_LOSS, None)
        is_sampled = TRAINING_LOSS in keys and any(map(_samples_negatives, series.values()))
        for key, (axis, (label, _)) in product(keys, AXES.items()):
            drawn = {n: [log[key][axis] for log in each if key in log] for n, each in logs.items()}
            name = file_name(f"{group} {key} {label.split()[0]}")
            measure, remark = SAMPLED_LOSS if is_sampled and key == TRAINING_LOSS else (key, "")
            caption = (f"{group}: " if group else "") + f"{measure} against {label}.{remark}"
            figures.append(curves(name, caption[0].upper() + caption[1:], drawn, label, measure))
    notes = ["Losses are in nats, and comparable only with the same tokenizer, objective and text."]
    if any(len(series) > MAX_SERIES for series in groups.values()):
        notes.append(f"Figures show the first {MAX_SERIES} conditions.")
    yield from problems
    if figures:
        yield Section("Learning curves", notes, figures=figures)


def _samples_negatives(runs: Sequence[Run]) -> bool:
    with suppress(InputError):  # the section on curricula names a damaged recipe
        return any(recipe_values(run).get("objective.rivals") for run in runs[:1])
    return False


def phenomena(tasks: Tasks) -> Contents:
    """Break each task's scores down by phenomenon or, if it has at most one, by subset."""
    figures, tables = [], []
    for task, systems in tasks.items():
        first = next(iter(systems.values())).first
        level = "phenomena" if len(first["phenomena"]) > 1 else "subsets"
        parts = {name: scores.parts(level) for name, scores in systems.items()}
        if not 1 < len(first[level]) <= MAX_PARTS:
            continue
        name, caption = file_name(f"{task} by part"), f"{task}, by its {level}"
        drawn = {n: _dots(scores, level) for n, scores in islice(systems.items(), MAX_SERIES)}
        if any(dot.interval for each in drawn.values() for dot in each.values()):
            has_seeds = any(scores.results[1:] for scores in systems.values())
            caption += f", with 95% intervals over items{' and seeds' if has_seeds else ''}"
        if any(dot.chance for each in drawn.values() for dot in each.values()):
            caption += ". The dashed line is chance"
        figures.append(dots(name, f"{caption}.", drawn, first["metric"]))
        columns = parts.values()
        rows = [[p, *(f"{c[p]:.1f}" if p in c else "" for c in columns)] for p in first[level]]
        tables.append(ReportTable(name, [[task, *(n or first["metric"] for n in parts)], *rows], 1))
    if figures:
        yield Section("By phenomenon", figures=figures, tables=tables)


def _dots(scores: SeedScores, level: str) -> dict[str, Dot]:
    """Return each part's mean, with its interval and chance level if the results have them."""
    by_name: dict[str, list[Mapping[str, Any]]] = {}
    for part in (part for result in scores.results for part in result.summary["breakdown"]):
        if part["level"] == {"phenomena": "phenomenon", "subsets": "subset"}[level]:
            by_name.setdefault(part["name"], []).append(part)
    found = {name: Dot(mean) for name, mean in scores.parts(level).items()}
    for name in found.keys() & by_name.keys():
        points = [Point("", 0, part["score"], part["interval"]) for part in by_name[name]]
        interval = mean_over_seeds(points, scores.first["metric"]).interval
        found[name] = Dot(found[name].value, interval, by_name[name][0].get("chance"))
    return found


def layer_weights(series: Series) -> Contents:
    """Plot the learned weights of models whose layers read a weighted sum of earlier outputs."""
    files = {n: runs[0].results / "layer_weights.csv" for n, runs in series.items() if runs}
    figures = []
    for name, file in islice(((n, f) for n, f in files.items() if f.is_file()), MAX_HEAT_MAPS):
        try:
            weights = _read_layer_weights(file)
        except (ValueError, IndexError):
            yield f"{file} is not a comma-separated table of weights any more."
            continue
        caption = f"{name}, first seed." if name else "The learned weights."
        figures.append(heat_map(file_name(f"layer weights {name}"), caption, weights))
    if figures:
        note = "The weight that each layer gives to the outputs of the layers before it."
        yield Section("Layer weights", [note], figures=figures)


def pacing(series: Series) -> Contents:
    """Plot how fast each distinct curriculum opens up the data or the vocabulary."""
    shapes: dict[str, Paced] = {}
    for run in (runs[0] for runs in series.values() if runs):
        recipe = recipe_values(run)
        for part in ("order", "vocabulary"):
            keys = {name: f"curriculum.{part}.{name}" for name in field_types(Paced)}
            if keys["pacing"] in recipe:
                paced = build(Paced, {name: recipe[k] for name, k in keys.items() if k in recipe})
                span = f"from {paced.start:g} to {paced.end:g}"
                shapes[f"{part}: {paced.pacing}, {paced.first_share:g} at first, {span}"] = paced
    xs = np.linspace(0, 1, 201).tolist()
    drawn = {n: [(xs, list(map(p.share, xs)))] for n, p in islice(shapes.items(), MAX_SERIES)}
    if drawn:
        caption = "The fraction of the data or vocabulary in use"
        caption += "." if len(drawn) > 1 else f" ({next(iter(drawn))})."
        figure = curves("pacing", caption, drawn, "fraction of the budget", "fraction in use")
        yield Section("Curriculum", figures=[figure])


def corpora(runs: Sequence[Run]) -> Contents:
    """Tabulate each distinct training corpus, with its cleaning and its test-set overlap."""
    records = [read_json_as(run.folder / "run.json", _Record) for run in runs]
    distinct = {each.corpus.text_fingerprint: each.corpus for each in records if each.corpus}
    counts = ("words", "sentences", "documents", "held_out_words")
    cells = [["files", *(name.replace("_", " ") for name in counts)]]
    notes: list[str] = []
    changes: dict[tuple[str, ...], None] = {}
    for corpus in distinct.values():
        files = corpus.files
        name = ", ".join(files[:3]) + (f" and {len(files) - 3:,} more" if files[3:] else "")
        cells.append([name, *(f"{getattr(corpus, count):,}" for count in counts)])
        counted = ([name, change, f"{count:,}"] for change, count in corpus.changes.items())
        changes |= dict.fromkeys(tuple(row[len(distinct) == 1 :]) for row in counted)
        facts = [
            f"{each.found:,} of the {each.items:,} items of {each.suite} are in the text"
            for each in corpus.overlap
        ]
        facts += [" became ".join(map(repr, each.values())) for each in corpus.rewritten]
        notes += (f"{name}: {fact}." if len(distinct) > 1 else f"{fact}." for fact in facts)
    tables = [ReportTable("corpus", cells, 1)]
    if len(records) == 1 and records[0].sources:
        tables.append(ReportTable("sources", source_cells(records[0].sources), 1))
    if changes:
        header = ("files", "change", "count")[len(distinct) == 1 :]
        caption = "What was cleaned or left out"
        tables.append(
            ReportTable(
                "changes", [header, *changes], len(header) - 1, caption=caption, is_folded=True
            )
        )
    if distinct:
        yield Section("Corpus", list(dict.fromkeys(notes)), tables)


def worst(tasks: Tasks) -> Contents:
    """List each task's lowest-scoring items."""
    tables = []
    for task, systems in tasks.items():
        try:
            if table := worst_items(file_name(f"{task} worst"), task, list(systems.values())):
                tables.append(table)
        except InputError as error:
            yield str(error)
    if tables:
        note = "The items with the lowest mean score, in percent, over all the models here."
        if any(table.cells[0][-1].startswith("margin") for table in tables):
            note += (
                " The margin is by how many nats the first model prefers the right text to the "
                "best wrong one."
            )
        yield Section("Worst items", [note], tables)


def _read_layer_weights(file: Path) -> Floats:
    """Read rows of (layer, earlier output, weight) as a matrix."""
    cells = np.loadtxt(file, delimiter=",", skiprows=1, ndmin=2, encoding="utf-8")
    if not (np.abs(cells[:, :2]) <= len(cells)).all():
        raise ValueError("A layer's number is too large.")
    layers, sources = cells[:, 0].astype(int) - 1, cells[:, 1].astype(int)
    weights = np.full((layers.max() + 1, sources.max() + 1), np.nan)
    weights[layers, sources] = cells[:, 2]
    return weights
