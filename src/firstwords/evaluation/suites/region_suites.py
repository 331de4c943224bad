"""Suites of sentences in regions and conditions, tested by predictions or by contrasts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from firstwords.core.display import counted, listed
from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import uncompressed_name
from firstwords.core.fingerprints import value_fingerprint
from firstwords.core.tables.table import Table, normalize_column
from firstwords.evaluation.scoring.regions import ITEM, RegionedSentence, read_regions
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.evaluation.scoring.syntaxgym import is_syntaxgym, read_syntaxgym, syntaxgym_scorer
from firstwords.results.stats.estimators import Floats, accuracy_interval, weighted_mean
from firstwords.results.stats.item_statistics import ItemStatistics, Metric, numbered
from firstwords.results.types import TaskResult

from .formulas import WHOLE_SENTENCE, Formula, Reference
from .suite import Suite, SuiteOptions

# The numbers in SyntaxGym's own predictions are in bits.
NATS_PER_BIT = math.log(2)
REGION_METRICS: dict[str, Callable[[list[float]], Any]] = {
    "sum": sum,
    "mean": np.mean,
    "median": np.median,
    "range": np.ptp,
    "max": np.max,
    "min": np.min,
}
# For each of an experiment's sentences, the surprisal of each of its regions, in nats.
Surprisals = Sequence[Floats]


@dataclass(frozen=True)
class Experiment:
    """The items of one file, with any predictions, and how a region's surprisals are combined."""

    name: str
    source: str
    sentences: list[RegionedSentence]
    predictions: Sequence[Formula] = ()
    metric: str = "sum"

    @cached_property
    def items(self) -> dict[int | str, dict[str, int]]:
        """The index of each item's sentence in each condition."""
        items: dict[int | str, dict[str, int]] = {}
        for index, sentence in enumerate(self.sentences):
            if items.setdefault(sentence.item, {}).setdefault(sentence.condition, index) != index:
                raise InputError(
                    f"{sentence.stimulus.place}: item {sentence.item} has the condition "
                    f"{sentence.condition} twice. Give each sentence its own item and condition."
                )
        return items

    @property
    def criteria(self) -> Sequence[Formula]:
        """The predictions that an item must meet. Hu et al. (2020) leave out those of equality."""
        return [each for each in self.predictions if not each.tests_equality] or self.predictions

    def first_items(self, limit: int | None) -> "Experiment":
        kept = set(islice(self.items, limit))
        return replace(self, sentences=[each for each in self.sentences if each.item in kept])

    def locate(self, reference: Reference, owner: str) -> list[tuple[int, slice]]:
        """Return, for each item, the sentence and the regions that a reference stands for."""
        known = list(dict.fromkeys(sentence.condition for sentence in self.sentences))
        alike = [name for name in known if name.casefold() == reference.condition.casefold()]
        if not alike:
            raise InputError(
                f"{owner} names the condition {reference.condition}, which {self.source} lacks. "
                + suggestion(reference.condition, known)
            )
        condition, places = reference.condition if reference.condition in known else alike[0], []
        for item, by_condition in self.items.items():
            if condition not in by_condition:
                raise InputError(
                    f"Item {item} of {self.source} lacks the condition {condition}, which {owner} "
                    "needs. Add that sentence, or remove the item."
                )
            index = by_condition[condition]
            places.append((index, _regions(self.sentences[index], reference.region, owner)))
        return places

    def values(self, formula: Formula, surprisals: Surprisals) -> dict[Reference, Floats]:
        """Return the surprisal of each item at each region that the formula names."""
        return {
            reference: np.array([surprisals[n][at].sum() for n, at in self.locate(reference, "")])
            for reference in formula.references
        }

    def region_means(self, surprisals: Surprisals) -> Iterator[dict[str, Any]]:
        """Yield the mean over the items of each region in each condition, for a `breakdown`."""
        cells: dict[tuple[str, int, str], list[float]] = {}
        for sentence, values in zip(self.sentences, surprisals, strict=True):
            for region, value in zip(sentence.regions, values.tolist(), strict=True):
                cells.setdefault((sentence.condition, region.number, region.name), []).append(value)
        for (condition, position, name), each in cells.items():
            mean, interval = weighted_mean(np.array(each), np.ones(len(each)), np.arange(len(each)))
            names = {"name": f"{condition}: {name}", "condition": condition, "region": name}
            numbers = {"score": mean, "interval": interval, "items": len(each)}
            yield {"level": "region", **names, "position": position, **numbers}


def _regions(sentence: RegionedSentence, wanted: str, owner: str) -> slice:
    """Find a region by its name or, failing that, by its number."""
    if wanted == WHOLE_SENTENCE:
        return slice(None)
    regions, name = list(enumerate(sentence.regions)), normalize_column(wanted)
    found = [n for n, region in regions if normalize_column(region.name) == name]
    found = found or [n for n, region in regions if str(region.number) == wanted]
    if len(found) != 1:
        names = listed([f"{region.number} {region.name}" for _, region in regions], 30)
        problem = "has several times" if found else "lacks"
        raise InputError(
            f"{owner} names the region {wanted}, which item {sentence.item} {problem} "
            f"({sentence.stimulus.place}). Give a number or a name of these: {names}."
        )
    return slice(found[0], found[0] + 1)


