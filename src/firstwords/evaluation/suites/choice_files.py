"""Readers for the file formats of forced-choice suites."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.columns import Columns
from firstwords.core.tables.table import Table, normalize_column
from firstwords.evaluation.scoring.regions import ITEM
from firstwords.evaluation.scoring.stimulus import Stimulus, continuation
from firstwords.text.corpus.lines import normalize

from .choices import Accuracy, Choice, ForcedChoice, Wugs
from .suite import SuiteOptions

GOOD = ("sentence_good", "good", "grammatical", "acceptable")
BAD = ("sentence_bad", "bad", "ungrammatical", "unacceptable")
# TurBLiMP's names, which count only in a table without any of the others.
OTHER_GOOD, OTHER_BAD = "good_sentence", "bad_sentence"
SUBSET = ("uid", "subset", "paradigm", "condition")
PHENOMENON = ("linguistics_term", "phenomenon")
# In prose, a space would follow a comma or a semicolon.
_LABELLED = re.compile(r'(?P<quote>"?)(?P<label>true|false)"?(?: *\t|[,;](?! ))(?P<text>.*)', re.I)
# The median overlap within pairs is 0.5 or more in each paradigm of Zorro, BLiMP and ZhoBLiMP.
# Between neighbouring lines of books and transcripts it is under 0.25.
MIN_OVERLAP = 0.35
# Zorro's next pair is often a variant of the same sentence, and may overlap a little more.
NEIGHBOUR_MARGIN = 0.1
MIN_PAIRS_TO_CONTRAST, CHECKED_PAIRS = 5, 100


class ChoiceFormat(NamedTuple):
    """A kind of table of forced-choice items.

    Attributes:
        kind: What messages call it.
        columns: A table that has any of these columns is in this format.
        read: Yields the items of a table, given the file's name and the options too, and None for
            each dropped item.
        suite: Builds the suite from its fields.
    """

    kind: str
    columns: tuple[str, ...]
    read: Callable[[Columns, str, SuiteOptions], Iterator[Choice | None]]
    suite: Callable[..., ForcedChoice] = Accuracy


def read_zorro(file: Path, name: str, encoding: str) -> list[Choice]:
    """Read minimal pairs from alternate lines: the ungrammatical sentence, then the grammatical."""
    lines = ((number, line) for number, line in read_lines(file, encoding) if line.strip())
    choices = []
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
                "If this is a table, end its name in .tsv. If its lines start with True or False, "
                "delete what is above them."
            )
        place = f"{file}, the pair at line {number}"
        candidates = Stimulus(good, "", place), Stimulus(bad, "", place)
        choices.append(Choice(name, candidates, group=name.rpartition("-")[0]))
    _require_minimal_pairs(choices)
    return choices


def has_labelled_lines(file: Path, encoding: str) -> bool:
    first = next((line for _, line in read_lines(file, encoding) if line.strip()), "")
    return bool(_LABELLED.match(first.strip()))


def read_clams(file: Path, name: str, encoding: str) -> list[Choice]:
    """Read lines of `True` or `False`, a tab and a sentence. Each true one starts an item."""
    items: list[list[Stimulus]] = []
    for number, line in read_lines(file, encoding):
        if not line.strip():
            continue
        place, match = f"{file}, line {number}", _LABELLED.fullmatch(line.strip())
        if not match or "\t" in (text := match["text"].strip()):
            raise InputError(f"{place}: write True or False, a tab, and a sentence.")
        if match["label"].lower() == "true":
            items.append([])
        elif not items:
            raise InputError(f"{place} is False. Put each True sentence before its False ones.")
        if (match["quote"] or "\t" not in line) and re.fullmatch(r'"([^"]|"")*"', text):
            text = text[1:-1].replace('""', '"')  # as a spreadsheet saved it
        items[-1].append(Stimulus(text, "", place))
    if alone := next((item[0] for item in items if not item[1:]), None):
        raise InputError(f"{alone.place}: no False sentence follows this True one. Add one.")
    return [Choice(name, candidates) for candidates in items]


def _require_minimal_pairs(choices: list[Choice]) -> None:
    """Refuse lines that are running text, a list of sentences, or pairs that are out of step."""
    count = len(choices)

    def overlap(good: int, bad: int) -> float:
        return _overlap(choices[good].candidates[0].text, choices[bad % count].candidates[1].text)

    def is_pair(n: int) -> bool:
        # Sentences from one template all overlap, but no more with their partner than with others.
        distant = overlap(n, n + count // 2) if count >= MIN_PAIRS_TO_CONTRAST else 0
        return overlap(n, n) >= max(MIN_OVERLAP, distant, overlap(n, n + 1) - NEIGHBOUR_MARGIN)

    # An odd stride meets both kinds of pair in a file that alternates between two.
    sample = range(0, count, count // CHECKED_PAIRS | 1)
    unlike = [choices[n] for n in sample if not is_pair(n)]
    if len(unlike) > len(sample) / 3:
        good, bad = unlike[0].candidates
        raise InputError(
            f"{good.place}: {bad.text[:60]!r} and {good.text[:60]!r} are no minimal pair, nor are "
            "many others. A .txt suite has each ungrammatical sentence, and then its grammatical "
            "one. Put pairs that differ more in a table, with the columns good and bad. To score "
            "plain text, use `firstwords score`."
        )


def _overlap(first: str, second: str) -> float:
    """Return Dice's coefficient of two texts' character trigrams, from 0 to 1."""
    padded = (f"  {normalize(text[:1000]).casefold()}  " for text in (first, second))
    a, b = ({text[n : n + 3] for n in range(len(text) - 2)} for text in padded)
    return 2 * len(a & b) / (len(a) + len(b))


def _pairs(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice]:
    """Read minimal pairs. Other columns pass through to the results, except BLiMP's many own."""
    table = columns.table
    good, *bad = _candidate_columns(columns, options)
    texts = [table.texts(good), table.texts(bad[0]), *(table.texts(c, default="") for c in bad[1:])]
    prefixes, subsets = columns.texts("prefix", ""), columns.groups("subset", *SUBSET)
    groups, items = columns.groups("phenomenon", *PHENOMENON), columns.groups("item", *ITEM)
    used = table.columns if table.find("uid") else [good, *bad]
    for n, (place, cells) in enumerate(table.records):
        candidates = [continuation(each[n], prefixes[n], place) for each in texts if each[n]]
        # The BLiMP paper counts these two paradigms under argument structure.
        group = "argument_structure" if groups[n] == "s-selection" else groups[n]
        others = {column: cell for column, cell in cells.items() if column not in used} or None
        yield Choice(subsets[n] or name, candidates, group=group, item=items[n], columns=others)


