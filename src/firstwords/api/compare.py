"""`firstwords.compare`: the difference between two systems, with its interval and p value."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath, as_list
from firstwords.results.comparison import Comparison
from firstwords.results.pairing import SystemResults, pair_by_content
from firstwords.results.stats.contrasts import Contrast, Resampler, compare_all
from firstwords.results.stored import FoundResults, find_results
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
            paradigm, are resampled together. The rows of one `item` always are.

    Returns:
        For each task, A minus B, with a 95% interval and a p value from a paired bootstrap.

    Examples:
        >>> row = firstwords.compare("runs/a", "runs/a").comparisons[0]
        >>> row.difference, row.p
        (0.0, 1.0)
    """
    first, second = _condition(a), _condition(b)
    if first and second:
        contrasts = list(first[0].contrasts(first[1], second[1], second[0]))
        cautions = [*first[0].problems, *second[0].problems]
    else:
        contrasts, cautions = pair_by_content(_results(a), _results(b))
    return CompareSpec(_name(a), _name(b), contrasts, cautions, by_item).check_and_run()


@dataclass(frozen=True)
class CompareSpec(Spec[Comparison]):
    """A call of `compare`, with the pairs of stored results that it is to test."""

    a: str
    b: str
    contrasts: list[Contrast]
    cautions: list[str]
    by_item: bool

    def check(self) -> None:
        if not self.contrasts:
            raise InputError(
                f"{self.a} and {self.b} have no results in common. Test both on one suite, with "
                "the same --method and --limit. For two conditions, name the same factors."
                + "".join(f" {caution}" for caution in self.cautions)
            )

    def run(self) -> Comparison:
        return compare_all(self.contrasts, Resampler(self.by_item), self.cautions)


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


def _results(system: System) -> SystemResults:
    """Read a system's results, grouped over its seeds."""
    name = _name(system)
    if condition := _condition(system):
        cells = list(condition[0].matching(condition[1]).values())
        if len(cells) != 1:
            raise InputError(f"{name} fits {len(cells)} conditions. Name every factor.")
        return SystemResults(name, list(cells[0].values()), condition[0].problems)
    found = {path: each for entry in as_list(system) for path, each in _find(entry).items()}
    return SystemResults.of_seeds(name, found)


def _find(entry: StrPath) -> dict[Path, FoundResults]:
    """Read the results at a path or a glob. Any of a result's files stands for its summary."""
    path = Path(entry).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not matches:
        raise InputError(f"{entry} does not exist. Give a run, results, or a study's condition.")
    places = dict.fromkeys(m.with_suffix(".json") if m.is_file() else m for m in matches)
    # A glob may also match files that are no results, such as the runs' logs.
    found = {p: each for p in places if any(each := find_results(p)) or p.is_dir()}
    for place, each in (found or {path: FoundResults([], [])}).items():
        if not each.results:
            advice = " ".join(each.problems) or "Test it first, with `firstwords eval`."
            raise InputError(f"{place} has no results. {advice}")
    return found
