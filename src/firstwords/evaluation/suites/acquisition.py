"""Age of acquisition: whether a model learns words in children's order (Chang and Bergen, 2022)."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from firstwords.core.console import progress, say
from firstwords.core.display import counted
from firstwords.core.errors import InputError
from firstwords.core.files import read_json, read_lines
from firstwords.core.runs import Run
from firstwords.core.tables.columns import Columns
from firstwords.core.tables.read import read_table
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.hub.load import load
from firstwords.results.stats.estimators import Floats, correlation
from firstwords.results.types import TaskResult

from .suite import Suite, SuiteOptions

MONTHS = range(16, 31)
CONTEXTS_PER_WORD = 20
# BabyLM's contexts, which are used if they lie beside the norms.
OFFICIAL_CONTEXTS, OFFICIAL_NORMS = "cdi_childes.json", "cdi_human.csv"
# The fitted sigmoid has four parameters.
MIN_MILESTONES = 4
_WORD = re.compile(r"\w+(?:['\u2019-]\w+)*")


@dataclass(frozen=True, kw_only=True)
class Acquisition(Suite):
    """The correlation between the ages at which children and a model acquire words.

    Children acquire a word when half of them say it. A model acquires it when its surprisal has
    fallen halfway from chance to its minimum over training.

    Attributes:
        norms: For each word, the proportion of children who say it at each age in `MONTHS`.
        contexts: For each word, the uses in which it is scored.
        milestones: The folders of the saved models, by the number of words that each has seen.
        variant: The name of the file that the contexts came from.
        uses_held_out: Whether the contexts are the run's own, and so no part of the test.
    """

    norms: dict[str, list[float]]
    contexts: dict[str, list[Stimulus]]
    milestones: Mapping[int, Path]
    variant: str
    uses_held_out: bool

    def run(self, scorer: Scorer) -> list[TaskResult]:
        return [self.summarize(scorer, self.surprisals(scorer))]

    def surprisals(self, scorer: Scorer) -> dict[str, Floats]:
        """Return each word's [milestones, contexts] surprisals."""
        table, device = [], scorer.model.backbone.device
        with progress(f"Scoring {self.name}", len(self.milestones)) as advance:
            for folder in self.milestones.values():
                model = load(folder)
                model.backbone.to(device)
                texts = replace(scorer, model=model).for_surprisal().score(self.stimuli())
                table.append([-float(text.total("sum")[0]) for text in texts])
                advance(len(table), "")
        ends = np.cumsum([len(contexts) for contexts in self.contexts.values()])
        return dict(zip(self.contexts, np.split(np.array(table), ends[:-1], axis=1), strict=True))

    def summarize(self, scorer: Scorer, surprisals: Mapping[str, Floats]) -> TaskResult:
        """Fit each word's two learning curves, and correlate the ages that they give."""
        log_words = np.log10(np.array(list(self.milestones)) + 1)
        rows = []
        for word, table in surprisals.items():
            curve = table.mean(1)
            tokens = len(scorer.model.tokenizer.encode([f" {word}"])[0])
            chance = tokens * math.log(scorer.model.vocabulary.size)
            level, norms = (chance + curve.min()) / 2, self.norms.get(word)
            row = {
                "word": word,
                "contexts": table.shape[1],
                "child_months": self.child_age(np.array(norms)) if norms else None,
                "model_log10_words": self.model_age(log_words, -curve, -level),
            }
            by_milestone = zip(self.milestones, curve.tolist(), strict=True)
            rows.append(row | {f"surprisal_{words}": value for words, value in by_milestone})
        ages = [(row["child_months"], row["model_log10_words"]) for row in rows]
        both = np.array([pair for pair in ages if None not in pair]).reshape(-1, 2)
        r, p, interval = correlation(*both.T.tolist())
        return self.result(
            scorer,
            metric="pearson",
            score=r,
            interval=interval,
            variant=self.variant,
            items=len(both),
            left_out=len(self.norms) - len(both),
            details={"p": p, "milestones": len(self.milestones)},
            rows=rows,
        )

    def child_age(self, proportions: Floats) -> float | None:
        return crossing(np.array(MONTHS), proportions, 0.5)

    def model_age(self, log_words: Floats, logprobs: Floats, level: float) -> float | None:
        return crossing(log_words, logprobs, level)

    def size(self) -> str:
        return counted(len(self.norms), "item")

    def contents(self) -> object:
        return [self.norms, [] if self.uses_held_out else [s.joined() for s in self.stimuli()]]

    def stimuli(self) -> list[Stimulus]:
        return [context for contexts in self.contexts.values() for context in contexts]


@dataclass(frozen=True, kw_only=True)
class OfficialAcquisition(Acquisition):
    """The test as BabyLM's evaluator has it: with every word's contexts, and with bounded fits."""

    @classmethod
    def read(cls, folder: Path, milestones: Mapping[int, Path]) -> "OfficialAcquisition":
        columns = Columns(read_table(folder / OFFICIAL_NORMS, ["word"]))
        contexts: dict[str, list[Stimulus]] = {}
        for _, use in _json_contexts(folder / OFFICIAL_CONTEXTS):
            if len(use.text) > 1:
                contexts.setdefault(use.text, []).append(use._replace(prefix=use.prefix.strip()))
        return cls(
            name=folder.name,
            limit=None,
            norms=dict(reversed(list(_norm_rows(columns)))),  # a word's first row counts
            contexts=contexts,
            milestones=milestones,
            variant=Path(OFFICIAL_CONTEXTS).stem,
            uses_held_out=False,
        )

    def child_age(self, proportions: Floats) -> float | None:
        bounds = [0, 0, MONTHS[0], -0.5], [2, 1, MONTHS[-1], 0.5]
        return crossing(np.array(MONTHS), proportions, 0.5, [1, 0.1, fmean(MONTHS), 0], bounds)

    def model_age(self, log_words: Floats, logprobs: Floats, level: float) -> float | None:
        low, high, rise = logprobs.min(), logprobs.max(), np.ptp(logprobs)
        lower = [0, 0, log_words.min() - 1, low - 2 * rise - 1]
        upper = [10 * rise + 1, 100, log_words.max() + 1, high + 1]
        guess = [rise, 1, fmean(log_words), low]
        return crossing(log_words, logprobs, level, guess, (lower, upper))


