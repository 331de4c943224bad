"""`firstwords.compare`."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from firstwords.core.console import say
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath, as_list
from firstwords.results.comparison import Comparison
from firstwords.results.stats.contrasts import Contrast, Resampler, compared
from firstwords.results.stored import SeedScores, gathered, stored_results
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable

System = StrPath | Sequence[StrPath]


def compare(a: System, b: System, *, by_item: bool = False) -> Comparison:
    """Test the difference between two systems, on every task that both have a result for.

    A system is a run, a folder or file of results, several of those as its seeds (a list or a
    glob), or a study's condition, as in `my_study:policy=90-10`.
    """
    first, second = _condition(a), _condition(b)
    if first and second:
        contrasts = list(first[0].contrasts(first[1], second[1], second[0]))
    else:
        contrasts = list(_paired(_name(a), _name(b), _results(a), _results(b)))
    if not contrasts:
        raise InputError(
            f"{_name(a)} and {_name(b)} have no results in common. Test both on one suite, with "
            "the same --method and --limit. Of two conditions, name the same factors."
        )
    return compared(contrasts, Resampler(by_item))


def _name(system: System) -> str:
    return ", ".join(map(str, as_list(system)))


def _condition(system: System) -> tuple[StudyTable, dict[str, str]] | None:
    text = _name(system)
    cuts = [n for n, character in enumerate(f"{text}:") if character == ":"]
    studies = ((StudyFolder(Path(text[:n]).expanduser()), text[n + 1 :]) for n in cuts)
    study, chosen = next(((s, rest) for s, rest in studies if s.exists()), (None, ""))
    if study is None:
        return None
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
    return StudyTable(study), levels


def _results(system: System) -> dict[str, SeedScores]:
    if condition := _condition(system):
        cells = list(condition[0].matching(condition[1]).values())
        if len(cells) != 1:
            raise InputError(f"{_name(system)} is {len(cells)} conditions. Name every factor.")
        return cells[0]
    results = []
    for place in dict.fromkeys(p.resolve() for entry in as_list(system) for p in _places(entry)):
        if not (found := stored_results(place)):
            raise InputError(f"{place} has no results. Test it first, with `firstwords eval`.")
        results += found
    return gathered(results)


def _places(entry: StrPath) -> list[Path]:
    path = Path(entry).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not matches:
        raise InputError(f"{entry} does not exist. Give a run, results, or a study's condition.")
    return [match.with_suffix(".json") if match.is_file() else match for match in matches]


def _paired(
    a: str, b: str, of_a: Mapping[str, SeedScores], of_b: Mapping[str, SeedScores]
) -> Iterator[Contrast]:
    """Like with like or, where each has one result for a task, whatever their methods."""
    for task in dict.fromkeys(each.first["task"] for each in [*of_a.values(), *of_b.values()]):
        ours, theirs = (
            {name: each for name, each in side.items() if each.first["task"] == task}
            for side in (of_a, of_b)
        )
        if len(ours) == len(theirs) == 1:
            yield Contrast(task, a, b, *ours.values(), *theirs.values())
            continue
        shared = [name for name in ours if name in theirs]
        yield from (Contrast(name, a, b, ours[name], theirs[name]) for name in shared)
        if not shared:
            say(f"{task} is left out: the two have no result for it with the same settings.")
