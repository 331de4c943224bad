"""Whether a model learns words in the order that children do (Chang and Bergen, 2022)."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from firstwords.core.console import progress
from firstwords.core.errors import InputError
from firstwords.core.files import read_json, read_lines
from firstwords.core.runs import Run
from firstwords.core.tables.table import Table
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.hub.load import load
from firstwords.results.stats.estimators import Floats, correlation
from firstwords.results.types import TaskResult

from .suite import Suite, SuiteOptions

MONTHS = range(16, 31)
CONTEXTS_PER_WORD = 20
# The curve has four parameters.
LEAST_MILESTONES = 4
_WORD = re.compile(r"\w+(?:['\u2019-]\w+)*")


@dataclass(frozen=True, kw_only=True)
class Acquisition(Suite):
    """`shares` gives, for each word, the share of children who say it at each age."""

    shares: dict[str, list[float]]
    contexts: dict[str, list[Stimulus]]
    milestones: Mapping[int, Path]
    variant: str

    def check(self, scorer: Scorer) -> None:
        scorer.as_reader().check(self._stimuli())

    def run(self, scorer: Scorer) -> list[TaskResult]:
        return [self.summarize(scorer, self.surprisals(scorer))]

    def surprisals(self, scorer: Scorer) -> dict[str, Floats]:
        """[milestones, contexts] for each word."""
        table, device = [], scorer.model.backbone.device
        with progress(f"Scoring {self.name}", len(self.milestones)) as advance:
            for folder in self.milestones.values():
                model = load(folder)
                model.backbone.to(device)
                texts = replace(scorer, model=model).as_reader().score(self._stimuli())
                table.append([-float(text.total("sum")[0]) for text in texts])
                advance(len(table), "")
        ends = np.cumsum([len(contexts) for contexts in self.contexts.values()])
        return dict(zip(self.contexts, np.split(np.array(table), ends[:-1], axis=1), strict=True))

    def summarize(self, scorer: Scorer, surprisals: Mapping[str, Floats]) -> TaskResult:
        seen = np.log10(np.array(list(self.milestones)) + 1)
        rows = []
        for word, table in surprisals.items():
            curve = table.mean(1)
            pieces = len(scorer.model.tokenizer.encode([f" {word}"])[0])
            chance = pieces * math.log(scorer.model.vocabulary.size)
            rows.append(
                {
                    "word": word,
                    "contexts": table.shape[1],
                    "child_months": crossing(np.array(MONTHS), np.array(self.shares[word]), 0.5),
                    "model_log10_words": crossing(seen, -curve, -(chance + curve.min()) / 2),
                    **{
                        f"surprisal_{n}": float(s)
                        for n, s in zip(self.milestones, curve, strict=True)
                    },
                }
            )
        ages = [(row["child_months"], row["model_log10_words"]) for row in rows]
        both = np.array([pair for pair in ages if None not in pair]).reshape(-1, 2)
        r, p, interval = correlation(*both.T.tolist())
        return self.result(
            scorer,
            metric="pearson",
            score=r,
            interval=interval,
            reduction="sum",
            variant=self.variant,
            items=len(both),
            left_out=len(self.shares) - len(both),
            subsets={},
            details={"p": p, "milestones": len(self.milestones)},
            rows=rows,
        )

    def _stimuli(self) -> Iterator[Stimulus]:
        return (context for contexts in self.contexts.values() for context in contexts)


def crossing(x: Floats, y: Floats, level: float) -> float | None:
    """Where a sigmoid fitted to the points reaches the level, if that is within their range."""
    from scipy.optimize import OptimizeWarning, curve_fit
    from scipy.special import expit

    def sigmoid(x: Floats, a: float, b: float, c: float, d: float) -> Floats:
        return a * expit(b * (x - c)) + d

    guess = [np.ptp(y), 4 / np.ptp(x), fmean(x), y.min()]
    try:
        with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
            a, b, c, d = curve_fit(sigmoid, x, y, guess, maxfev=10_000)[0]
    except (RuntimeError, ValueError):
        return None
    if not (a and b and 0 < (level - d) / a < 1):
        return None
    found = float(c - math.log(a / (level - d) - 1) / b)
    return found if x.min() <= found <= x.max() else None


def read_acquisition(
    name: str, file: Path, table: Table, options: SuiteOptions, run: Run | None
) -> Acquisition:
    milestones = run.saved_milestones() if run else {}
    if not run or len(milestones) < LEAST_MILESTONES:
        raise InputError(
            f"{name} follows words through training, and needs a finished run with "
            f"{LEAST_MILESTONES} milestones or more. Train one with --milestones log."
        )
    shares = _child_shares(table)
    official = file.with_name("cdi_childes.json")
    source = Path(options.contexts or (official if official.is_file() else run.held_out_text))
    listed = source.suffix.lower() == ".json" and source.is_file()
    contexts: dict[str, list[Stimulus]] = {}
    most = options.limit or (math.inf if listed else CONTEXTS_PER_WORD)
    for word, context in _listed(source) if listed else _found(source, options.encoding, shares):
        if word in shares and len(contexts.setdefault(word, [])) < most:
            contexts[word].append(context)
    if not contexts:
        raise InputError(f"{source} has no word of {file.name}. Give sentences with --contexts.")
    return Acquisition(
        name=name,
        limit=options.limit,
        shares=shares,
        contexts=contexts,
        milestones=milestones,
        variant=source.stem,
    )


def _child_shares(table: Table) -> dict[str, list[float]]:
    """Single words only. Those listed in two senses cannot be told apart in a text."""
    senses: dict[str, list[list[float]]] = {}
    by_month = zip(*(table.numbers(str(month)) for month in MONTHS), strict=True)
    for entry, shares in zip(table.labels("word", "definition"), by_month, strict=True):
        word = re.split(r" \(|[*/]", entry)[0].lower()
        senses.setdefault(word, []).append(list(shares))
    return {w: lists[0] for w, lists in senses.items() if len(lists) == 1 and _WORD.fullmatch(w)}


def _found(file: Path, encoding: str, words: Iterable[str]) -> Iterator[tuple[str, Stimulus]]:
    """Each use of a word that has something before it in its line."""
    for number, line in read_lines(file, encoding):
        for match in _WORD.finditer(line):
            start = match.start()
            if match[0].lower() in words and (prefix := line[max(start - 1000, 0) : start]).strip():
                place = f"{file}, line {number}"
                yield match[0].lower(), Stimulus(match[0], prefix, place, attached=True)


def _listed(file: Path) -> Iterator[tuple[str, Stimulus]]:
    listed = read_json(file)
    for word, entries in listed.items() if isinstance(listed, dict) else [("", None)]:
        for entry in entries if isinstance(entries, list) else [None]:
            context = entry.get("context") if isinstance(entry, dict) else entry
            if not isinstance(context, str):
                raise InputError(f"{file} must give each word a list of the texts that precede it.")
            yield word.lower(), Stimulus(word, context, f"{file}, {word}")
