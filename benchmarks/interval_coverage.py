"""How often 95% intervals hold the true value, and how often equal systems get p < 0.05.

Each case draws many test sets from a known population, whose true scores come from a very large
one. The only argument is the number of test sets.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import special

from firstwords.finetuning.tasks.metrics import class_score
from firstwords.results.stats import bootstrap
from firstwords.results.stats.estimators import accuracy_interval, correlation, rank_correlation
from firstwords.results.stats.item_statistics import Bounds, Floats, Indices, ItemStatistics, Metric


@dataclass(frozen=True)
class Case:
    """A population of test items, and a method whose models are tested on it.

    Attributes:
        skill: The log odds of a right answer or, for Spearman's correlation, its Fisher z.
        rows: The rows of each group, which share a difficulty with this `group_sd`.
        seed_sd: How much the skill varies between seeds.
        rare: The frequency of the second of two classes.
    """

    metric: str
    skill: float
    groups: int
    rows: int = 1
    group_sd: float = 0.0
    seeds: int = 1
    seed_sd: float = 0.0
    classes: int = 2
    rare: float = 0.5

    def draw(self, rng: Generator, shifts: Iterable[float]) -> list[ItemStatistics]:
        """Draw one test set, and test on it a method for each shift of the skill."""
        groups = np.repeat(np.arange(self.groups), self.rows)
        size, human = len(groups), rng.normal(size=len(groups))
        gold = (
            rng.random(size) < self.rare
            if self.classes == 2
            else rng.integers(0, self.classes, size)
        )
        shared, systems = rng.normal(0, self.group_sd, self.groups), []
        for shift in shifts:
            # Half of a group's variance is its own difficulty, and half depends on the method.
            effects = (shared + rng.normal(0, self.group_sd, self.groups))[groups] / np.sqrt(2)
            skills = self.skill + shift + effects + rng.normal(0, self.seed_sd, (self.seeds, 1))
            metrics = [self._answers(rng, skill, gold.astype(int), human) for skill in skills]
            systems.append(ItemStatistics(metrics, groups, "item", ""))
        return systems

    def _answers(self, rng: Generator, skill: Floats, gold: Indices, human: Floats) -> Metric:
        if self.metric == "spearman":
            return rank_correlation(np.sinh(skill) * human + rng.normal(size=len(human)), human)
        wrong = (gold + rng.integers(1, self.classes, len(gold))) % self.classes
        predicted = np.where(rng.random(len(gold)) < special.expit(skill), gold, wrong)
        return class_score(self.metric, gold, predicted, self.classes)

    def truth(self, shift: float) -> float:
        """Return the mean score over very many groups, and over seeds by Gaussian quadrature."""
        large = replace(self, groups=200_000, rows=1, seeds=1, seed_sd=0)
        nodes, weights = np.polynomial.hermite_e.hermegauss(7 if self.seed_sd else 1)
        systems = large.draw(np.random.default_rng(1), shift + self.seed_sd * nodes)
        return np.average([scores_of(system)[0] for system in systems], weights=weights)


def scores_of(system: ItemStatistics) -> list[float]:
    return [metric(np.ones(len(system.groups))) for metric in system.metrics]


def printed_interval(case: Case, system: ItemStatistics) -> Bounds | None:
    """Return the interval of one model's result, or of a study's mean over seeds."""
    scores, own = scores_of(system), []
    for score, metric in zip(scores, system.metrics, strict=True):
        if case.metric == "spearman":
            own.append(correlation(*metric.terms.T[1:3], by_rank=True).interval)
        elif case.metric == "accuracy" and case.rows == 1:
            own.append(accuracy_interval([metric.terms[:, 0].sum()], [case.groups], [1]))
        else:
            own.append(bootstrap.score_interval(score, replace(system, metrics=[metric])))
    if case.seeds == 1:
        return own[0]
    if all(own):
        over_seeds = bootstrap.Resampled(scores, bounds=system.metrics[0].bounds)
        return bootstrap.mean_of_intervals(over_seeds, own)
    return bootstrap.mean_interval(bootstrap.Resampled.of(scores, system))


def rates(case: Case, trials: int, gap: float = 0.3) -> tuple[float, ...]:
    """Return the true score, and the percentages of the table's other columns.

    A score that gets no interval, such as a perfect one, claims nothing and so is not a miss.
    """
    rng, truth, outcomes = np.random.default_rng(0), case.truth(0), []
    true_gap = truth - case.truth(-gap)
    for _ in range(trials):
        systems = case.draw(rng, [0, 0, -gap])
        a, equal, worse = (bootstrap.Resampled.of(scores_of(each), each) for each in systems)
        own, bounds = printed_interval(case, systems[0]), a.bounds
        (low, high), apart = own or bounds, bootstrap.difference(a, worse).interval
        assert bounds[0] <= low <= high <= bounds[1]
        is_claimed = bootstrap.difference(a, equal).p < 0.05
        outcomes.append(
            [low <= truth <= high, not own, apart[0] <= true_gap <= apart[1], is_claimed]
        )
    return truth, *100 * np.mean(outcomes, 0)


CASES = {
    "Accuracy, 200 items": Case("accuracy", 1, 200),
    "Accuracy, 50 items, near 0": Case("accuracy", -3.2, 50),
    "Accuracy, 100 items, near 100": Case("accuracy", 4, 100),
    "Accuracy, 22 items of 4 rows": Case("accuracy", 1, 22, 4, 2),
    "Accuracy, 22 items of 4 rows, near 100": Case("accuracy", 4, 22, 4, 2),
    "Accuracy, 6 groups of 30": Case("accuracy", 1, 6, 30, 1),
    "Accuracy, 8 groups of 30, near 100": Case("accuracy", 3.5, 8, 30, 1),
    "Accuracy, 200 items, 2 seeds": Case("accuracy", 1, 200, seeds=2, seed_sd=0.3),
    "Accuracy, 200 items, 3 seeds": Case("accuracy", 1, 200, seeds=3, seed_sd=0.3),
    "Accuracy, 50 items, 3 seeds, near 100": Case("accuracy", 3.5, 50, seeds=3, seed_sd=0.3),
    "F1, 100 items": Case("f1", 1, 100),
    "F1, 100 items, near 100": Case("f1", 3.5, 100),
    "F1, 100 items, near 0": Case("f1", -3, 100),
    "F1, 100 items, 10% positive": Case("f1", 2, 100, rare=0.1),
    "F1, 8 groups of 20": Case("f1", 1, 8, 20, 1),
    "Macro F1, 200 items, 10 classes": Case("f1", 1, 200, classes=10),
    "MCC, 100 items, near 0": Case("mcc", 0, 100),
    "MCC, 100 items, near 1": Case("mcc", 3.5, 100),
    "MCC, 100 items, 10% positive": Case("mcc", 2, 100, rare=0.1),
    "MCC, 8 groups of 20, 3 seeds": Case("mcc", 1, 8, 20, 1, seeds=3, seed_sd=0.3),
    "Spearman, 50 items, near 0": Case("spearman", 0, 50),
    "Spearman, 50 items": Case("spearman", 0.7, 50),
    "Spearman, 50 items, near 1": Case("spearman", 1.8, 50),
}


def main() -> None:
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("| Test | True score | Score covered | No interval | Difference covered | False claims |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, case in CASES.items():
        truth, *percentages = rates(case, trials)
        score = f"{truth:z.{2 if case.metric in ('mcc', 'spearman') else 1}f}"
        print(f"| {name} | {score} |", *(f"{each:.1f}% |" for each in percentages), flush=True)


if __name__ == "__main__":
    main()
