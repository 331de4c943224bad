"""Reads the recipe that a run stored, whose paths may date from before its project was moved."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.settings import flatten

from .recipe import read_recipe, with_changes

# The keys that name files or models. A run knows those by their contents.
PATH_KEYS = (
    "init",
    "tokenizer.source",
    "distill.teachers",
    "curriculum.treebank",
    "corpus.add_from",
    "corpus.exclude",
)
_SECTIONS = ("corpus", "tokenizer", "data", "model", "objective", "distill", "curriculum", "train")


def read_stored_recipe(run: Run) -> dict[str, Any]:
    """Return the unchecked values of a run's recipe, with its paths as they are today."""
    run.require_recipe()
    values = read_recipe(run.recipe)
    for section in _SECTIONS:
        if not isinstance(values.get(section), Mapping):
            raise InputError(f"{run.recipe} has no section {section}. Restore the file.")
    return with_moved_paths(values, run)


def with_moved_paths(values: Mapping[str, Any], run: Run) -> dict[str, Any]:
    """Replace each path that is gone with the one that has kept its place relative to the run."""
    old_folder = run.record().get("folder")

    def moved(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(moved, path))
        if not (old_folder and isinstance(path, str) and Path(path).is_absolute()):
            return path
        if os.path.lexists(path) or Path(path).anchor != Path(old_folder).anchor:
            return path
        new = os.path.normpath(run.folder.resolve() / os.path.relpath(path, old_folder))
        return new if os.path.lexists(new) else path

    return with_changes(values, {key: moved(path) for key, path in paths_of(values).items()})


def paths_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a recipe's `PATH_KEYS` that are set."""
    return {key: path for key, path in flatten(values).items() if key in PATH_KEYS and path}


def stored_reading_version(recipe: Mapping[str, Any]) -> Any:
    """Return the version of the reading rules in a run's recipe. The first release stored none."""
    return flatten(recipe).get("corpus.reading_version", 1)
