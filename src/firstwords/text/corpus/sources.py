"""Finds the files of a corpus, and groups them into sources."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from firstwords.core.console import say
from firstwords.core.downloads.fetch import locate_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_json_as, uncompressed_name
from firstwords.core.locations import StrPath, data_folders, locate, real_path

from .not_text import first_bytes, is_hidden_or_metadata, is_own_output, is_text
from .settings import READING_VERSION, SplittingSettings

# What `prepare` writes beside the text.
SUMMARY, TAGS_SUFFIX = "corpus.json", ".classes"
FORMAT_VERSION = 1
NAMES_SHOWN = 5


@dataclass(frozen=True)
class StoredSettings:
    """Those settings of a prepared folder that later commands take over."""

    language: str = SplittingSettings.language
    rewrite: str | None = None


@dataclass(frozen=True)
class StoredSummary:
    """What later commands use of a prepared folder's `corpus.json`."""

    format_version: int = FORMAT_VERSION
    settings: StoredSettings = field(default_factory=StoredSettings)
    inside_its_corpus: bool = False
    files_fingerprint: str | None = None


class Source(NamedTuple):
    """A named group of files: the unit that `mix` weights and that curricula can order."""

    name: str
    files: list[Path]


def find_sources(
    corpus: Sequence[StrPath], by_age: bool = False, version: int = READING_VERSION
) -> list[Source]:
    """Resolve files, folders, globs and corpus names to sources.

    Each entry is one source. If there is only one entry, each file or folder in it is a source,
    except that its CHAT transcripts stay together, because there may be thousands. With `by_age`,
    all transcripts form a single source so that they can be sorted. `version` is that of the
    reading rules, which decide which files count.
    """
    if not corpus:
        raise InputError("No corpus was given. Name a text file, or a folder of them.")
    grouped: dict[object, list[Path]] = defaultdict(list)
    seen: set[Path] = set()
    # The shell's `texts/*` names a run too, once one has been written there.
    texts = [entry for entry in corpus if version == 1 or not _names_own_output(entry)]
    if texts and (passed := [str(entry) for entry in corpus if entry not in texts]):
        say(f"Skipped, as written by firstwords: {some_of(passed)}")
        corpus = texts
    for entry in corpus:
        whole, parts = _expand(entry, version)
        for part, file in parts:
            is_chat = format_suffix(file) == ".cha"
            key = part if len(corpus) == 1 and not (is_chat and part == file) else whole
            if file.resolve() not in seen:
                grouped["transcripts" if by_age and is_chat else key].append(file)
            seen.add(file.resolve())
    names = _distinct(_name(key) if isinstance(key, Path) else str(key) for key in grouped)
    return [Source(name, files) for name, files in zip(names, grouped.values(), strict=True)]


def files_of(sources: Iterable[Source]) -> list[Path]:
    return [file for source in sources for file in source.files]