@dataclass(frozen=True, kw_only=True)
class RegionSuite(Suite):
    """Experiments that are scored by their own predictions, if all have some, and by `contrasts`.

    Each experiment is a subset, and all subsets count equally.
    """

    experiments: list[Experiment]
    contrasts: Mapping[str, Formula]

    def __post_init__(self) -> None:
        for experiment in self.experiments:
            if not (experiment.predictions or self.contrasts):
                raise InputError(
                    f"{experiment.source} has regions, but no predictions. Say what to compute, as "
                    "in --contrast 'effect=(verb;%hard%) - (verb;%easy%)'."
                )
            formulas = [("a prediction", each) for each in experiment.predictions]
            formulas += [(f"--contrast {name}", each) for name, each in self.contrasts.items()]
            for owner, formula in formulas:
                for reference in formula.references:
                    experiment.locate(reference, owner)

    def check(self, scorer: Scorer) -> None:
        scorer.require_surprisals()
        (scorer if self.contrasts else syntaxgym_scorer(scorer)).check(self.stimuli())

    def run(self, scorer: Scorer) -> list[TaskResult]:
        """Test the predictions as SyntaxGym does, and contrasts on the surprisals of `score`."""
        results = []
        if all(experiment.predictions for experiment in self.experiments):
            theirs = syntaxgym_scorer(scorer)
            scored = self._surprisals(theirs, RegionedSentence.spaced)
            results.append(self._result(theirs, scored, self._by_predictions(scored)))
        if self.contrasts:
            scored = self._surprisals(scorer, lambda sentence: sentence)
            results += (
                self._result(scorer, scored, self._by_contrast(n, scored)) for n in self.contrasts
            )
        return results

    def _surprisals(
        self, scorer: Scorer, as_read: Callable[[RegionedSentence], RegionedSentence]
    ) -> list[tuple[Experiment, Surprisals]]:
        scored = [(experiment, list[Floats]()) for experiment in self.experiments]
        sentences = [(as_read(s), e.metric, values) for e, values in scored for s in e.sentences]
        stimuli = [sentence.stimulus for sentence, _, _ in sentences]
        texts = scorer.score_with_progress(stimuli, f"Scoring {self.name}")
        for (sentence, metric, values), text in zip(sentences, texts, strict=True):
            combine, tokens = REGION_METRICS[metric], (-text.logprobs[:, 0]).tolist()
            spans = sentence.tokens(text)
            values.append(
                np.array([combine(tokens[s.start : s.stop]) if s else 0.0 for s in spans])
            )
        return list(scored)

    def _result(
        self,
        scorer: Scorer,
        scored: Sequence[tuple[Experiment, Surprisals]],
        fields: dict[str, Any],
    ) -> TaskResult:
        """Add to a test's fields what all tests of these sentences share."""
        (experiment, surprisals), *others = scored
        if not others:
            fields["breakdown"] += experiment.region_means(surprisals)
        if scorer.method != "causal":
            fields["warnings"].append(f"with {scorer.method} scoring, a region sees later words")
        return self.result(scorer, **fields)

    def _by_predictions(self, pairs: Sequence[tuple[Experiment, Surprisals]]) -> dict[str, Any]:
        columns, warnings = [], []
        for experiment, nats in pairs:
            bits = [each / NATS_PER_BIT for each in nats]
            met = {each: each(experiment.values(each, bits)) for each in experiment.predictions}
            correct = np.all([met[each] for each in experiment.criteria], 0)
            singly = {f"prediction{n}": each for n, each in enumerate(met.values(), 1)}
            columns.append({"correct": correct, **(singly if len(met) > 1 else {})})
            if len(experiment.criteria) < len(experiment.predictions):
                warnings.append(
                    f"{experiment.name} also predicts an equality, which is not counted"
                )
        criteria = [[repr(each.steps) for each in e.criteria] for e in self.experiments]
        return self._summary(columns, "correct", criteria) | {"warnings": warnings}

    def _by_contrast(
        self, name: str, pairs: Sequence[tuple[Experiment, Surprisals]]
    ) -> dict[str, Any]:
        formula, columns = self.contrasts[name], []
        key = "correct" if formula.is_truth else "effect"
        for experiment, surprisals in pairs:
            values = experiment.values(formula, surprisals)
            named = {f"{each.region}_{each.condition}": v for each, v in values.items()}
            columns.append({key: formula(values), **named})
        fields = self._summary(columns, key, repr(formula.steps))
        return fields | {"task": f"{self.name}-{name}", "warnings": []}

    def _summary(
        self, columns: Sequence[Mapping[str, Any]], key: str, formulas: object
    ) -> dict[str, Any]:
        """Build a result's fields from each experiment's columns, of which `key` is the score."""
        rows = [
            {"subset": experiment.name, "item": item}
            | {name: float(values[n]) for name, values in own.items()}
            | {"text": experiment.sentences[min(by_condition.values())].stimulus.text}
            for experiment, own in zip(self.experiments, columns, strict=True)
            for n, (item, by_condition) in enumerate(experiment.items.items())
        ]
        is_accuracy, parts = key == "correct", [own[key].astype(float) for own in columns]
        summarize = _accuracy if is_accuracy else _mean
        subsets = [
            {"level": "subset", "name": experiment.name, **summarize([values])}
            for experiment, values in zip(self.experiments, parts, strict=True)
        ]
        weights = _equal_subsets(parts)
        terms = np.column_stack([np.concatenate(parts) * weights, weights])
        metric, groups = (
            Metric("percent" if is_accuracy else "mean", terms),
            [r["subset"] for r in rows],
        )
        return summarize(parts) | {
            "metric": "accuracy" if is_accuracy else "effect",
            "subsets": {each["name"]: each["score"] for each in subsets},
            "breakdown": subsets,
            "rows": rows,
            "items_fingerprint": value_fingerprint([self.fingerprint, formulas]),
            "_item_statistics": ItemStatistics.of(metric, groups, "suite", self.item_texts()),
        }

    def stimuli(self) -> list[Stimulus]:
        return [each.stimulus for experiment in self.experiments for each in experiment.sentences]

    def item_texts(self) -> list[list[str]]:
        return [
            [experiment.sentences[index].stimulus.joined()[0] for index in by_condition.values()]
            for experiment in self.experiments
            for by_condition in experiment.items.values()
        ]

    def size(self) -> str:
        items = counted(sum(len(experiment.items) for experiment in self.experiments), "item")
        if self.experiments[1:]:
            return f"{items} in {len(self.experiments):,} subsets"
        conditions = {sentence.condition for sentence in self.experiments[0].sentences}
        return f"{items} in {counted(len(conditions), 'condition')}"

    def contents(self) -> object:
        return [
            [
                experiment.metric,
                numbered(sentence.item for sentence in experiment.sentences).tolist(),
                [[s.condition, s.stimulus.joined(), s.ends] for s in experiment.sentences],
            ]
            for experiment in self.experiments
        ]


