"""A study's results, by condition and task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

from firstwords.core.errors import InputError

from .comparison import Comparison, Effect, StudyScore
from .result_files import result_name
from .sameness import settings_difference
from .stats import bootstrap
from .stats.contrasts import Contrast, Resampler, compare_all, metric_bounds
from .stats.factorial import factorial_effects
from .stats.item_statistics import Bounds
from .stored import SeedScores, StoredResult, find_results
from .study_folder import Condition, StudyFolder, levels_text

SCORING_VERBS = ("finetune", "evaluate")
Column = tuple[str, str]


class StudyTable:
    """A study's saved results, with a row for each condition and a column for each task.

    Attributes:
        stages: For each column's title, the name of the stage that fills it.
        cells: For each condition, its results by the column's title.
        problems: A sentence about each result that is left out.
    """

    def __init__(self, study: StudyFolder) -> None:
        self.study, self.conditions = study, study.conditions
        self._resample, self.problems = Resampler(), list[str]()
        names = [name for name in study.record["stage_names"] if self._gives_scores(name)]
        by_name = {name: self._read_stages(name) for name in names}
        found = [self._results(condition, by_name) for condition in self.conditions]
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
        # The tests differ if a factor chooses the test set.
        return compare_all(contrasts, self._resample, self.problems, skip_other_tests=True)

    @cached_property
    def effects(self) -> list[Effect]:
        """The main effects and interactions that involve a compared factor."""
        record, levels = self.study.record, [condition.levels for condition in self.conditions]
        cells = list(zip(levels, self.cells, strict=True))
        return factorial_effects(record["factors"], record["compare"], cells, self._resample)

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

    def _gives_scores(self, name: str) -> bool:
        ids = (stage for condition in self.conditions for stage in condition.stage_ids(name))
        return any(self.study.record["stages"][stage]["verb"] in SCORING_VERBS for stage in ids)

    def _read_stages(self, name: str) -> dict[str, dict[str, StoredResult]]:
        """Read the results of the finished stages of one name, by stage id and then by task.

        A stage may hold several results of a task, if its model was tested again by hand. The kind
        that the most stages have keeps the task's title, and any other is titled by what it is.
        """
        ids = dict.fromkeys(i for condition in self.conditions for i in condition.stage_ids(name))
        results = {}
        for stage in (stage for stage in ids if self.study.status(stage) == "finished"):
            results[stage], problems = find_results(self.study.output(stage))
            self.problems += problems
        uses = Counter(kind for each in results.values() for kind in set(map(_kind, each)))
        titled: dict[str, dict[str, StoredResult]] = {stage: {} for stage in results}
        for stage, each in results.items():
            for result in each:
                rivals = [r for r in each if r != result and _task(r) == _task(result)]
                if _kind(result) in map(_kind, rivals):
                    self.problems.append(
                        f"{result.path} is left out, as its stage has several results of that test."
                    )
                    continue
                is_usual = all(uses[_kind(result)] > uses[_kind(rival)] for rival in rivals)
                titled[stage][_task(result) if is_usual else _kind(result)] = result
        return titled

    def _results(
        self, condition: Condition, by_name: dict[str, dict[str, dict[str, StoredResult]]]
    ) -> dict[Column, list[StoredResult]]:
        """Gather a condition's results by stage name and task. Only like results are averaged."""
        found: dict[Column, list[StoredResult]] = {}
        for name, stages in by_name.items():
            for stage in condition.stage_ids(name):
                for task, result in stages.get(stage, {}).items():
                    same = found.setdefault((name, task), [])
                    if same and (unlike := _unlike(result, same[0])):
                        self.problems.append(
                            f"{result.path} is left out, being unlike the first seed's: {unlike}."
                        )
                    else:
                        same.append(result)
        return found

    def _score(self, condition: Condition, task: str, scores: SeedScores | None) -> StudyScore:
        name, results = self.stages[task], scores.results if scores else ()
        scored = {result.path.relative_to(self.study.folder).parts[1] for result in results}
        lacking: Counter[str] = Counter()
        for ids in {tuple(stages.get(name, ())) for stages in condition.stages.values()}:
            if ids and scored.isdisjoint(ids):
                states = set(map(self.study.status, ids))
                # A stage that has other tasks' results may never have been meant to have this one.
                is_lost = scores or not all(self._is_whole(stage) for stage in ids)
                if "failed" in states:
                    lacking["failed"] += 1
                elif "waiting" in states or is_lost:
                    lacking["waiting"] += 1
        failed, waiting = lacking["failed"], lacking["waiting"]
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

    def _is_whole(self, stage: str) -> bool:
        results, problems = find_results(self.study.output(stage))
        return bool(results) and not problems


def _task(result: StoredResult) -> str:
    return str(result.summary["task"]) + (", tuned on the test" if result.summary["sweep"] else "")


def _kind(result: StoredResult) -> str:
    """Describe a result by its settings, metric and items, but not by its model."""
    summary = result.summary
    items = summary["items_fingerprint"][:6] or f"{summary['items']:,}"
    return f"{result_name(summary)} ({summary['metric']}, items {items})"


def _unlike(a: StoredResult, b: StoredResult) -> str:
    """Say why two seeds' results cannot be averaged. A seed may choose its own test items."""
    metrics = a.summary["metric"], b.summary["metric"]
    other_metric = "metric {} against {}".format(*metrics) if len(set(metrics)) > 1 else ""
    return other_metric or settings_difference(a, b)


def _mean_interval(scores: SeedScores, resample: Resampler) -> Bounds | None:
    """Return the 95% interval of a mean over seeds, which covers the sampling of items too."""
    own = [result.summary["interval"] for result in scores.results]
    bounds = metric_bounds(scores.first["metric"])
    if not scores.by_seed[1:] and own[0]:
        return bootstrap.clipped(own[0], bounds)
    if all(own):
        return bootstrap.mean_of_intervals(bootstrap.Resampled(scores.by_seed, bounds=bounds), own)
    try:
        return bootstrap.mean_interval(resample(scores))
    except InputError:  # the seeds' items are lost or differ, and the seeds alone are too little
        return None
