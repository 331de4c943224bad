"""Imports the `module:name` that a setting names, but not code that came with a run or a model."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from .console import say
from .errors import InputError

# The files that mark a folder as a run or a study.
_RECORDS = ("run.json", "study.json")


def import_named(named: str, key: str) -> Any:
    """Import a user's `module:name`. `key` is the setting's name, for error messages."""
    module, _, name = named.partition(":")
    # `python` puts the working folder on the import path, but an installed command does not.
    if module not in sys.modules and not any(find_modules(module, sys.path)):
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(
            f"{key} is {named}, which cannot be imported: {error}. "
            "Put the module in the working folder or on PYTHONPATH."
        ) from None


def find_modules(module: str, path: list[str]) -> Iterator[ModuleSpec]:
    """Yield what importing a dotted name would run, from its top package down. Import nothing."""
    for part in module.split("."):
        # The bare name keeps a namespace package from looking for its parent in `sys.modules`.
        if not (spec := PathFinder.find_spec(part, path)):
            return
        path = [str(Path(folder, part)) for folder in path if Path(folder, part).is_dir()]
        yield spec


def is_stored(path: Path) -> bool:
    """Say whether a file lies in a run or a study."""
    return any(map(_has_record, path.absolute().parents))


def import_stored_code(settings: Mapping[str, Any], file: Path, trusted: bool = False) -> None:
    """Import the modules that the stored `settings` of `file` name, and say which files they are.

    A module that came with the file is refused unless it is `trusted`. One that this process has
    imported already has nothing left to run, and passes.
    """
    for key, named in _named_code(settings):
        module = named.partition(":")[0]
        specs = find_modules(module, [*sys.path, str(Path.cwd())])
        sources = [Path(spec.origin) for spec in specs if spec.origin]
        if module in sys.modules or not sources:
            continue
        received = [source for source in sources if _came_with(source, file)]
        if received and not trusted:
            raise InputError(
                f"{file} names {named} as its {key}, and that code ({received[-1]}) came with it. "
                "Read the code. If you trust it, give --trust-remote-code."
            )
        say(f"Importing {sources[-1]}, which {file} names as its {key}.")
        import_named(named, key)


def _named_code(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the value of each setting that has the form `module:name`."""
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from _named_code(part, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list):
        for part in value:
            yield from _named_code(part, key)
    elif isinstance(value, str) and value.partition(":")[2].isidentifier():
        yield key, value


def _came_with(source: Path, file: Path) -> bool:
    """Say whether code lies in the file's folder, its run or study, or a folder that holds those.

    The working folder and all above it are the user's own, unless they are that run or study.
    Paths are compared both as given and with links followed.
    """
    working, folder = Path.cwd().resolve(), file.parent
    holders = {folder.resolve()}
    for holder in {*file.absolute().parents, *folder.resolve().parents}:
        if _has_record(holder) or working in holder.resolve().parents:
            holders.add(holder.resolve())
    places = {source.resolve(), *(parent.resolve() for parent in source.absolute().parents)}
    return any(place.is_relative_to(holder) for place in places for holder in holders)


def _has_record(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _RECORDS)
