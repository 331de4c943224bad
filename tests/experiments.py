"""A 2 x 2 experiment in the demo's language, in each layout that regions come in."""

import csv
import json

REGIONS = ["intro", "subject", "verb", "end"]
CONDITIONS = {
    "one_one": ("the {}", "sleeps"),
    "one_many": ("the {}", "sleep"),
    "many_one": ("the {}s", "sleeps"),
    "many_many": ("the {}s", "sleep"),
}
NOUNS = ["dog", "cat", "bird", "girl", "boy", "tree", "horse"]
MISMATCH = "(verb;%one_many%) - (3;%one_one%)"


def sentences():
    """Yield each item, condition and regions. Odd items have a gap at the start."""
    for item, noun in enumerate(NOUNS, 1):
        for condition, (subject, verb) in CONDITIONS.items():
            yield item, condition, ["" if item % 2 else "today", subject.format(noun), verb, "here"]


def write_csv(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def wide(path):
    rows = [[item, condition, *regions] for item, condition, regions in sentences()]
    return write_csv(path, [["item", "condition", *REGIONS], *rows])


def long(path):
    header = ["item_number", "condition_name", "region_number", "region_name", "content"]
    rows = [
        [item, condition, n, name, text]
        for item, condition, regions in sentences()
        for n, (name, text) in enumerate(zip(REGIONS, regions, strict=True), 1)
    ]
    return write_csv(path, [header, *rows])


def syntaxgym(path, formulas, metric="sum"):
    items = {}
    for item, condition, regions in sentences():
        parts = [{"region_number": n, "content": text} for n, text in enumerate(regions, 1)]
        items.setdefault(item, []).append({"condition_name": condition, "regions": parts})
    suite = {
        "meta": {"name": path.stem, "metric": metric},
        "region_meta": dict(enumerate(REGIONS, 1)),
        "predictions": [{"type": "formula", "formula": formula} for formula in formulas],
        "items": [{"item_number": n, "conditions": each} for n, each in items.items()],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(suite, indent=2))
    return path
