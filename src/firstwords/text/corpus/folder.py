"""Writes the output folder of `prepare`."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import move_into_place, write_json
from firstwords.core.fingerprints import fingerprint
from firstwords.core.locations import real_path
from firstwords.core.version import __version__

from .lines import Tagged
from .prepared import PreparedCorpus
from .sources import FORMAT_VERSION, SUMMARY, TAGS_SUFFIX, summary_in


def require_replaceable(out: Path, inputs: Sequence[Path]) -> None:
    """Check that `out` is new, empty, or an unedited result of `prepare` without inputs."""
    inside = [file for file in inputs if file.resolve().is_relative_to(real_path(out))]
    if inside:
        raise InputError(f"--out {out} holds the input {inside[0]}. Give a new or empty folder.")
    if (out.exists() or out.is_symlink()) and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a new or empty folder.")
    if _contents(out) and not _is_unedited(out):
        raise InputError(f"{out} holds other or edited files. Give --out a new or empty folder.")


def _is_unedited(folder: Path) -> bool:
    summary = summary_in(folder)
    if not summary or any(path.is_symlink() for path in _contents(folder)):
        return False
    return summary.files_fingerprint == _fingerprint(folder)


def write_text(corpus: PreparedCorpus, folder: Path) -> None:
    """Write a text file per source, numbered to keep their order, and any word classes."""
    folder.mkdir(parents=True, exist_ok=True)
    digits = len(str(len(corpus.source_names)))
    for source, lines in groupby(corpus.lines(), lambda pair: pair[0]):
        name = f"{source + 1:0{digits}}-{corpus.source_names[source]}"
        tags, has_tags = folder / f"{name}{TAGS_SUFFIX}", False
        with (
            (folder / f"{name}.txt").open("w", encoding="utf-8", newline="\n") as text,
            tags.open("w", encoding="utf-8", newline="\n") as classes,
        ):
            for _, line in lines:
                text.write(f"{line}\n")
                classes.write(f"{line.classes}\n" if isinstance(line, Tagged) else "\n")
                has_tags |= isinstance(line, Tagged)
        if not has_tags:
            tags.unlink()
    corpus.copy_word_counts(folder)


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Write the summary. Call this last, because it records a fingerprint of the other files."""
    versions = {"firstwords": __version__, "format_version": FORMAT_VERSION}
    write_json(folder / SUMMARY, {**versions, **summary, "files_fingerprint": _fingerprint(folder)})


def replace_contents(staging: Path, out: Path) -> None:
    """Replace the contents of `out` with those of `staging`.

    The folder itself and its hidden files stay, because a shell or a git repository may be in it.
    """
    for entry in _visible(out):
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    for entry in _visible(staging):
        move_into_place(entry, out / entry.name)


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in sorted(folder.glob("*")) if not entry.name.startswith(".")]


def _contents(folder: Path) -> list[Path]:
    """Return all the files and links under a folder that are not hidden."""
    contents = []
    for entry in _visible(folder):
        contents += _contents(entry) if entry.is_dir() and not entry.is_symlink() else [entry]
    return contents


def _fingerprint(folder: Path) -> str:
    return fingerprint([file for file in _contents(folder) if file != folder / SUMMARY])