def some_of(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def summary_in(folder: Path) -> StoredSummary | None:
    """Return the summary of a folder that `prepare` wrote, or `None` for any other folder."""
    if b'"firstwords"' not in first_bytes(folder / SUMMARY, 40):
        return None
    summary = read_json_as(folder / SUMMARY, StoredSummary)
    if summary.format_version > FORMAT_VERSION:
        raise InputError(f"{folder} was prepared by a newer firstwords. Upgrade to open it.")
    return summary


def prepared_folders(files: Iterable[Path]) -> list[Path]:
    """Return those parent folders of the files that `prepare` wrote."""
    folders = dict.fromkeys(file.parent for file in files)
    return [folder for folder in folders if summary_in(folder) is not None]


def _names_own_output(entry: StrPath) -> bool:
    found = locate(entry, "corpora")
    return found is not None and is_own_output(found)


def _expand(entry: StrPath, version: int) -> tuple[Path, list[tuple[Path, Path]]]:
    """Return an entry's path, and each text file paired with the top-level item that holds it."""
    found = locate_or_fetch(entry, "corpora")
    matches = [found] if found else sorted(map(Path, _glob(str(entry), version)))
    if not matches:
        raise InputError(
            f"The corpus {entry} does not exist. Give a text file, a folder, a glob, or the name "
            f"of a folder in {data_folders('corpora')[0]}."
        )
    if version >= 2 and found and is_own_output(found):
        raise InputError(f"{entry} is a run, a model or a result, and not text. Give the corpus.")
    walk = _Walk(version)
    try:
        if not found:
            roots = walk.matches(Path(entry), matches)
        else:
            roots = walk.children(found) if found.is_dir() else iter(matches)
        parts = [(root, file) for root in roots for file in walk.files(root)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    skipped = {"hidden or not corpus text": walk.not_text, "written by firstwords": walk.own}
    if not parts:
        names = some_of([path.name for paths in skipped.values() for path in paths])
        raise InputError(
            f"{entry} holds no text{f', only {names}' if names else ''}. Give plain text, "
            "subtitles, or .cha, .conllu, .csv, .tsv, .jsonl or .parquet files."
        )
    for reason, paths in skipped.items():
        if paths:
            say(f"Skipped, as {reason}: {some_of([path.name for path in dict.fromkeys(paths)])}")
    return found or Path(entry), parts


def _glob(pattern: str, version: int) -> set[str]:
    """Match a glob. `**` enters each folder once, where Python's goes round a cycle of links."""
    parts = Path(pattern).parts
    if version == 1 or "**" not in parts:
        return set(glob.glob(pattern, recursive=True))  # noqa: PTH207
    here, matches, visited = parts.index("**"), set[str](), set[Path]()
    for top in _glob(str(Path(*parts[:here])), version):
        for folder, inside, _ in os.walk(top, followlinks=True):
            visited.add(real_path(Path(folder)))
            visible = sorted(name for name in inside if not name.startswith("."))
            inside[:] = [name for name in visible if real_path(Path(folder, name)) not in visited]
            matches |= _glob(str(Path(glob.escape(folder), *parts[here + 1 :] or "*")), version)
    return matches


class _Walk:
    """Finds the text files under folders, and lists what it skips in `not_text` and `own`."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.not_text: list[Path] = []
        self.own: list[Path] = []
        self._visited: set[Path] = set()

    def files(self, path: Path) -> Iterator[Path]:
        if path.is_dir():
            for child in self.children(path):
                yield from self.files(child)
        elif is_text(path, self.version):
            yield path
        else:
            self.not_text.append(path)

    def children(self, folder: Path) -> Iterator[Path]:
        """Yield the entries that may hold text, unless links have led to this folder before."""
        if (real := real_path(folder)) in self._visited:
            return
        self._visited.add(real)
        is_prepared = summary_in(folder) is not None
        for child in sorted(folder.iterdir()):
            if is_prepared and child.suffix in (".json", TAGS_SUFFIX):
                continue
            leads_back = child.is_symlink() and real.is_relative_to(real_path(child))
            if self._admits(child) and not leads_back:
                yield child

    def matches(self, pattern: Path, matches: list[Path]) -> Iterator[Path]:
        """Yield a glob's matches, but for those that its wildcards found in our own output."""
        fixed = len(list(takewhile(lambda part: glob.escape(part) == part, pattern.parts)))
        for match in matches:
            found = [path for path in [*match.parents[::-1], match] if len(path.parts) > fixed]
            if self.version == 1 or not any(map(self._is_own, found)):
                yield match

    def _admits(self, path: Path) -> bool:
        if is_hidden_or_metadata(path.name):
            self.not_text.append(path)
            return False
        return not self._is_own(path)

    def _is_own(self, path: Path) -> bool:
        """Say whether this was written into its own corpus, of which it must not become a part."""
        is_own = (path / "run.json").exists() or (self.version >= 2 and is_own_output(path))
        summary = None if is_own else summary_in(path)
        if is_own := is_own or (summary is not None and summary.inside_its_corpus):
            self.own.append(path)
        return is_own


def _name(path: Path) -> str:
    """Derive a source's name from its path, without the number that `prepare` puts in front."""
    name = path.resolve().name if path.is_dir() else Path(uncompressed_name(path)).stem
    if summary_in(path.parent) is not None:
        name = re.sub(r"^\d+-", "", name)
    return re.sub(r"[^\w.-]+", "_", name).strip("._")[:60] or path.resolve().parent.name or "text"


def _distinct(names: Iterable[str]) -> list[str]:
    """Make names unique by appending -2, -3 and so on."""
    distinct: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in distinct:
            counts[name] += 1
            candidate = f"{name}-{counts[name] + 1}"
        distinct[candidate] = None
    return list(distinct)
