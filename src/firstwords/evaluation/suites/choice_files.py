"""Readers for the file formats of forced-choice suites."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.table import Table
from firstwords.evaluation.scoring.stimulus import Stimulus, column_stimuli

from .choices import Accuracy, Choice, ForcedChoice, Wugs

GOOD = ("sentence_good", "good", "grammatical", "acceptable")
BAD = ("sentence_bad", "bad", "ungrammatical", "unacceptable")
SUBSET = ("uid", "subset", "paradigm", "condition")
PHENOMENON = ("linguistics_term", "phenomenon")


class ChoiceFormat(NamedTuple):
    """A kind of table of forced-choice items.

    Attributes:
        columns: A table that has any of these columns is in this format.
        read: Yields the items of a table, given its file too, and None for each dropped item.
        suite: Builds the suite from its fields.
    """

    columns: tuple[str, ...]
    read: Callable[[Table, Path], Iterator[Choice | None]]
    suite: Callable[..., ForcedChoice] = Accuracy


def read_zorro(file: Path, encoding: str) -> Iterator[Choice]:
    """Read minimal pairs from alternate lines: the ungrammatical sentence, then the grammatical."""
    lines = ((number, line) for number, line in read_lines(file, encoding) if line.strip())
    for number, bad in lines:
        _, good = next(lines, (0, None))
        if good is None:
            raise InputError(
                f"{file}, line {number}: the number of sentences is odd. Each pair needs its "
                "ungrammatical sentence, and then its grammatical one."
            )
        if "\t" in bad.strip():
            raise InputError(
                f"{file}, line {number} has a tab, but a .txt suite has one sentence per line. "
                "If this is a table, end its name in .tsv."
            )
        place = f"{file}, the pair at line {number}"
        candidates = Stimulus(good, "", place), Stimulus(bad, "", place)
        yield Choice(file.stem, candidates, group=file.stem.rpartition("-")[0])


def _pairs(table: Table, file: Path) -> Iterator[Choice]:
    """Read minimal pairs. Other columns pass through to the results, except BLiMP's many own."""
    prefixes = table.texts("prefix", default="")
    good, bad = (column_stimuli(table, table.texts(*names), prefixes) for names in (GOOD, BAD))
    subsets = table.labels(*SUBSET, default=file.stem)
    groups = table.labels(*PHENOMENON, default="")
    used = table.columns if table.find("uid") else [table.find(*GOOD), table.find(*BAD)]
    for n, (_, cells) in enumerate(table.records):
        # The BLiMP paper counts these two paradigms under argument structure.
        group = "argument_structure" if groups[n] == "s-selection" else groups[n]
        others = {column: cell for column, cell in cells.items() if column not in used}
        yield Choice(subsets[n], (good[n], bad[n]), group=group, columns=others or None)


def _in_two_contexts(
    table: Table, target: str, good: str, bad: str, subsets: list[str]
) -> Iterator[Choice]:
    """Read items that score one `target` column after a `good` context and after a `bad` one."""
    texts = table.texts(target)
    first, second = (column_stimuli(table, texts, table.texts(name)) for name in (good, bad))
    return map(Choice, subsets, zip(first, second, strict=True))


def _comps(table: Table, file: Path) -> Iterator[Choice]:
    """Read COMPS, which asks which of two concepts has a property."""
    subsets = [file.stem.removeprefix("comps_").replace("-", "_")] * len(table.records)
    contexts = "prefix_acceptable", "prefix_unacceptable"
    return _in_two_contexts(table, "property_phrase", *contexts, subsets)


def _ewok(table: Table, file: Path) -> Iterator[Choice]:
    """Read EWoK, which asks which of two contexts makes a sentence plausible."""
    subsets = table.labels("domain", default=file.stem)
    return _in_two_contexts(table, "target1", "context1", "context2", subsets)


def _entity_tracking(table: Table, file: Path) -> Iterator[Choice | None]:
    """Read entity tracking. As in BabyLM, items with "nothing" in an option are dropped."""
    column = table.require("options")
    rows = zip(table.records, table.texts("input_prefix"), table.labels("numops"), strict=True)
    for (place, cells), prefix, operations in rows:
        options = cells.get(column)
        if not (isinstance(options, list) and options[1:] and set(map(type, options)) == {str}):
            raise InputError(f"{place}: options must be a list of texts, the correct one first.")
        candidates = [Stimulus(option, prefix, place, attached=True) for option in options]
        choice = Choice(f"{file.stem}_{operations}_ops", candidates, group=file.stem)
        yield None if any("nothing" in option for option in options) else choice


def _global_piqa(table: Table, file: Path) -> Iterator[Choice]:
    """Read Global PIQA, whose prompts have two or four solutions."""
    prompts, labels = table.texts("prompt"), table.numbers("label")
    solutions = [table.texts(f"solution{k}", default=None if k < 2 else "") for k in range(4)]
    names = table.labels("example_id", default="")
    for n, (place, _) in enumerate(table.records):
        candidates = [Stimulus(each[n], prompts[n], place) for each in solutions if each[n]]
        if labels[n] not in range(len(candidates)):
            raise InputError(f"{place}: label must be a solution's number, counting from 0.")
        subset = "nonparallel" if len(candidates) == 2 else "parallel"
        yield Choice(subset, candidates, int(labels[n]), columns={"example_id": names[n]})


def _wugs(table: Table, file: Path) -> Iterator[Choice]:
    """Read a wug test: two forms per item, and the proportion of people who chose the first."""
    rows = zip(table.records, table.texts("sentences"), table.numbers("ratio"), strict=True)
    for (place, _), sentences, ratio in rows:
        forms = [Stimulus(form, "", place) for form in sentences.strip().split("\t")]
        if len(forms) != 2 or not 0 <= ratio <= 1:
            raise InputError(f"{place}: give two tab-separated forms, and a ratio from 0 to 1.")
        yield Choice(file.stem, forms, columns={"ratio": ratio})


PAIRS = ChoiceFormat((*GOOD, *BAD), _pairs)
FORMATS = (
    ChoiceFormat(("prefix_acceptable", "prefix_unacceptable", "property_phrase"), _comps),
    ChoiceFormat(("context1", "context2", "target1"), _ewok),
    ChoiceFormat(("input_prefix", "numops"), _entity_tracking, partial(Accuracy, by_group=True)),
    ChoiceFormat(("solution0", "solution1"), _global_piqa, partial(Accuracy, reduction="mean")),
    PAIRS,
    ChoiceFormat(("sentences", "ratio"), _wugs, Wugs),
)
