"""`firstwords.compare`: the difference between two systems, with its interval and p value."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstwords.core.console import say
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath, as_list
from firstwords.results.comparison import Comparison
from firstwords.results.stats.contrasts import Contrast, Resampler, compare_all
from firstwords.results.stored import SeedScores, group_by_name, stored_results
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable

from .spec import Spec

System = StrPath | Sequence[StrPath]


def compare(a: System, b: System, *, by_item: bool = False) -> Comparison:
    """Test the difference between two systems, on every task that both have a result for.

    Args:
        a: A run, a folder or file of results, several of those as the system's seeds (a list or
            a glob), or a study's condition, as in `"my_study:policy=90-10"`.
        b: The system to subtract, given in the same way.
        by_item: Resample single items. By default, related items, such as the pairs of one
            paradigm, are resampled together.

    Returns:
        For each task, A minus B, with a 95% interval and a p value from a paired bootstrap.

    Example:
        >>> row = firstwords.compare("runs/a", "runs/a").comparisons[0]
        >>> row.difference, row.p
        (0.0, 1.0)
    """
    first, second = _condition(a), _condition(b)
    if first and second:
        contrasts = list(first[0].contrasts(first[1], second[1], second[0]))
    else:
        contrasts = list(_paired(_name(a), _name(b), _results(a), _results(b)))
    return CompareSpec(_name(a), _name(b), contrasts, by_item).check_and_run()


@dataclass(frozen=True)
class CompareSpec(Spec[Comparison]):
    """A call of `compare`, with the pairs of stored results that it is to test."""

    a: str
    b: str
    contrasts: list[Contrast]
    by_item: bool

    def check(self) -> None:
        if not self.contrasts:
            raise InputError(
                f"{self.a} and {self.b} have no results in common. Test both on one suite, with "
                "the same --method and --limit. For two conditions, name the same factors."
            )

    def run(self) -> Comparison:
        return compare_all(self.contrasts, Resampler(self.by_item))


def _name(system: System) -> str:
    return ", ".join(map(str, as_list(system)))


def _condition(system: System) -> tuple[StudyTable, dict[str, str]] | None:
    """Parse `STUDY:FACTOR=LEVEL,...`, or return None if the system is not in a study."""
    text = _name(system)
    # The study's path may itself contain colons.
    for colon in re.finditer(":|$", text):
        if (study := StudyFolder(Path(text[: colon.start()]).expanduser())).exists():
            return StudyTable(study), _levels(study, text[colon.end() :])
    return None


def _levels(study: StudyFolder, chosen: str) -> dict[str, str]:
    """Parse `FACTOR=LEVEL,...`, and check it against the study's factors."""
    factors, levels = study.record["factors"], {}
    for part in chosen.split(",") if factors else ():
        factor, equals, level = (piece.strip() for piece in part.partition("="))
        if not equals:
            name = next(iter(factors))
            example = f"{study.folder}:{name}={factors[name][0]}"
            raise InputError(f"{study.folder} is a study. Name a condition, as in {example}.")
        if factor not in factors:
            raise InputError(f"The study has no factor {factor}. {suggestion(factor, factors)}")
        if level not in factors[factor]:
            raise InputError(f"{factor} has no level {level}. {suggestion(level, factors[factor])}")
        levels[factor] = level
    return levels


def _results(system: System) -> dict[str, SeedScores]:
    """Read a system's results, grouped over its seeds."""
    if condition := _condition(system):
        cells = list(condition[0].matching(condition[1]).values())
        if len(cells) != 1:
            raise InputError(f"{_name(system)} fits {len(cells)} conditions. Name every factor.")
        return cells[0]
    results = []
    for path in dict.fromkeys(p.resolve() for entry in as_list(system) for p in _paths(entry)):
        if not (found := stored_results(path)):
            raise InputError(f"{path} has no results. Test it first, with `firstwords eval`.")
        results += found
    return group_by_name(results)


def _paths(entry: StrPath) -> list[Path]:
    """Expand a path or a glob. Any of a result's files stands for its JSON summary."""
    path = Path(entry).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not matches:
        raise InputError(f"{entry} does not exist. Give a run, results, or a study's condition.")
    return [match.with_suffix(".json") if match.is_file() else match for match in matches]


def _paired(
    a: str, b: str, scores_a: Mapping[str, SeedScores], scores_b: Mapping[str, SeedScores]
) -> Iterator[Contrast]:
    """Pair the results that have the same settings.

    If each side has just one result for a task, those two are paired whatever their settings.
    """
    for task in dict.fromkeys(
        each.first["task"] for each in [*scores_a.values(), *scores_b.values()]
    ):
        ours, theirs = (
            {name: each for name, each in side.items() if each.first["task"] == task}
            for side in (scores_a, scores_b)
        )
        if len(ours) == len(theirs) == 1:
            yield Contrast(task, a, b, *ours.values(), *theirs.values())
            continue
        shared = [name for name in ours if name in theirs]
        yield from (Contrast(name, a, b, ours[name], theirs[name]) for name in shared)
        if not shared:
            say(f"{task} is left out: the two have no result for it with the same settings.")
