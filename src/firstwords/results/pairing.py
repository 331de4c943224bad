"""Grouping saved results into seeds, and pairing those of two systems, by their content."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from firstwords.core.errors import InputError

from .result_files import result_name
from .sameness import difference_of_tests, includes, settings_difference
from .stats.contrasts import Contrast, DifferentItemsError
from .stored import FoundResults, SeedScores, StoredResult

# Results of one task with the same test and settings, by the run, folder or file that holds them.
Seeds = dict[Path, list[StoredResult]]


@dataclass(frozen=True)
class SystemResults:
    """One side of a comparison: its results on each test, and the cautions about them."""

    name: str
    tests: list[SeedScores]
    cautions: list[str]

    @classmethod
    def of_seeds(cls, name: str, found: Mapping[Path, FoundResults]) -> "SystemResults":
        """Group the results of several places, each of which holds other seeds of the system."""
        groups: list[Seeds] = []
        for place, result in ((p, r) for p, each in found.items() for r in each.results):
            alike = (group for group in groups if _is_seed_of(result, _first(group)))
            if (group := next(alike, None)) is None:
                groups.append(group := {})
            group.setdefault(place, []).append(result)
        tests, cautions = [], [problem for each in found.values() for problem in each.problems]
        for group in groups:
            _require_one_test(group, groups)
            lacking = (place for place in found if place not in group and place.is_dir())
            cautions += [f"{p} has no result like {_first(group).path}." for p in lacking]
            kept, copies = _without_copies(group)
            tests.append(SeedScores(kept))
            cautions += copies
        return cls(name, tests, cautions)


def pair_by_content(a: SystemResults, b: SystemResults) -> tuple[list[Contrast], list[str]]:
    """Pair the two systems' results of the same test, and say what is left out.

    Results with the same name and settings are paired first. Any others are paired if there is no
    choice between partners.
    """
    tests = [(x, y) for x, y in product(a.tests, b.tests) if _may_pair(x, y)]
    pairs: list[tuple[SeedScores, SeedScores]] = []
    for needs_name, needs_settings in ((True, True), (True, False), (False, True), (False, False)):
        paired_a, paired_b = [x for x, _ in pairs], [y for _, y in pairs]
        fitting = [
            (x, y)
            for x, y in tests
            if x not in paired_a and y not in paired_b
            if not (needs_name and x.first["task"] != y.first["task"])
            if not (needs_settings and settings_difference(x.results[0], y.results[0]))
        ]
        ours, theirs = [x for x, _ in fitting], [y for _, y in fitting]
        pairs += [(x, y) for x, y in fitting if ours.count(x) == theirs.count(y) == 1]
    pairs.sort(key=lambda pair: a.tests.index(pair[0]))
    _require_a_pair_for_each_task(a, b, tests)

    contrasts, cautions = [], [*a.cautions, *b.cautions]
    for x, y in pairs:
        of_task = [s for s in (*a.tests, *b.tests) if s.first["task"] == x.first["task"]]
        title = x.first["task"] if all(s in (x, y) for s in of_task) else result_name(x.first)
        namesakes = [s for s in a.tests if result_name(s.first) == result_name(x.first)]
        if namesakes[1:]:
            title += f" ({namesakes.index(x) + 1})"
        if namesakes[1:] or x.first["task"] != y.first["task"]:
            cautions.append(f"{title} is {x.results[0].path} against {y.results[0].path}.")
        contrasts.append(Contrast(title, a.name, b.name, x, y))
    for side, system in enumerate((a, b)):
        for scores in (s for s in system.tests if s not in (pair[side] for pair in pairs)):
            has_choice = scores in (pair[side] for pair in tests)
            reason = "with the same settings" if has_choice else "of the same test"
            path, other = scores.results[0].path, (b, a)[side].name
            cautions.append(f"{path} is left out: {other} has no result {reason}.")
    return contrasts, cautions


def _first(group: Seeds) -> StoredResult:
    return next(iter(group.values()))[0]


def _is_measured_alike(a: StoredResult, b: StoredResult) -> bool:
    return a.summary["task"] == b.summary["task"] and not settings_difference(a, b)


def _is_seed_of(a: StoredResult, b: StoredResult) -> bool:
    return _is_measured_alike(a, b) and not difference_of_tests(a, b)


def _require_one_test(group: Seeds, groups: list[Seeds]) -> None:
    """Refuse seeds that have a task of one name but no test of it in common."""
    namesakes = [each for each in groups if _is_measured_alike(_first(each), _first(group))]
    folders = {place for each in namesakes for place in each if place.is_dir()}
    if not any(folders <= each.keys() for each in namesakes):
        first, second = map(_first, namesakes[:2])
        raise DifferentItemsError.between(first, second, difference_of_tests(first, second))


def _without_copies(group: Seeds) -> tuple[list[StoredResult], list[str]]:
    """Count each model once, and refuse to take the models in one folder for seeds."""
    kept: dict[StoredResult, Path] = {}
    placed = [(result, place) for place, results in group.items() for result in results]
    cautions = []
    for result, place in sorted(placed, key=lambda pair: -len(pair[0].seed_scores)):
        if original := next((each for each in kept if includes(each, result)), None):
            if not result.path.samefile(original.path):
                cautions.append(f"{result.path} repeats a model of {original.path}: it is no seed.")
        elif place in kept.values():
            files = ", ".join(each.path.name for each in group[place])
            raise InputError(
                f"{place} has several results of one test, by other models or settings: "
                f"{files}. Give one of those files, or a glob of them if they are seeds."
            )
        else:
            kept[result] = place
    return list(kept), cautions


def _may_pair(x: SeedScores, y: SeedScores) -> bool:
    """Say whether two results are of one test. Under two names, only fingerprints can show it."""
    ours, theirs = x.first, y.first
    is_renamed = "" != ours["items_fingerprint"] == theirs["items_fingerprint"]
    is_candidate = ours["task"] == theirs["task"] or is_renamed
    return is_candidate and not difference_of_tests(x.results[0], y.results[0])


def _require_a_pair_for_each_task(
    a: SystemResults, b: SystemResults, same_tests: list[tuple[SeedScores, SeedScores]]
) -> None:
    """Refuse a task that both systems have under one name, but never with the same test."""
    matched = {scores.first["task"] for pair in same_tests for scores in pair}
    for x, y in product(a.tests, b.tests):
        if x.first["task"] == y.first["task"] and x.first["task"] not in matched:
            first, second = x.results[0], y.results[0]
            raise DifferentItemsError.between(first, second, difference_of_tests(first, second))
