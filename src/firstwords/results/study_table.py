"""A study's results, by condition and task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from .comparison import Comparison, StudyScore
from .stats import bootstrap
from .stats.contrasts import Contrast, OtherItems, Resampler, compared
from .stored import SeedScores, StoredResult, stored_results
from .study_folder import Condition, StudyFolder, levels_text

SCORING_VERBS = ("finetune", "evaluate")


class StudyTable:
    """`cells` has, for each condition, its scores by task. `stages` has each task's stage."""

    def __init__(self, study: StudyFolder) -> None:
        self.study, self.conditions = study, study.conditions
        self._ids = {
            stage
            for stage, about in study.record["stages"].items()
            if about["verb"] in SCORING_VERBS
        }
        found = [self._results(condition) for condition in self.conditions]
        # A stage that no condition has finished still gets a column.
        columns = dict.fromkeys(column for results in found for column in results)
        for name in self._scoring_stages():
            tasks = [task for stage, task in columns if stage == name] or [name]
            columns |= {(name, task): columns.pop((name, task), None) for task in tasks}
        uses = Counter(task for _, task in columns)
        titles = {c: c[1] if uses[c[1]] == 1 else f"{c[1]} ({c[0]})" for c in columns}
        self.stages = {title: stage for (stage, _), title in titles.items()}
        self.cells = [{titles[c]: SeedScores(same) for c, same in each.items()} for each in found]
        self.resample = Resampler()

    @cached_property
    def scores(self) -> list[StudyScore]:
        rows = zip(self.conditions, self.cells, strict=True)
        return [
            self._score(condition, task, cells) for condition, cells in rows for task in self.stages
        ]

    @cached_property
    def comparison(self) -> Comparison:
        """Each level against its factor's first, with the other factors held still."""
        factors = self.study.record["compare"]
        contrasts = [
            contrast
            for factor in factors
            for level in self.levels(factor)[1:]
            for contrast in self.contrasts({factor: level}, {factor: self.levels(factor)[0]})
        ]
        return compared(list(filter(self._is_paired, contrasts)), self.resample)

    def levels(self, factor: str) -> list[str]:
        return self.study.record["factors"][factor]

    def matching(self, wanted: dict[str, str]) -> dict[str, dict[str, SeedScores]]:
        """The cells of the conditions with these levels, by the levels of their other factors."""
        return {
            levels_text({f: v for f, v in condition.levels.items() if f not in wanted}): cells
            for condition, cells in zip(self.conditions, self.cells, strict=True)
            if wanted.items() <= condition.levels.items()
        }

    def contrasts(
        self, a: dict[str, str], b: dict[str, str], other: "StudyTable | None" = None
    ) -> Iterator[Contrast]:
        """`b` is in the `other` study, if that is given."""
        of_b = (other or self).matching(b)
        for rest, cells in self.matching(a).items():
            name = ", ".join(filter(None, [rest, levels_text(a)]))
            for task in (task for task in cells if task in of_b.get(rest, {})):
                # A stage that both conditions share has nothing to compare.
                if cells[task] != of_b[rest][task] or a == b:
                    yield Contrast(task, name, levels_text(b), cells[task], of_b[rest][task])

    def _is_paired(self, contrast: Contrast) -> bool:
        """A factor may choose the test itself."""
        try:
            return bool(compared([contrast], self.resample))
        except OtherItems:
            return False

    def _scoring_stages(self) -> list[str]:
        used = {
            name
            for condition in self.conditions
            for stages in condition.stages.values()
            for name, ids in stages.items()
            if self._ids.intersection(ids)
        }
        return [name for name in self.study.record["stage_names"] if name in used]

    def _results(self, condition: Condition) -> dict[tuple[str, str], list[StoredResult]]:
        found: dict[tuple[str, str], list[StoredResult]] = {}
        for name in self._scoring_stages():
            for stage in stage_ids(condition, name):
                is_done = self.study.status(stage) == "finished"
                for result in stored_results(self.study.output(stage)) if is_done else ():
                    is_swept = bool(result.summary["sweep"])
                    task = result.summary["task"] + ", tuned on the test" * is_swept
                    found.setdefault((name, task), []).append(result)
        return found

    def _score(self, condition: Condition, task: str, cells: dict[str, SeedScores]) -> StudyScore:
        states = Counter(map(self.study.status, stage_ids(condition, self.stages[task])))
        score = StudyScore(
            levels=condition.levels, task=task, failed=states["failed"], waiting=states["waiting"]
        )
        if not (scores := cells.get(task)):
            return score
        return replace(
            score,
            metric=scores.first["metric"],
            score=scores.mean,
            interval=mean_interval(scores, self.resample),
            spread=scores.spread,
            seeds=len(scores.by_seed),
        )


def stage_ids(condition: Condition, name: str) -> list[str]:
    """Over its seeds. What has no seed, such as the test of a given model, counts once."""
    ids = (stage for stages in condition.stages.values() for stage in stages.get(name, ()))
    return list(dict.fromkeys(ids))


def mean_interval(scores: SeedScores, resample: Resampler) -> tuple[float, float] | None:
    """Over seeds, and over items as for a single result."""
    own = [result.summary["interval"] for result in scores.results]
    if not scores.by_seed[1:] and own[0]:
        return own[0][0], own[0][1]
    if all(own):
        errors = [(high - low) / 2 / bootstrap.Z for low, high in own]
        return bootstrap.mean(bootstrap.Resampled(scores.by_seed), fmean(errors)).interval
    return bootstrap.mean(resample(scores)[0]).interval
