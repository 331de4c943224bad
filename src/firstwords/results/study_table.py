"""A study's results, by condition and task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from statistics import fmean

from .comparison import Comparison, StudyScore
from .stats import bootstrap
from .stats.contrasts import Contrast, DifferentItemsError, Resampler, compare_all
from .stored import SeedScores, StoredResult, stored_results
from .study_folder import Condition, StudyFolder, levels_text

SCORING_VERBS = ("finetune", "evaluate")
Column = tuple[str, str]


class StudyTable:
    """A study's saved results, with a row for each condition and a column for each task.

    Attributes:
        stages: For each column's title, the name of the stage that fills it.
        cells: For each condition, its results by the column's title.
    """

    def __init__(self, study: StudyFolder) -> None:
        self.study, self.conditions = study, study.conditions
        self._resample = Resampler()
        names = [name for name in study.record["stage_names"] if self._gives_scores(name)]
        found = [self._results(condition, names) for condition in self.conditions]
        columns = []
        for name in names:
            tasks = dict.fromkeys(task for each in found for stage, task in each if stage == name)
            # A stage that no condition has finished still gets a column.
            columns += [(name, task) for task in tasks or [name]]
        uses = Counter(task for _, task in columns)
        titles = {(s, task): task if uses[task] == 1 else f"{task} ({s})" for s, task in columns}
        self.stages = {title: stage for (stage, _), title in titles.items()}
        self.cells = [{titles[c]: SeedScores(same) for c, same in each.items()} for each in found]

    @cached_property
    def scores(self) -> list[StudyScore]:
        rows = product(zip(self.conditions, self.cells, strict=True), self.stages)
        return [self._score(condition, task, cells.get(task)) for (condition, cells), task in rows]

    @cached_property
    def comparison(self) -> Comparison:
        """Each level of a factor minus its first level, with the other factors held constant."""
        contrasts: list[Contrast] = []
        for factor in self.study.record["compare"]:
            first, *others = self.study.record["factors"][factor]
            for level in others:
                contrasts += self.contrasts({factor: level}, {factor: first})
        return compare_all(list(filter(self._is_paired, contrasts)), self._resample)

    def matching(self, wanted: dict[str, str]) -> dict[str, dict[str, SeedScores]]:
        """Return the cells of the conditions with these levels, keyed by their other levels."""
        return {
            levels_text({f: v for f, v in condition.levels.items() if f not in wanted}): cells
            for condition, cells in zip(self.conditions, self.cells, strict=True)
            if wanted.items() <= condition.levels.items()
        }

    def contrasts(
        self, a: dict[str, str], b: dict[str, str], other: "StudyTable | None" = None
    ) -> Iterator[Contrast]:
        """Pair each condition that has the levels `a` with the same one with the levels `b`.

        The second condition is looked up in the `other` study, if one is given.
        """
        cells_b = (other or self).matching(b)
        for rest, cells in self.matching(a).items():
            name = ", ".join(filter(None, [rest, levels_text(a)]))
            for task in (task for task in cells if task in cells_b.get(rest, {})):
                # A stage that both conditions share has nothing to compare.
                if cells[task] != cells_b[rest][task] or a == b:
                    yield Contrast(task, name, levels_text(b), cells[task], cells_b[rest][task])

    def _is_paired(self, contrast: Contrast) -> bool:
        """Whether both sides had the same items. They do not if a factor chooses the test set."""
        try:
            return bool(compare_all([contrast], self._resample))
        except DifferentItemsError:
            return False

    def _gives_scores(self, name: str) -> bool:
        ids = (stage for condition in self.conditions for stage in condition.stage_ids(name))
        return any(self.study.record["stages"][stage]["verb"] in SCORING_VERBS for stage in ids)

    def _results(self, condition: Condition, names: list[str]) -> dict[Column, list[StoredResult]]:
        """Read the results of a condition's finished stages, by stage name and task."""
        found: dict[Column, list[StoredResult]] = {}
        for name in names:
            for stage in condition.stage_ids(name):
                is_done = self.study.status(stage) == "finished"
                for result in stored_results(self.study.output(stage)) if is_done else ():
                    suffix = ", tuned on the test" if result.summary["sweep"] else ""
                    found.setdefault((name, result.summary["task"] + suffix), []).append(result)
        return found

    def _score(self, condition: Condition, task: str, scores: SeedScores | None) -> StudyScore:
        states = Counter(map(self.study.status, condition.stage_ids(self.stages[task])))
        failed, waiting = states["failed"], states["waiting"]
        score = StudyScore(levels=condition.levels, task=task, failed=failed, waiting=waiting)
        if not scores:
            return score
        return replace(
            score,
            metric=scores.first["metric"],
            score=scores.mean,
            interval=_mean_interval(scores, self._resample),
            spread=scores.spread,
            seeds=len(scores.by_seed),
        )


def _mean_interval(scores: SeedScores, resample: Resampler) -> tuple[float, float] | None:
    """Return the 95% interval of a mean over seeds, which covers the sampling of items too."""
    own = [result.summary["interval"] for result in scores.results]
    if not scores.by_seed[1:] and own[0]:
        return own[0][0], own[0][1]
    if all(own):
        errors = [(high - low) / 2 / bootstrap.Z for low, high in own]
        return bootstrap.mean(bootstrap.Resampled(scores.by_seed), fmean(errors)).interval
    return bootstrap.mean(resample(scores)).interval
