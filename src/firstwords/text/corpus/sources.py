"""Finds the files of a corpus, and groups them into sources."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import file_kind, read_json, unpacked_name
from firstwords.core.locations import StrPath, data_folders, locate

# What `prepare` writes beside the text.
SUMMARY, TAGS_SUFFIX = "corpus.json", ".classes"
# Named by what is excluded, because plain text comes with any ending: .train, .en, .sw.
_NOT_TEXT = re.compile(
    r"\.(7z|arrow|avi|bin|bmp|cdc|db|docx?|epub|flac|gif|heic|html?|ini|ipynb|jpe?g|json|mov"
    r"|mp[34]|npy|od[st]|ogg|pdf|pkl|png|pptx?|pt|py|rar|rtf|safetensors|svg|tar|tgz|tiff?|wav|webp"
    r"|xlsx?|xml|ya?ml|zip|zst)$",
    re.IGNORECASE,
)
_ABOUT_THE_TEXT = re.compile(r"(0*readme|licen[cs]e|copying)(\.\w+)?|sources\.md", re.IGNORECASE)
# PDF, PNG, JPEG, GIF and zip files begin so, whatever their names.
_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"PK\x03\x04")


class Source(NamedTuple):
    name: str
    files: list[Path]


def find_sources(corpus: Sequence[StrPath], by_age: bool = False) -> list[Source]:
    """Each file, folder, glob or name is a source or, if it is the only one, each thing in it.

    To be ordered `by_age`, all CHAT transcripts make up one source.
    """
    if not corpus:
        raise InputError("No corpus was given. Name a text file, or a folder of them.")
    grouped: dict[object, list[Path]] = defaultdict(list)
    seen: set[Path] = set()
    for entry in corpus:
        whole, parts = _expand(entry)
        for part, file in parts:
            is_chat = file_kind(file) == ".cha"
            # Transcripts come by the thousand, and nobody mixes them one by one.
            key = part if len(corpus) == 1 and not (is_chat and part == file) else whole
            if file.resolve() not in seen:
                grouped["transcripts" if by_age and is_chat else key].append(file)
            seen.add(file.resolve())
    names = _distinct(_name(key) if isinstance(key, Path) else str(key) for key in grouped)
    return [Source(name, files) for name, files in zip(names, grouped.values(), strict=True)]


def files_of(sources: Iterable[Source]) -> list[Path]:
    return [file for source in sources for file in source.files]


def summary_in(folder: Path) -> dict[str, Any] | None:
    """That of a folder which `prepare` wrote."""
    if not (folder / SUMMARY).is_file():
        return None
    with (folder / SUMMARY).open("rb") as file:
        is_ours = b'"firstwords"' in file.read(40)
    return read_json(folder / SUMMARY) if is_ours else None


def prepared_folders(files: Iterable[Path]) -> list[Path]:
    """Of the folders that these files lie in, those which `prepare` wrote."""
    folders = dict.fromkeys(file.parent for file in files)
    return [folder for folder in folders if summary_in(folder) is not None]


def _expand(entry: StrPath) -> tuple[Path, list[tuple[Path, Path]]]:
    """The entry's path, and each text file with the part of the entry that it is in."""
    found = locate(entry, "corpora")
    matches = [found] if found else sorted(map(Path, glob.glob(str(entry), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(
            f"The corpus {entry} does not exist. Give a text file, a folder, a glob, or the name "
            f"of a folder in {data_folders('corpora')[0]}."
        )
    skipped: list[str] = []
    tops = _inside(found, skipped) if found and found.is_dir() else matches
    parts = [(top, file) for top in tops for file in _walk(top, skipped)]
    names = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if skipped[5:] else "")
    if not parts:
        raise InputError(
            f"{entry} holds no text{f', only {names}' * bool(skipped)}. Give plain text, or .cha, "
            ".conllu, .csv, .tsv, .jsonl or .parquet files."
        )
    if skipped:
        say(f"Skipped, as hidden or not corpus text: {names}")
    return found or Path(entry), parts


def _walk(path: Path, skipped: list[str]) -> Iterator[Path]:
    if path.is_dir():
        for child in _inside(path, skipped):
            yield from _walk(child, skipped)
    elif _is_text(path):
        yield path
    else:
        skipped.append(path.name)


def _inside(folder: Path, skipped: list[str]) -> Iterator[Path]:
    is_prepared = summary_in(folder) is not None
    for child in sorted(folder.iterdir()):
        if is_prepared and child.suffix in (".json", TAGS_SUFFIX):
            continue
        # What was written inside its own corpus must not become part of it.
        if (child / "run.json").exists() or (summary_in(child) or {}).get("inside_its_corpus"):
            continue
        is_loop = child.is_symlink() and folder.resolve().is_relative_to(child.resolve())
        if child.name.startswith((".", "~$", "__MACOSX")) or _ABOUT_THE_TEXT.fullmatch(child.name):
            skipped.append(child.name)
        elif not is_loop:
            yield child


def _is_text(path: Path) -> bool:
    if _NOT_TEXT.search(unpacked_name(path)) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return not file.read(8).startswith(_SIGNATURES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _name(path: Path) -> str:
    name = path.resolve().name if path.is_dir() else Path(unpacked_name(path)).stem
    if summary_in(path.parent) is not None:
        name = re.sub(r"^\d+-", "", name)
    return re.sub(r"[^\w.-]+", "_", name).strip("._")[:60] or path.resolve().parent.name or "text"


def _distinct(names: Iterable[str]) -> list[str]:
    distinct: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for name in names:
        own = name
        while own in distinct:
            counts[name] += 1
            own = f"{name}-{counts[name] + 1}"
        distinct[own] = None
    return list(distinct)
