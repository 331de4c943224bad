"""The sections that the reports of runs and of studies share.

A series is a list of runs, one for each seed. Each function yields its section, or yields nothing
if there is nothing to show. It also yields a sentence about each file that it cannot read.
"""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from itertools import islice, product
from pathlib import Path

import numpy as np
import yaml
from pydantic import BaseModel, ValidationError

from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as
from firstwords.core.runs import Run
from firstwords.core.settings import build, field_types
from firstwords.pretraining.curricula.pacing import Paced
from firstwords.results.stats.item_statistics import Floats
from firstwords.results.stored import SeedScores
from firstwords.results.types import SourceFit, source_cells

from .figures import MAX_SERIES, Curve, curves, dots, heat_map
from .items import worst_items
from .page import Contents, ReportTable, Section

Series = Mapping[str, Sequence[Run]]
Tasks = Mapping[str, Mapping[str, SeedScores]]
MAX_POINTS, MAX_HEAT_MAPS, MAX_PARTS = 150, 12, 80
_AXES = {"words_seen": ("words seen", 1), "train_seconds": ("minutes of training", 60)}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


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


class _Recipe(BaseModel):
    """What the figure of the pacing needs from a stored recipe."""

    curriculum: dict[str, object] = {}


class _LogRow(BaseModel):
    """What the curves need from a line of `metrics.jsonl`. A loss that diverged may be NaN."""

    words_seen: float
    train_seconds: float
    loss: float | None = None
    held_out_loss: float | None = None
    scores: dict[str, float | None] = {}


def file_name(text: str) -> str:
    """Turn a title into a stem that is safe for a file's name."""
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:80]


def learning(groups: Mapping[str, Series]) -> Contents:
    """Plot each logged measure against words seen and against time, for each group of series."""
    figures, problems = [], list[str]()
    for group, series in groups.items():
        shown = islice(series.items(), MAX_SERIES)
        logs = {name: [_read_curves(run, problems) for run in runs] for name, runs in shown}
        keys = dict.fromkeys(key for each in logs.values() for log in each for key in log)
        if "held-out loss" in keys and (logs.keys() - {""}):
            keys.pop("training loss", None)
        for key, (axis, (label, _)) in product(keys, _AXES.items()):
            drawn = {n: [log[key][axis] for log in each if key in log] for n, each in logs.items()}
            caption = f"{group}: {key} against {label}." if group else f"{key} against {label}."
            name = file_name(f"{group} {key} {label.split()[0]}")
            figures.append(curves(name, caption[0].upper() + caption[1:], drawn, label, key))
    notes = ["Losses are in nats, and comparable only with the same tokenizer, objective and text."]
    if any(len(series) > MAX_SERIES for series in groups.values()):
        notes.append(f"Figures show the first {MAX_SERIES} conditions.")
    yield from problems
    if figures:
        yield Section("Learning curves", notes, figures=figures)


def phenomena(tasks: Tasks) -> Contents:
    """Break each task's scores down by phenomenon or, if it has at most one, by subset."""
    figures, tables = [], []
    for task, systems in tasks.items():
        first = next(iter(systems.values())).first
        level = "phenomena" if len(first["phenomena"]) > 1 else "subsets"
        parts = {name: scores.parts(level) for name, scores in systems.items()}
        if not 1 < len(first[level]) <= MAX_PARTS:
            continue
        name, drawn = file_name(f"{task} by part"), dict(islice(parts.items(), MAX_SERIES))
        figures.append(dots(name, f"{task}, by its {level}.", drawn, first["metric"]))
        columns = parts.values()
        rows = [[p, *(f"{c[p]:.1f}" if p in c else "" for c in columns)] for p in first[level]]
        tables.append(ReportTable(name, [[task, *(n or first["metric"] for n in parts)], *rows], 1))
    if figures:
        yield Section("By phenomenon", figures=figures, tables=tables)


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
        try:
            curriculum = _Recipe.model_validate(
                yaml.load(run.recipe.read_bytes(), _Loader)
            ).curriculum
        except (yaml.YAMLError, ValueError):
            raise InputError(f"{run.recipe} is damaged.") from None
        for part in ("order", "vocabulary"):
            if isinstance(values := curriculum.get(part), dict) and "pacing" in values:
                paced = build(Paced, {k: v for k, v in values.items() if k in field_types(Paced)})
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
    cells, notes = [["files", *(name.replace("_", " ") for name in counts)]], []
    for corpus in distinct.values():
        files = corpus.files
        name = ", ".join(files[:3]) + (f" and {len(files) - 3:,} more" if files[3:] else "")
        cells.append([name, *(f"{getattr(corpus, count):,}" for count in counts)])
        facts = [f"{change}: {count:,}" for change, count in corpus.changes.items()]
        facts += [
            f"{each.found:,} of the {each.items:,} items of {each.suite} are in the text"
            for each in corpus.overlap
        ]
        facts += [" became ".join(map(repr, each.values())) for each in corpus.rewritten]
        if facts:
            notes.append(f"{name}: {'; '.join(facts)}.")
    tables = [ReportTable("corpus", cells, 1)]
    if len(records) == 1 and records[0].sources:
        tables.append(ReportTable("sources", source_cells(records[0].sources), 1))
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


def _read_curves(run: Run, problems: list[str]) -> dict[str, dict[str, Curve]]:
    """Read a run's log as curves, by measure and then by x axis, averaged down to `MAX_POINTS`."""
    points: dict[str, list[tuple[float, ...]]] = {}
    content = run.metrics.read_bytes() if run.metrics.is_file() else b""
    for line in filter(bytes.strip, content.removeprefix(BOM_UTF8).splitlines()):
        try:
            row = _LogRow.model_validate_json(line)
        except ValidationError:
            problems.append(f"{run.metrics} has damaged lines, which the curves leave out.")
            continue
        measures = {"training loss": row.loss, "held-out loss": row.held_out_loss}
        measures |= {f"score on {name}": score for name, score in row.scores.items()}
        xs = [getattr(row, axis) / unit for axis, (_, unit) in _AXES.items()]
        for name, value in measures.items():
            if value is not None and all(map(math.isfinite, (value, *xs))):
                points.setdefault(name, []).append((value, *xs))
    log = {}
    for name, listed in points.items():
        bins = np.array_split(np.array(listed), min(len(listed), MAX_POINTS))
        values, *coordinates = np.array([each.mean(0) for each in bins]).T.tolist()
        log[name] = {axis: (xs, values) for axis, xs in zip(_AXES, coordinates, strict=True)}
    return log