def crossing(
    x: Floats,
    y: Floats,
    level: float,
    guess: Sequence[float] = (),
    bounds: tuple[object, object] = (-math.inf, math.inf),
) -> float | None:
    """Return the x at which a fitted sigmoid reaches `level`, or None if that is out of range.

    `guess` and `bounds` are for the sigmoid's height, steepness, midpoint and floor.
    """
    from scipy.optimize import OptimizeWarning, curve_fit
    from scipy.special import expit

    def sigmoid(x: Floats, a: float, b: float, c: float, d: float) -> Floats:
        return a * expit(b * (x - c)) + d

    guess = guess or [np.ptp(y), 4 / np.ptp(x), fmean(x), y.min()]
    try:
        with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
            a, b, c, d = curve_fit(sigmoid, x, y, guess, bounds=bounds, maxfev=10_000)[0]
    except (RuntimeError, ValueError):
        return None
    if not (a and b and 0 < (level - d) / a < 1):
        return None
    found = float(c - math.log(a / (level - d) - 1) / b)
    return found if x.min() <= found <= x.max() else None


def read_acquisition(
    name: str, file: Path, columns: Columns, options: SuiteOptions, run: Run | None
) -> Acquisition:
    """Build the suite from a table of CDI norms, with a row per word and a column per month."""
    milestones = run.saved_milestones() if run else {}
    if not run or len(milestones) < MIN_MILESTONES:
        raise InputError(
            f"{name} follows words through training, and needs a finished run with "
            f"{MIN_MILESTONES} milestones or more. Train one with --milestones log."
        )
    norms = _child_norms(columns)
    official = file.with_name(OFFICIAL_CONTEXTS)
    source = Path(
        options.contexts or (official if official.is_file() else run.held_out_text)
    ).expanduser()
    is_json = source.suffix.lower() == ".json" and source.is_file()
    uses = _json_contexts(source) if is_json else _text_contexts(source, options.encoding, norms)
    limit = options.limit or (math.inf if is_json else CONTEXTS_PER_WORD)
    contexts: dict[str, list[Stimulus]] = {}
    for word, context in uses:
        if word in norms and len(contexts.setdefault(word, [])) < limit:
            contexts[word].append(context)
    if not contexts:
        raise InputError(f"{source} has no word of {file.name}. Give sentences with --contexts.")
    count = counted(sum(map(len, contexts.values())), "item")
    say(f"Read {source} as contexts: {count}, for {counted(len(contexts), 'word')}.")
    return Acquisition(
        name=name,
        limit=options.limit,
        options_used=frozenset({"contexts"} if is_json else {"contexts", "encoding"}),
        norms=norms,
        contexts=contexts,
        milestones=milestones,
        variant=source.stem,
        uses_held_out=source == run.held_out_text,
    )


def _norm_rows(columns: Columns) -> Iterator[tuple[str, list[float]]]:
    """Yield each entry of the norms, with the proportion of children who say it by month."""
    entries = columns.table.labels(columns.take("word", "definition"))
    by_month = zip(*(columns.numbers(str(month)) for month in MONTHS), strict=True)
    for (place, _), entry, proportions in zip(
        columns.table.records, entries, by_month, strict=True
    ):
        if any(proportion < 0 or proportion > 1 for proportion in proportions):
            raise InputError(f"{place}: give the proportions of children, from 0 to 1.")
        yield entry, list(proportions)


def _child_norms(columns: Columns) -> dict[str, list[float]]:
    """Read the norms of single words. A word listed in two senses is ambiguous, and is dropped."""
    senses: dict[str, list[list[float]]] = {}
    for entry, proportions in _norm_rows(columns):
        senses.setdefault(re.split(r" \(|[*/]", entry)[0].lower(), []).append(proportions)
    return {w: lists[0] for w, lists in senses.items() if len(lists) == 1 and _WORD.fullmatch(w)}


def _text_contexts(
    file: Path, encoding: str, words: Iterable[str]
) -> Iterator[tuple[str, Stimulus]]:
    """Yield each use of the words that has some text before it in its line."""
    for number, line in read_lines(file, encoding):
        for match in _WORD.finditer(line):
            word, start = match[0].lower(), match.start()
            if word in words and (prefix := line[max(start - 1000, 0) : start]).strip():
                yield word, Stimulus(match[0], prefix, f"{file}, line {number}", attached=True)


def _json_contexts(file: Path) -> Iterator[tuple[str, Stimulus]]:
    """Yield uses from a file mapping each word to a list of texts, or of `{"context": text}`."""
    message = f"{file} must give each word a list of the texts that precede it."
    by_word = read_json(file)
    if not isinstance(by_word, dict) or not all(isinstance(v, list) for v in by_word.values()):
        raise InputError(message)
    for word, entries in by_word.items():
        for entry in entries:
            context = entry.get("context") if isinstance(entry, dict) else entry
            if not isinstance(context, str):
                raise InputError(message)
            yield word.lower(), Stimulus(word, context, f"{file}, {word}")
