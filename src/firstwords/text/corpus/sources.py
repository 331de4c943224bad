"""Finds the files of a corpus, and groups them into sources."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_json, uncompressed_name
from firstwords.core.locations import StrPath, data_folders, locate

# What `prepare` writes beside the text.
SUMMARY, TAGS_SUFFIX = "corpus.json", ".classes"
# A list of exclusions, because plain text can have any extension: .train, .en, .sw.
_NOT_TEXT = re.compile(
    r"\.(7z|arrow|avi|bin|bmp|cdc|db|docx?|epub|flac|gif|heic|html?|ini|ipynb|jpe?g|json|mov"
    r"|mp[34]|npy|od[st]|ogg|pdf|pkl|png|pptx?|pt|py|rar|rtf|safetensors|svg|tar|tgz|tiff?|wav|webp"
    r"|xlsx?|xml|ya?ml|zip|zst)$",
    re.IGNORECASE,
)
_METADATA_NAME = re.compile(r"(0*readme|licen[cs]e|copying)(\.\w+)?|sources\.md", re.IGNORECASE)
# The first bytes of PDF, PNG, JPEG, GIF and zip files, whatever their names.
_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"PK\x03\x04")


class Source(NamedTuple):
    """A named group of files: the unit that `mix` weights and that curricula can order."""

    name: str
    files: list[Path]


def find_sources(corpus: Sequence[StrPath], by_age: bool = False) -> list[Source]:
    """Resolve files, folders, globs and corpus names to sources.

    Each entry is one source. If there is only one entry, each file or folder in it is a source,
    except that its CHAT transcripts stay together, because there may be thousands. With `by_age`,
    all transcripts form a single source so that they can be sorted.
    """
    if not corpus:
        raise InputError("No corpus was given. Name a text file, or a folder of them.")
    grouped: dict[object, list[Path]] = defaultdict(list)
    seen: set[Path] = set()
    for entry in corpus:
        whole, parts = _expand(entry)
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


def summary_in(folder: Path) -> dict[str, Any] | None:
    """Return the summary of a folder that `prepare` wrote, or `None` for any other folder."""
    if not (folder / SUMMARY).is_file():
        return None
    with (folder / SUMMARY).open("rb") as file:
        is_summary = b'"firstwords"' in file.read(40)
    return read_json(folder / SUMMARY) if is_summary else None


def prepared_folders(files: Iterable[Path]) -> list[Path]:
    """Return those parent folders of the files that `prepare` wrote."""
    folders = dict.fromkeys(file.parent for file in files)
    return [folder for folder in folders if summary_in(folder) is not None]


def _expand(entry: StrPath) -> tuple[Path, list[tuple[Path, Path]]]:
    """Return an entry's path, and each text file paired with the top-level item that holds it."""
    found = locate(entry, "corpora")
    matches = [found] if found else sorted(map(Path, glob.glob(str(entry), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(
            f"The corpus {entry} does not exist. Give a text file, a folder, a glob, or the name "
            f"of a folder in {data_folders('corpora')[0]}."
        )
    skipped: list[str] = []
    roots = _children(found, skipped) if found and found.is_dir() else matches
    parts = [(root, file) for root in roots for file in _walk(root, skipped)]
    names = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if skipped[5:] else "")
    if not parts:
        only = f", only {names}" if skipped else ""
        formats = "plain text, or .cha, .conllu, .csv, .tsv, .jsonl or .parquet files"
        raise InputError(f"{entry} holds no text{only}. Give {formats}.")
    if skipped:
        say(f"Skipped, as hidden or not corpus text: {names}")
    return found or Path(entry), parts


def _walk(path: Path, skipped: list[str]) -> Iterator[Path]:
    """Yield the text files under `path`, and append the names of other files to `skipped`."""
    if path.is_dir():
        for child in _children(path, skipped):
            yield from _walk(child, skipped)
    elif _is_text(path):
        yield path
    else:
        skipped.append(path.name)


def _children(folder: Path, skipped: list[str]) -> Iterator[Path]:
    """Yield the entries of a folder that may hold text.

    Runs and prepared folders that were written inside their own corpus must not become part of it.
    """
    is_prepared = summary_in(folder) is not None
    for child in sorted(folder.iterdir()):
        if is_prepared and child.suffix in (".json", TAGS_SUFFIX):
            continue
        if (child / "run.json").exists() or (summary_in(child) or {}).get("inside_its_corpus"):
            continue
        is_loop = child.is_symlink() and folder.resolve().is_relative_to(child.resolve())
        if child.name.startswith((".", "~$", "__MACOSX")) or _METADATA_NAME.fullmatch(child.name):
            skipped.append(child.name)
        elif not is_loop:
            yield child


def _is_text(path: Path) -> bool:
    if _NOT_TEXT.search(uncompressed_name(path)) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return not file.read(8).startswith(_SIGNATURES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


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
