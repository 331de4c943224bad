"""What `prepare` says about a corpus."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstwords.core.display import html_table, text_table

SOURCES_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """`found` of the suite's `items` are in the corpus."""

    suite: str
    items: int
    found: int
    examples: list[str]

    def __str__(self) -> str:
        example = "".join(f", such as {text!r}" for text in self.examples[:1])
        return (
            f"overlap with {self.suite}: {self.found:,} of its {self.items:,} items are in the "
            f"corpus{example}."
        )


@dataclass(frozen=True, kw_only=True)
class CorpusSummary:
    """`sources` and `shards` give words. `changes` counts what each rule changed or dropped."""

    folder: Path
    documents: int
    lines: int
    sentences: int
    words: int
    characters: int
    sources: dict[str, int]
    shards: dict[str, int] = field(default_factory=dict)
    lengths: dict[str, dict[str, int]]
    duplicates: dict[str, int]
    changes: dict[str, int]
    overlap: list[Overlap]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "folder": str(self.folder), "overlap": list(map(vars, self.overlap))}

    def __str__(self) -> str:
        tables = [text_table(table, numbers_from=1) for table in self._tables()]
        examples = [f"{each.suite}: {text}" for each in self.overlap for text in each.examples]
        found = ["\n  ".join(["Test items in the corpus, such as:", *examples])] * bool(examples)
        return "\n\n".join([*tables, *found, f"Wrote {self.folder}"])

    def _repr_html_(self) -> str:
        return "".join(map(html_table, self._tables()))

    def _tables(self) -> list[list[list[str]]]:
        names = ("documents", "lines", "sentences", "words", "characters")
        totals = [[name, getattr(self, name)] for name in names]
        totals += [[f"{unit} in repeats of a line", n] for unit, n in self.duplicates.items()]
        sources = list(self.sources.items())
        if rest := sources[SOURCES_SHOWN:]:
            sources[SOURCES_SHOWN:] = [(f"{len(rest):,} more", sum(words for _, words in rest))]
        tables: list[list[Any]] = [
            [["corpus", ""], *totals],
            [["source", "words", "share"], *([s, n, f"{n / self.words:.1%}"] for s, n in sources)],
            [["shard", "words"], *self.shards.items()],
            [
                ["length", *next(iter(self.lengths.values()))],
                *(
                    [name.replace("_", ", in "), *own.values()]
                    for name, own in self.lengths.items()
                ),
            ],
            [["change", "count"], *self.changes.items()],
            [
                ["overlap with", "found", "items"],
                *([o.suite, o.found, o.items] for o in self.overlap),
            ],
        ]
        return [
            [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in table]
            for table in tables
            if table[1:]
        ]
