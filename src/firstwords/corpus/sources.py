"""Finds the files of a corpus."""

import glob
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..console import say
from ..errors import InputError
from ..locations import StrPath, locate, shelves

# Named by what is excluded, because plain text comes with any ending: .train, .en, .sw.
NOT_PLAIN_TEXT = re.compile(
    r"\.(7z|arrow|bin|bz2|cha|conllu|csv|docx?|epub|gif|gz|html?|ipynb|jpe?g|jsonl?|mp[34]|npy|odt"
    r"|parquet|pdf|png|py|rtf|safetensors|svg|tar|tsv|wav|xlsx?|xml|xz|ya?ml|zip|zst)$",
    re.IGNORECASE,
)


def find_sources(corpus: Sequence[StrPath]) -> list[Path]:
    """The text files that these files, folders, globs and names stand for, each once."""
    if not corpus:
        raise InputError("No corpus was given. Name a text file, or a folder of them.")
    files = {path.resolve(): path for entry in corpus for path in _expand(entry)}
    return list(files.values())


def fingerprint(files: Sequence[Path]) -> str:
    """Depends on the files' bytes and order, and not on where they are."""
    digest = hashlib.sha256()
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()[:16]


def _expand(entry: StrPath) -> list[Path]:
    found = locate(entry, "corpora")
    matches = [found] if found else sorted(map(Path, glob.glob(str(entry), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(
            f"The corpus {entry} does not exist. Give a text file, a folder, a glob, or the name "
            f"of a folder in {shelves('corpora')[0]}."
        )
    files = [file for match in matches for file in _walk(match)]
    plain = [file for file in files if not NOT_PLAIN_TEXT.search(file.name)]
    skipped = [file.name for file in files if NOT_PLAIN_TEXT.search(file.name)]
    names = ", ".join(skipped[:5]) + (f" and {len(skipped) - 5} more" if skipped[5:] else "")
    if not plain:
        only = f", only {names}" if skipped else ""
        raise InputError(f"{entry} holds no plain text{only}. Save the text as .txt files.")
    if skipped:
        say(f"Skipped, as not plain text: {names}")
    return plain


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        # A run written inside its corpus must not become part of it.
        if not child.name.startswith(".") and not (child / "run.json").exists():
            yield from _walk(child)
