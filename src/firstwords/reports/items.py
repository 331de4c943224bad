"""Single items: the worst, and all of them in one table."""

import csv
import heapq
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from firstwords.core.files import atomic_replace, table_rows
from firstwords.results.stored import SeedScores, StoredResult

from .page import ReportTable

WORST_SHOWN, LONGEST_TEXT = 10, 300
_ABOUT_THE_ITEM = ("subset", "good", "bad", "text", "text1", "text2", "question", "context", "gold")
_ABOUT_THE_ANSWER = ("label", "answer", "tags", "roles")
LabelledResult = tuple[Mapping[str, str], StoredResult]


def worst_items(name: str, task: str, systems: Sequence[SeedScores]) -> ReportTable | None:
    """Those with the lowest mean score. Among pairs, the first system's margin breaks ties."""
    results = [result for scores in systems for result in scores.results]
    total, count, fingerprint = np.zeros(1), 0, None
    for item_statistics in filter(None, (result.item_statistics() for result in results)):
        fingerprint = fingerprint or item_statistics.fingerprint
        for metric in item_statistics.metrics if item_statistics.fingerprint == fingerprint else ():
            if (scores := metric.item_scores()) is not None:
                total, count = total + scores, count + 1
    if not count or not results[0].rows.is_file():
        return None

    def badness(pair: tuple[float, dict[str, str]]) -> tuple[float, float]:
        good, bad = (float(pair[1].get(f"{side}_logprob", 0)) for side in ("good", "bad"))
        return round(pair[0], 9), good - bad

    rows = _read(results[0].rows)
    header = next(rows)
    records = (dict(zip(header, row, strict=False)) for row in rows)
    wrong = (pair for pair in zip(total / count, records, strict=False) if pair[0] < 1 - 1e-9)
    worst = heapq.nsmallest(WORST_SHOWN, wrong, badness)
    shown = [c for c in _ABOUT_THE_ITEM + _ABOUT_THE_ANSWER * (count == 1) if c in header]
    cells = [[*(_short(row[c]) for c in shown), f"{100 * score:.0f}"] for score, row in worst]
    return ReportTable(name, [[*shown, f"score on {task}"], *cells], len(shown)) if cells else None


def write_items(path: Path, results: Sequence[LabelledResult]) -> None:
    """Each row has its labels, and then its result's own columns."""
    results = [(labels, result) for labels, result in results if result.rows.is_file()]
    labels = list(dict.fromkeys(name for each, _ in results for name in each))
    headers = {result.path: _header(result, labels) for _, result in results}
    largest_first = sorted((result for _, result in results), key=lambda r: -r.rows.stat().st_size)
    own = list(dict.fromkeys(name for result in largest_first for name in headers[result.path]))
    with atomic_replace(path) as partial, partial.open("wb") as out:
        out.write(table_rows([[*labels, *own]]).encode())
        for values, result in results:
            start = table_rows([[*(values.get(name, "") for name in labels), "."]])[:-2].encode()
            out.write(
                _laid_out(result, start, [own.index(c) for c in headers[result.path]], len(own))
            )


def _laid_out(result: StoredResult, start: bytes, places: list[int], width: int) -> bytes:
    """Parsing millions of rows is slow. Where the columns are in order, lines pass as they are."""
    content = result.rows.read_bytes()
    lines = content.split(b"\n")[1:-1]
    is_in_order = places == list(range(places[0], places[0] + len(places)))
    # A line with an odd number of quotation marks would go on in the next.
    if is_in_order and not any(line.count(b'"') % 2 for line in lines if b'"' in line):
        before, after = start + b"," * places[0], b"," * (width - 1 - places[-1]) + b"\n"
        return before + (after + before).join(lines) + after if lines else b""
    rows, out = _read(result.rows), io.StringIO()
    writer, sources = csv.writer(out, lineterminator="\n"), {p: n for n, p in enumerate(places)}
    order, prefix = [sources.get(place, -1) for place in range(width)], start.decode()
    next(rows)
    for row in rows:
        row.append("")
        out.write(prefix)
        writer.writerow([row[n] for n in order])
    return out.getvalue().encode()


def _header(result: StoredResult, taken: Sequence[str]) -> list[str]:
    """A result over seeds has a `seed` column of its own."""
    return [f"item_{name}" if name in taken else name for name in next(_read(result.rows))]


def _read(path: Path) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."
