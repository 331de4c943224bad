"""Per-item results in a report: the lowest-scoring items, and all the items in one CSV file."""

import csv
import heapq
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from firstwords.core.files import atomic_replace, format_csv
from firstwords.results.stored import SeedScores, StoredResult

from .page import ReportTable

WORST_SHOWN, MAX_CHARACTERS = 10, 300
_ITEM_COLUMNS = ("subset", "good", "bad", "text", "text1", "text2", "question", "context", "gold")
_ANSWER_COLUMNS = ("label", "answer", "tags", "roles")
LabelledResult = tuple[Mapping[str, str], StoredResult]


def worst_items(name: str, task: str, systems: Sequence[SeedScores]) -> ReportTable | None:
    """Return a table of the items with the lowest mean score over all systems and seeds.

    Ties between minimal pairs are broken by the first system's log-probability margin.
    """
    results = [result for scores in systems for result in scores.results]
    total, count, fingerprint = np.zeros(1), 0, None
    for item_statistics in filter(None, (result.item_statistics() for result in results)):
        fingerprint = fingerprint or item_statistics.fingerprint
        for metric in item_statistics.metrics if item_statistics.fingerprint == fingerprint else ():
            if (scores := metric.item_scores()) is not None:
                total, count = total + scores, count + 1
    if not count or not results[0].rows.is_file():
        return None

    def rank(pair: tuple[float, dict[str, str]]) -> tuple[float, float]:
        good, bad = (float(pair[1].get(f"{side}_logprob", 0)) for side in ("good", "bad"))
        return round(pair[0], 9), good - bad

    rows = _read(results[0].rows)
    header = next(rows)
    records = (dict(zip(header, row, strict=False)) for row in rows)
    wrong = (pair for pair in zip(total / count, records, strict=False) if pair[0] < 1 - 1e-9)
    worst = heapq.nsmallest(WORST_SHOWN, wrong, rank)
    wanted = _ITEM_COLUMNS + _ANSWER_COLUMNS if count == 1 else _ITEM_COLUMNS
    shown = [column for column in wanted if column in header]
    cells = [[*(_truncated(row[c]) for c in shown), f"{100 * score:.0f}"] for score, row in worst]
    return ReportTable(name, [[*shown, f"score on {task}"], *cells], len(shown)) if cells else None


def write_items(path: Path, results: Sequence[LabelledResult]) -> None:
    """Write all results' rows to one CSV file: first their labels, then their own columns."""
    results = [(labels, result) for labels, result in results if result.rows.is_file()]
    labels = list(dict.fromkeys(name for each, _ in results for name in each))
    headers = {result.path: _header(result, labels) for _, result in results}
    largest_first = sorted((result for _, result in results), key=lambda r: -r.rows.stat().st_size)
    own = list(dict.fromkeys(name for result in largest_first for name in headers[result.path]))
    with atomic_replace(path) as partial, partial.open("wb") as out:
        out.write(format_csv([[*labels, *own]]).encode())
        for values, result in results:
            start = format_csv([[*(values.get(name, "") for name in labels), "."]])[:-2].encode()
            indices = [own.index(name) for name in headers[result.path]]
            out.write(_aligned_rows(result, start, indices, len(own)))


def _aligned_rows(result: StoredResult, start: bytes, indices: list[int], width: int) -> bytes:
    """Return a result's CSV rows, each after `start`, with its cells at `indices` out of `width`.

    Parsing millions of rows is slow, so lines are copied unparsed if their columns are in order.
    """
    content = result.rows.read_bytes()
    lines = content.split(b"\n")[1:-1]
    is_in_order = indices == list(range(indices[0], indices[0] + len(indices)))
    # An odd number of quotation marks means that a cell continues on the next line.
    if is_in_order and not any(line.count(b'"') % 2 for line in lines if b'"' in line):
        before, after = start + b"," * indices[0], b"," * (width - 1 - indices[-1]) + b"\n"
        return before + (after + before).join(lines) + after if lines else b""
    rows, out = _read(result.rows), io.StringIO()
    writer, sources = csv.writer(out, lineterminator="\n"), {p: n for n, p in enumerate(indices)}
    order, prefix = [sources.get(index, -1) for index in range(width)], start.decode()
    next(rows)
    for row in rows:
        row.append("")
        out.write(prefix)
        writer.writerow([row[n] for n in order])
    return out.getvalue().encode()


def _header(result: StoredResult, taken: Sequence[str]) -> list[str]:
    """Return a result's column names, prefixing those that a label has taken, such as `seed`."""
    return [f"item_{name}" if name in taken else name for name in next(_read(result.rows))]


def _read(path: Path) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def _truncated(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}..."