def _equal_subsets(parts: Sequence[Floats]) -> Floats:
    """Return the weight of each item, such that all subsets weigh the same."""
    return np.concatenate([np.full(len(part), 1 / len(part) / len(parts)) for part in parts])


def _accuracy(parts: Sequence[Floats]) -> dict[str, Any]:
    correct, counts = [part.sum() for part in parts], list(map(len, parts))
    interval = accuracy_interval(correct, counts, [1 / len(parts)] * len(parts))
    score = 100 * float(np.mean(np.divide(correct, counts)))
    return {"score": score, "interval": interval, "items": sum(counts)}


def _mean(parts: Sequence[Floats]) -> dict[str, Any]:
    values, subsets = np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))
    mean, interval = weighted_mean(values, _equal_subsets(parts), np.arange(len(values)), subsets)
    return {"score": mean, "interval": interval, "items": len(values)}


def predictions_file(file: Path, encoding: str) -> Path | None:
    """Return the JSON suite that belongs to a table: beside it, or as SyntaxGym lays them out."""
    name = Path(uncompressed_name(file)).with_suffix(".json").name
    places = (file.with_name(name), file.absolute().parent.parent / "json" / name)
    return next((each for each in places if each != file and is_syntaxgym(each, encoding)), None)


def read_experiment(
    name: str, file: Path, table: Table | None, options: SuiteOptions
) -> tuple[Experiment, str]:
    """Read a table of regions or, without one, a suite of SyntaxGym. Also say how it was read."""
    source = predictions_file(file, options.encoding) if table else file
    stored = read_syntaxgym(source, options.encoding) if source else None
    if table:
        table.require(*ITEM, advice="A contrast is computed within each item, so add that column.")
        sentences, how = read_regions(table, options.regions)
        how = f"regions, with {how}" + (f", and the predictions of {source}" if source else "")
    else:
        assert stored
        sentences, how = stored.sentences(file), "SyntaxGym's regions and predictions"
    predictions = []
    for number, written in enumerate(stored.predictions if stored else (), 1):
        predictions.append(Formula.parse(written.formula, f"Prediction {number} of {source}"))
        if not predictions[-1].is_truth:
            raise InputError(f"Prediction {number} of {source} compares nothing. Add < or > to it.")
    metric = stored.meta.metric if stored else "sum"
    experiment = Experiment(
        name, table.name if table else str(file), sentences, predictions, metric
    )
    return experiment.first_items(options.limit), how


def parse_contrasts(written: Sequence[tuple[str, str]]) -> dict[str, Formula]:
    return {name: Formula.parse(text, f"--contrast {name}") for name, text in written}