def _candidate_columns(columns: Columns, options: SuiteOptions) -> list[str]:
    """Return the column of the correct texts, and then those of the wrong ones."""
    table = columns.table
    named = options if names_columns_of(table, options) else SuiteOptions()
    if not (named.named_columns or table.find(*GOOD, *BAD)):
        named = SuiteOptions(good=OTHER_GOOD, bad=(OTHER_BAD,))
    good = columns.take(*([named.good] if named.good else GOOD), flag="--good")
    if not named.good and (more := _numbered(table, GOOD)):
        raise InputError(f"{table.name} has {good} and {more[0]}. Choose one with --good.")
    if named.bad:
        bad = [columns.take(column, flag="--bad") for column in named.bad]
    else:
        more = _numbered(table, BAD)
        first = [columns.take(*BAD, flag="--bad")] if table.find(*BAD) or not more else []
        bad = [*first, *map(columns.take, more)]
    if len({good, *bad}) <= len(bad):
        raise InputError(f"--good and --bad name a column of {table.name} twice. Name each once.")
    return [good, *bad]


def names_columns_of(table: Table, options: SuiteOptions) -> bool:
    """Say whether `--good` or `--bad` is meant for this table, as it has a column of theirs."""
    return bool(table.find(*options.named_columns))


def _numbered(table: Table, names: tuple[str, ...]) -> list[str]:
    """Return the columns that have one of these names and a number, such as `bad2`."""
    pattern = re.compile(rf"({'|'.join(names)})[_.]?\d+")
    return [column for column in table.columns if pattern.fullmatch(normalize_column(column))]


