"""Tells which files and folders are no part of a corpus, though they lie among its text."""

import re
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import uncompressed_name, visible_entries
from firstwords.core.locations import cache_folder, real_path

# These are lists of exclusions, because plain text can have any ending: .train, .en, .sw.
_FIRST_ENDINGS = (
    "7z|arrow|avi|bin|bmp|cdc|db|docx?|epub|flac|gif|heic|html?|ini|ipynb|jpe?g|json|mov|mp[34]|npy"
    "|od[st]|ogg|pdf|pkl|png|pptx?|py|rar|rtf|safetensors|svg|tar|tgz|tiff?|wav|webp|xlsx?|xml"
    "|ya?ml|zip|zst"
)
_ENDINGS = (
    _FIRST_ENDINGS,
    "eaf|exb|flextext|pfsx|textgrid|trs",  # ELAN, Praat and other annotation tools
    "lrc|sbv|smi|sub|ttml",  # subtitles that we cannot read
    "bash|bat|cfg|cmd|css|js|lock|praat|ps1|pyc|r|rmd|rproj|sbatch|sh|toml|zsh",
    r"backup|bak|crdownload|err|log(\.\d+)?|old|orig|part|swp|tmp",
    "aiff?|classes|ckpt|h5|m4a|mkv|npz|pth|rdata|rds|sav|sqlite|webm|wma",
)
_OTHER_NAMES = r"~$|^#.*#$|^(makefile|nohup\.out|requirements\.txt|slurm-[\d_]+\.out)$"
# The first bytes of PDF, PNG, JPEG, GIF and zip files, whatever their names.
_FIRST_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"PK\x03\x04")
# Pickles, scripts, XML and Praat's files too. So .pt can be Portuguese, and .pl Polish.
_SIGNATURES = (*_FIRST_SIGNATURES, b"\x80\x02", b"#!/", b"<?xml", b'File type = "ooText')
_BY_VERSION = {
    1: (re.compile(rf"\.({_FIRST_ENDINGS}|pt)$", re.IGNORECASE), _FIRST_SIGNATURES),
    2: (re.compile(rf"\.({'|'.join(_ENDINGS)})$|{_OTHER_NAMES}", re.IGNORECASE), _SIGNATURES),
}
_METADATA_NAME = re.compile(r"(0*readme|licen[cs]e|copying)(\.\w+)?|sources\.md", re.IGNORECASE)
# The records of a run, of several runs and of a study. A user's own may have the same names.
_RECORDS = ("run.json", "runs.json", "study.json")
_RESULT_SUMMARY = re.compile(rb'\s*\{\s*"task":.*"metric":', re.DOTALL)


def is_text(path: Path, version: int) -> bool:
    """Return whether a path is a file whose name and first bytes are those of corpus text."""
    names, signatures = _BY_VERSION[version]
    if names.search(uncompressed_name(path)) or not path.is_file():
        return False
    return not first_bytes(path).startswith(signatures)


def is_hidden_or_metadata(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) or bool(_METADATA_NAME.fullmatch(name))


def is_own_output(path: Path) -> bool:
    """Return whether this is a run, a study, a model, a report, a result or the cache.

    Several runs that the first release put in one folder have no common record. Each of them, their
    report and their results are then known on their own.
    """
    if not path.is_dir():
        is_table = path.suffix == ".csv"
        return is_table and bool(_RESULT_SUMMARY.match(first_bytes(path.with_suffix(".json"))))
    if path.name == "report":
        beside = visible_entries(path.parent)
        if path.with_suffix(".html") in beside or any(map(_has_record, beside)):
            return (path / "items.csv").is_file()
    is_model = (path / "config.json").is_file() and (path / "model.safetensors").is_file()
    return is_model or _has_record(path) or real_path(path) == real_path(cache_folder())


def _has_record(folder: Path) -> bool:
    return any(b'"format_version"' in first_bytes(folder / name) for name in _RECORDS)


def first_bytes(path: Path, count: int = 1000) -> bytes:
    """Return the start of a file, or nothing if there is no such file."""
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
