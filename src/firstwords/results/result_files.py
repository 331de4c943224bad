"""Saving a result: a JSON summary, a CSV row per item, and the statistics that `compare` needs."""

import glob
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from filelock import SoftFileLock, Timeout

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import move_into_place, scratch_folder, write_json
from firstwords.core.fingerprints import fingerprint
from firstwords.core.tables.write import write_table

from .sameness import difference_of_tests, has_scores_of, includes, settings_difference
from .stats.item_statistics import numbered
from .stored import StoredResult
from .types import TaskResult, each_row

# The summary comes last, as a result exists once its summary does.
SUFFIXES = (".csv", ".npz", ".json")
# The same file gives another metric by default.
_OPTIONAL_METRICS = ("margin", "bits_per_byte")
# Saving takes a moment, so a lock that is held for this long was left by a killed process.
_LOCK_SECONDS = 30


def save_result(result: TaskResult, folder: Path) -> Path:
    """Save a result, and return the path of its summary.

    It replaces only an earlier copy of itself. If anything else has its name, it gets a number.
    """
    with scratch_folder(folder) as scratch, ExitStack() as stack:
        files = _write(result, scratch)
        with suppress(Timeout):  # jobs that share a folder must not choose the same name
            stack.enter_context(SoftFileLock(folder / ".saving.lock", _LOCK_SECONDS))
        summary = _place_for(StoredResult(files[".json"], _summary(result, files)), folder)
        for suffix, file in files.items():
            move_into_place(file, summary.with_suffix(suffix))
    return summary


def result_name(summary: Mapping[str, Any]) -> str:
    """Return the name of a result's files: its task, and each setting that is not the default."""
    method, temperature = summary["method"], summary["temperature"]
    parts = [
        summary["task"],
        summary["metric"] in _OPTIONAL_METRICS and summary["metric"],
        method,
        summary["reduction"] != ("mean" if method == "holistic" else "sum")
        and summary["reduction"],
        "tuned" if summary["tuned_on_test"] else temperature != 1 and f"T{temperature:g}",
        summary["word_boundary"] and "boundary",
        not summary["start_token"] and "nostart",
        summary["variant"],
        summary["limit"] and f"first{summary['limit']}",
    ]
    return "-".join(str(part) for part in parts if part)


def _write(result: TaskResult, folder: Path) -> dict[str, Path]:
    files = {suffix: folder / f"result{suffix}" for suffix in SUFFIXES}
    write_table(files[".csv"], partial(each_row, result))
    if statistics := result._item_statistics:
        # Suites number their items within each subset, so an `item` counts only within its group.
        labels = (str(row.get("item", number)) for number, row in enumerate(each_row(result)))
        items = numbered(zip(statistics.groups.tolist(), labels, strict=False))
        replace(statistics, items=items).save(files[".npz"])
    else:
        del files[".npz"]
    write_json(files[".json"], _summary(result, files))
    return files


def _summary(result: TaskResult, files: Mapping[str, Path]) -> dict[str, Any]:
    hashes = {suffix: fingerprint([file]) for suffix, file in files.items() if suffix != ".json"}
    return {**result.to_dict(), "files": hashes}


def _place_for(new: StoredResult, folder: Path) -> Path:
    """Return the summary that the new result is to replace, or else the first free name."""
    name = result_name(new.summary)
    for path in sorted(folder.glob(f"{glob.escape(name)}*.json"), key=lambda path: path.stem):
        with suppress(InputError):
            old = StoredResult.read(path)
            if result_name(old.summary) == name and _repeats(new, old):
                return path
    paths = (folder / (f"{name}.json" if n == 1 else f"{name}-{n}.json") for n in count(1))
    path = next(path for path in paths if _is_free(path, new))
    if path.stem != name:
        say(f"{folder / name}.* holds something else, which is kept. This result is {path.name}.")
    return path


def _repeats(new: StoredResult, old: StoredResult) -> bool:
    """Say whether the new result is the old one again, or the old one with more seeds.

    The scores must agree too, in case a setting that no fingerprint covers has changed them.
    """
    if settings_difference(new, old) or not has_scores_of(new, old):
        return False
    return not difference_of_tests(new, old) and includes(new, old)


def _is_free(path: Path, new: StoredResult) -> bool:
    """Say whether a name is unused, or holds only the remains of a result that lost its summary."""
    if not any(path.with_suffix(suffix).exists() for suffix in SUFFIXES):
        return True
    with suppress(InputError):
        if path.exists() and StoredResult.read(path):
            return False
    return path.with_suffix(".npz").is_file() or StoredResult(path, new.summary).is_as_saved(".csv")
