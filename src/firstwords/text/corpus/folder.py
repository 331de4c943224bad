"""The folder that `prepare` writes."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import write_json
from firstwords.core.fingerprints import fingerprint
from firstwords.core.version import __version__

from .lines import Tagged
from .prepared import PreparedCorpus
from .sources import SUMMARY, TAGS_SUFFIX, summary_in

FORMAT_VERSION = 1


def require_replaceable(out: Path, inputs: Sequence[Path]) -> None:
    """It may hold an earlier result of `prepare`, if that is still as it was written."""
    if held := next(
        (file for file in inputs if file.resolve().is_relative_to(out.resolve())), None
    ):
        raise InputError(f"--out {out} holds the input {held}. Give a new or empty folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a new or empty folder.")
    if _contents(out) and (summary_in(out) or {}).get("files_fingerprint") != _fingerprint(out):
        raise InputError(f"{out} holds other or edited files. Give --out a new or empty folder.")


def write_text(corpus: PreparedCorpus, folder: Path) -> None:
    """A file for each source, numbered so that their order is kept."""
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
    corpus.pass_on_word_counts(folder)


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """After all else, which it vouches for."""
    own = {"firstwords": __version__, "format_version": FORMAT_VERSION}
    write_json(folder / SUMMARY, {**own, **summary, "files_fingerprint": _fingerprint(folder)})


def move_in(made: Path, out: Path) -> None:
    """The folder itself stays, with its hidden files: a shell or git may be in it."""
    for entry in _visible(out):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for entry in _visible(made):
        entry.replace(out / entry.name)


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in sorted(folder.glob("*")) if not entry.name.startswith(".")]


def _contents(folder: Path) -> list[Path]:
    entries = _visible(folder)
    return [file for entry in entries for file in (_contents(entry) if entry.is_dir() else [entry])]


def _fingerprint(folder: Path) -> str:
    return fingerprint([file for file in _contents(folder) if file != folder / SUMMARY])