def _in_two_contexts(
    columns: Columns, target: str, good: str, bad: str, subsets: list[str]
) -> Iterator[Choice]:
    """Read items that score one `target` column after a `good` context and after a `bad` one."""
    texts, contexts = columns.texts(target), [columns.texts(good), columns.texts(bad)]
    items = columns.groups("item", *ITEM)
    for n, (place, _) in enumerate(columns.table.records):
        candidates = [Stimulus(texts[n], each[n], place) for each in contexts]
        yield Choice(subsets[n], candidates, item=items[n])


def _comps(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice]:
    """Read COMPS, which asks which of two concepts has a property."""
    subsets = [name.removeprefix("comps_").replace("-", "_")] * len(columns.table.records)
    contexts = "prefix_acceptable", "prefix_unacceptable"
    return _in_two_contexts(columns, "property_phrase", *contexts, subsets)


def _ewok(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice]:
    """Read EWoK, which asks which of two contexts makes a sentence plausible."""
    subsets = [domain or name for domain in columns.groups("subset", "domain")]
    return _in_two_contexts(columns, "target1", "context1", "context2", subsets)


def _entity_tracking(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice | None]:
    """Read entity tracking. As in BabyLM, items with "nothing" in an option are dropped."""
    prefixes, column = columns.texts("input_prefix"), columns.take("options")
    rows = zip(columns.table.records, prefixes, columns.numbers("numops"), strict=True)
    for (place, cells), prefix, operations in rows:
        texts = cells.get(column)
        if not (isinstance(texts, list) and texts[1:] and set(map(type, texts)) == {str}):
            raise InputError(f"{place}: options must be a list of texts, the correct one first.")
        if not operations.is_integer():
            raise InputError(f"{place}: numops must be a whole number.")
        candidates = [Stimulus(text, prefix, place, attached=True) for text in texts]
        choice = Choice(f"{name}_{operations:.0f}_ops", candidates, group=name)
        yield None if any("nothing" in text for text in texts) else choice


def _global_piqa(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice]:
    """Read Global PIQA, whose prompts have two or four solutions."""
    prompts, labels = columns.texts("prompt"), columns.numbers("label")
    more = takewhile(columns.table.find, (f"solution{k}" for k in count(2)))
    solutions = [columns.texts("solution0"), columns.texts("solution1")]
    solutions += [columns.texts(column, "") for column in more]
    names = columns.texts("example_id", "")
    for n, (place, _) in enumerate(columns.table.records):
        candidates = [Stimulus(each[n], prompts[n], place) for each in solutions if each[n]]
        if not all(each[n] for each in solutions[: len(candidates)]):
            raise InputError(f"{place}: a solution is empty, but a later one is not. Add it.")
        if labels[n] not in range(len(candidates)):
            raise InputError(f"{place}: label must be a solution's number, counting from 0.")
        subset = "nonparallel" if len(candidates) == 2 else "parallel"
        yield Choice(subset, candidates, int(labels[n]), columns={"example_id": names[n].strip()})


def _wugs(columns: Columns, name: str, options: SuiteOptions) -> Iterator[Choice]:
    """Read a wug test: two forms per item, and the proportion of people who chose the first."""
    cells = columns.texts("sentences"), columns.numbers("ratio"), columns.groups("item", *ITEM)
    for (place, _), sentences, ratio, item in zip(columns.table.records, *cells, strict=True):
        forms = [Stimulus(form, "", place) for form in sentences.strip().split("\t")]
        if len(forms) != 2 or not 0 <= ratio <= 1:
            raise InputError(f"{place}: give two tab-separated forms, and a ratio from 0 to 1.")
        yield Choice(name, forms, item=item, columns={"ratio": ratio})


PAIRS = ChoiceFormat("minimal pairs", (*GOOD, *BAD, OTHER_GOOD, OTHER_BAD), _pairs)
FORMATS = (
    ChoiceFormat("COMPS", ("prefix_acceptable", "prefix_unacceptable", "property_phrase"), _comps),
    ChoiceFormat("EWoK", ("context1", "context2", "target1"), _ewok),
    ChoiceFormat(
        "entity tracking",
        ("input_prefix", "numops"),
        _entity_tracking,
        partial(Accuracy, by_group=True),
    ),
    ChoiceFormat(
        "Global PIQA", ("solution0", "solution1"), _global_piqa, partial(Accuracy, reduction="mean")
    ),
    PAIRS,
    ChoiceFormat("a wug test", ("sentences", "ratio"), _wugs, Wugs),
)
