"""Reads classification data: users' tables, (Super)GLUE as published or as in BabyLM, and MSGS."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.read import read_table
from firstwords.core.tables.table import Record, Table, table_from_records

from .columns import usual_column
from .items import Classed, Data
from .labels import without_decimals

# The later names count only without the earlier ones, beside which they are mere metadata.
LABEL = (
    ("label", "gold_label", "gold"),
    ("is_duplicate", "quality", "class", "category", "target"),
)
TEXTS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("#1 string", "#2 string"),
    ("question", "passage"),
    ("question", "sentence"),
    ("text",),
    ("sentence",),
    ("sentence_transform",),
)
# MultiRC and WSC have three columns, of which the first two make up the first text.
_TEMPLATES: dict[tuple[str, ...], str] = {
    ("question", "answer", "paragraph"): "Question: {0} Answer: {1}",
    ("span1_text", "span2_text", "text"): 'Does "{1}" refer to "{0}" in this passage?',
}
_LINGUISTIC, _SURFACE = "linguistic_feature_label", "surface_feature_label"
_COLA_LINE = re.compile(r"[\w-]+\t[01]\t[*? ]*\t[^\t]+")
MIN_DISTINCT_TEXTS = 20


def class_table(path: Path, columns: Sequence[str], encoding: str) -> Table:
    """Read a table of texts. `columns` are the user's own names, which help to find its header."""
    if format_suffix(path) == ".tsv":
        lines = [(n, line) for n, line in read_lines(path, encoding) if line.strip()]
        # CoLA's files have no header.
        if lines and all(_COLA_LINE.fullmatch(line) for _, line in lines):
            names = ("source", "label", "mark", "sentence")
            rows = ((n, dict(zip(names, line.split("\t"), strict=True))) for n, line in lines)
            return table_from_records(
                str(path), (Record(f"{path}, line {n}", row) for n, row in rows)
            )
    return read_table(path, [*columns, *(n for names in (*LABEL, *TEXTS) for n in names)], encoding)


def unlabelled_texts(table: Table, text_columns: Sequence[str]) -> Data[Classed]:
    """Return an item without a label for each row."""
    table = _flattened(table)
    texts, used = _texts(table, text_columns, takes_first=False)
    others = [name for name in table.columns if name not in used]
    items = [
        Classed(texts=row_texts, place=place, columns={name: cells.get(name) for name in others})
        for row_texts, (place, cells) in zip(texts, table.records, strict=True)
    ]
    return Data(items, layout=f"a table: text in {' and '.join(used)}")


def labelled_texts(
    table: Table,
    text_columns: Sequence[str],
    label_column: str | None,
    for_training: bool,
    takes_first: bool,
) -> Data[Classed]:
    """Return an item for each row. Columns that are not named are found by their usual names.

    If several columns have such names that is an error, unless `takes_first` is set.
    """
    table, kind = _flattened(table), "a table of classes"
    is_msgs = not label_column and bool(table.find(_LINGUISTIC))
    if is_msgs:
        table, kind = _msgs_part(table, for_training)
        # A control task has only one of the features.
        column = _LINGUISTIC if any(table.labels(_LINGUISTIC, default="")) else _SURFACE
    else:
        tiers = [[label_column]] if label_column else LABEL
        column = usual_column(table, tiers, "task.label_column", takes_first)
    labels = table.labels(column)
    surfaces = table.labels(_SURFACE, default="") if is_msgs else [""] * len(labels)
    texts, used = _texts(table, text_columns, takes_first)
    if column in used:
        raise InputError(
            f"{table.name}: {column} would be both a text and the label. Correct "
            "task.text_columns or task.label_column."
        )
    groups = table.labels("paradigmID", default="") if is_msgs else [""] * len(texts)
    shared = _grouping_column(texts)
    others = [] if is_msgs else [name for name in table.columns if name not in (*used, column)]
    items = [
        Classed(
            texts=texts[n],
            label=without_decimals(labels[n]),
            surface=without_decimals(surfaces[n]) or None,
            group=groups[n] or texts[n][shared].casefold(),
            place=place,
            columns={name: cells.get(name) for name in others if "parse" not in name},
        )
        for n, (place, cells) in enumerate(table.records)
    ]
    by_text = [] if len(used) == 1 else [used[-1] if shared else used[0]]
    grouped = [*(["paradigmID"] if any(groups) else by_text), *filter(None, [table.find("item")])]
    layout = f"{kind}: columns {' and '.join(used)} (text), {column} (label)"
    return Data(
        items, layout=f"{layout}, grouped by {' and '.join(grouped)}" if grouped else layout
    )


def _grouping_column(texts: Sequence[tuple[str, ...]]) -> int:
    """Return the index of the text that recurs most, as a premise or a paragraph does.

    A column with fewer than `MIN_DISTINCT_TEXTS` values is a template, which does not show that
    rows belong together.
    """
    distinct = [len(set(column)) for column in zip(*texts, strict=True)]
    candidates = [n for n in distinct if n >= MIN_DISTINCT_TEXTS]
    return distinct.index(min(candidates, default=max(distinct)))


def _texts(
    table: Table, named: Sequence[str], takes_first: bool
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Return each row's texts, spaced as in pre-training, and the columns that they come from."""
    advice = "Name the one or two columns of text with --set task.text_columns=NAME,NAME."
    found = [names for names in (*_TEMPLATES, *TEXTS) if all(map(table.find, names))]
    whole = [names for names in found if not any({*names} < {*other} for other in found)]
    if len(whole) > 1 and not (named or takes_first):
        choices = " or in ".join(",".join(map(table.require, names)) for names in whole)
        raise InputError(f"{table.name} could have its text in {choices}. {advice}")
    names = tuple(named) or next(iter(found), ("text",))
    columns = [table.require(name, advice=advice) for name in names]
    if template := _TEMPLATES.get(names):
        rows = zip(*map(table.labels, columns), strict=True)
        return [(template.format(a, b), text) for a, b, text in rows], columns
    spaced = ([" ".join(text.split()) for text in table.texts(column)] for column in columns)
    return list(zip(*spaced, strict=True)), columns


def _msgs_part(table: Table, for_training: bool) -> tuple[Table, str]:
    """Keep the training or the test rows of an MSGS file that holds both, and say which."""
    conditions = [condition.lower() for condition in table.labels("condition", default="")]
    if not {"training", "test"} <= set(conditions):
        return table, "MSGS"
    rows = zip(table.records, conditions, strict=True)
    kept = [record for record, condition in rows if (condition == "training") == for_training]
    kind = f"MSGS, {'only' if for_training else 'without'} its training rows"
    return Table(table.name, table.columns, kept), kind


def _flattened(table: Table) -> Table:
    """Flatten SuperGLUE's nested MultiRC and WSC records. Other tables are returned as they are."""
    first = table.records[0].cells
    if not any(isinstance(first.get(name), dict) for name in ("passage", "target")):
        return table
    return table_from_records(
        table.name, (flat for record in table.records for flat in _unnested(record))
    )


def _unnested(record: Record) -> Iterator[Record]:
    place, cells = record
    try:
        if "target" in cells:
            yield Record(place, {k: v for k, v in cells.items() if k != "target"} | cells["target"])
            return
        for question in cells["passage"]["questions"]:
            for answer in question["answers"]:
                texts = {"question": question["question"], "answer": answer["text"]}
                rest = {"paragraph": cells["passage"]["text"], "label": answer.get("label")}
                yield Record(place, {**texts, **rest})
    except (KeyError, TypeError):
        raise InputError(f"{place} is not in the layout of MultiRC or WSC. Correct it.") from None
