"""Defines the result of `prepare`: a corpus's statistics, and its overlap with test suites."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstwords.core.display import html_table, text_table

SOURCES_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """How much of a test suite occurs in a corpus (contamination).

    Attributes:
        suite: The suite's name.
        items: The number of items in the suite.
        found: The number of those that occur in the corpus, ignoring case, spaces and punctuation.
        examples: Up to five of the texts that were found.
    """

    suite: str
    items: int
    found: int
    examples: list[str]

    def __str__(self) -> str:
        example = f", such as {self.examples[0]!r}" if self.examples else ""
        count = f"{self.found:,} of its {self.items:,} items"
        return f"overlap with {self.suite}: {count} are in the corpus{example}."


@dataclass(frozen=True, kw_only=True)
class CorpusSummary:
    """The statistics of a prepared corpus. Printing it shows them as tables.

    Attributes:
        folder: The folder to which the text was written.
        documents: The number of documents.
        lines: The number of lines that are not blank.
        sentences: The number of sentences.
        words: The number of words, as `wc -w` counts them.
        characters: The number of characters in the sentences.
        sources: The number of words from each source.
        source_characters: The number of characters from each source.
        count: The unit in which the sources' shares are shown.
        source_shares: Each source's share of the corpus, in that unit.
        shards: The number of words in each shard, if several were written.
        lengths: The `median`, `95%` and `longest` length, for each of `sentence_words`,
            `sentence_characters` and `document_words`.
        duplicates: The number of `lines` that repeat an earlier line, and of the `words` in them.
        changes: How much each cleaning or selection rule changed or dropped.
        overlap: The overlap with each test suite that was given as `against`.
        rewritten: A few sentences `before` and `after` rewriting.
    """

    folder: Path
    documents: int
    lines: int
    sentences: int
    words: int
    characters: int
    sources: dict[str, int]
    source_characters: dict[str, int] = field(default_factory=dict)
    count: str = "words"
    source_shares: dict[str, float] = field(default_factory=dict)
    shards: dict[str, int] = field(default_factory=dict)
    lengths: dict[str, dict[str, int]]
    duplicates: dict[str, int]
    changes: dict[str, int]
    overlap: list[Overlap]
    rewritten: list[dict[str, str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that JSON can hold."""
        return {**vars(self), "folder": str(self.folder), "overlap": list(map(vars, self.overlap))}

    def __str__(self) -> str:
        blocks = [text_table(table, numbers_from=1) for table in self._tables()]
        examples = [f"{each.suite}: {text}" for each in self.overlap for text in each.examples]
        if examples:
            blocks.append("\n  ".join(["Test items in the corpus, such as:", *examples]))
        if self.rewritten:
            blocks.append("\n  ".join(["Rewritten, such as:", *before_and_after(self.rewritten)]))
        return "\n\n".join([*blocks, f"Wrote {self.folder}"])

    def _repr_html_(self) -> str:
        examples = [["before", "after"], *(list(each.values()) for each in self.rewritten)]
        return "".join(map(html_table, [*self._tables(), *([examples] if self.rewritten else [])]))

    def _tables(self) -> list[list[list[str]]]:
        """Return the tables that have rows, each with its header first."""
        names = ("documents", "lines", "sentences", "words", "characters")
        totals = [[name, getattr(self, name)] for name in names]
        totals += [[f"{unit} in repeats of a line", n] for unit, n in self.duplicates.items()]
        columns = (self.sources, self.source_characters, self.source_shares)
        sources = [[name, *(each.get(name, 0) for each in columns)] for name in self.sources]
        if rest := sources[SOURCES_SHOWN:]:
            _, *numbers = zip(*rest, strict=True)
            sources[SOURCES_SHOWN:] = [[f"{len(rest):,} more", *map(sum, numbers)]]
        shares = [[*cells, f"{share:.1%}"] for *cells, share in sources]
        lengths = [[key.replace("_", ", in "), *row.values()] for key, row in self.lengths.items()]
        overlap = [[each.suite, each.found, each.items] for each in self.overlap]
        tables: list[list[Any]] = [
            [["corpus", ""], *totals],
            [["source", "words", "characters", f"share of {self.count}"], *shares],
            [["shard", "words"], *self.shards.items()],
            [["length", *next(iter(self.lengths.values()))], *lengths],
            [["change", "count"], *self.changes.items()],
            [["overlap with", "found", "items"], *overlap],
        ]
        return [[list(map(_cell, row)) for row in table] for table in tables if len(table) > 1]


def before_and_after(examples: list[dict[str, str]]) -> list[str]:
    return [f"{when + ':':7} {text}" for each in examples for when, text in each.items()]


def _cell(value: int | str) -> str:
    return f"{value:,}" if isinstance(value, int) else value
