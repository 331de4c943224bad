"""Texts with a class each: users' tables, (Super)GLUE in both layouts, and MSGS."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.read import read_table
from firstwords.core.tables.table import Record, Table, table_of

from .items import Classed, Data

LABEL = ("label", "gold_label", "is_duplicate", "quality", "class", "category", "target")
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
_LINGUISTIC, _SURFACE = "linguistic_feature_label", "surface_feature_label"
_COLA_LINE = re.compile(r"[\w-]+\t[01]\t[*? ]*\t[^\t]+")
# A column with fewer distinct texts is a template, and no sign that rows belong together.
LEAST_GROUPS = 20


def class_table(path: Path, columns: Sequence[str], encoding: str) -> Table:
    if path.suffix.lower() == ".tsv":
        lines = [(n, line) for n, line in read_lines(path, encoding) if line.strip()]
        # CoLA's files have no header.
        if lines and all(_COLA_LINE.fullmatch(line) for _, line in lines):
            names = ("source", "label", "mark", "sentence")
            rows = ((n, dict(zip(names, line.split("\t"), strict=True))) for n, line in lines)
            return table_of(str(path), (Record(f"{path}, line {n}", row) for n, row in rows))
    return read_table(path, [*columns, *LABEL, *(n for names in TEXTS for n in names)], encoding)


def unlabelled_texts(table: Table, text_columns: Sequence[str]) -> list[Classed]:
    table = _flattened(table)
    texts, used = _texts(table, text_columns)
    others = [name for name in table.columns if name not in used]
    return [
        Classed(texts=own, place=place, columns={name: cells.get(name) for name in others})
        for own, (place, cells) in zip(texts, table.records, strict=True)
    ]


def labelled_texts(
    table: Table, text_columns: Sequence[str], label_column: str | None, for_training: bool
) -> Data[Classed]:
    table = _flattened(table)
    is_msgs = not label_column and bool(table.find(_LINGUISTIC))
    if is_msgs:
        table = _msgs_part(table, for_training)
        labels, surfaces = (table.labels(name, default="") for name in (_LINGUISTIC, _SURFACE))
        # A control task has only one of the features.
        labels = labels if any(labels) else table.labels(_SURFACE)
    else:
        advice = "Name the one with the classes by --set task.label_column=NAME."
        column = table.require(*([label_column] if label_column else LABEL), advice=advice)
        labels, surfaces = table.labels(column), [""] * len(table.records)
    texts, used = _texts(table, text_columns)
    groups = table.labels("paradigmID", default="") if is_msgs else [""] * len(texts)
    shared = _most_shared(texts)
    unwanted = {*used, *table.columns} if is_msgs else {*used, column}
    others = [name for name in table.columns if name not in unwanted and "parse" not in name]
    return Data(
        [
            Classed(
                texts=texts[n],
                label=_plain(labels[n]),
                surface=_plain(surfaces[n]) or None,
                group=groups[n] or texts[n][shared].casefold(),
                place=place,
                columns={name: cells.get(name) for name in others},
            )
            for n, (place, cells) in enumerate(table.records)
        ]
    )


def _plain(label: str) -> str:
    """Spreadsheets and pandas write the class 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def _most_shared(texts: Sequence[tuple[str, ...]]) -> int:
    """Which of the two texts recurs the most, as a premise or a paragraph does."""
    distinct = [len(set(column)) for column in zip(*texts, strict=True)]
    return distinct.index(min((n for n in distinct if n >= LEAST_GROUPS), default=max(distinct)))


def _texts(table: Table, named: Sequence[str]) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each row's texts, and the columns that they come from."""
    if not named and all(map(table.find, multirc := ("question", "answer", "paragraph"))):
        rows = zip(*map(table.labels, multirc), strict=True)
        texts = [(f"Question: {q} Answer: {a}", paragraph) for q, a, paragraph in rows]
        return list(texts), list(map(table.require, multirc))
    if not named and all(map(table.find, wsc := ("span1_text", "span2_text", "text"))):
        rows = zip(*map(table.labels, wsc), strict=True)
        texts = [(f'Does "{b}" refer to "{a}" in this passage?', text) for a, b, text in rows]
        return list(texts), list(map(table.require, wsc))
    names = named or next((n for n in TEXTS if all(map(table.find, n))), ("text",))
    advice = "Name the one or two to read by --set task.text_columns=NAME,NAME."
    columns = [table.require(name, advice=advice) for name in names]
    # White space as in pre-training.
    spaced = ([" ".join(text.split()) for text in table.texts(column)] for column in columns)
    return list(zip(*spaced, strict=True)), columns


def _msgs_part(table: Table, for_training: bool) -> Table:
    """Some files hold both the training and the test sentences."""
    conditions = table.labels("condition", default="")
    if not {"training", "test"} <= set(conditions):
        return table
    rows = zip(table.records, conditions, strict=True)
    return Table(
        table.name, table.columns, [r for r, c in rows if (c == "training") == for_training]
    )


def _flattened(table: Table) -> Table:
    """SuperGLUE's own MultiRC and WSC files are nested."""
    first = table.records[0].cells
    if not any(isinstance(first.get(name), dict) for name in ("passage", "target")):
        return table
    return table_of(table.name, (flat for record in table.records for flat in _unnested(record)))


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
