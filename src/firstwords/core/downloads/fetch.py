"""Downloads a data set into the cache. A failed download leaves nothing behind."""

import tarfile
import tempfile
import uuid
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from firstwords.core.cache import checksum
from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError, suggestion
from firstwords.core.files import atomic_replace, read_json_as, visible_entries, write_json
from firstwords.core.locations import StrPath, data_folders, locate

from .catalogue import DATA_SETS, DataSet

TIMEOUT_SECONDS = 60


def find_or_fetch(name: StrPath) -> Path:
    """Return a suite's path. A missing data set is downloaded if its licence is open."""
    found, known = locate(name, "eval"), DATA_SETS.get(str(name).lower())
    is_damaged = known and found == _download_folder(str(name)) and _is_damaged(found)
    if found and not is_damaged:
        return found
    if known and (known.open or is_damaged):
        return fetch(str(name))
    short = Path(name).name
    advice = f"Run `firstwords data get {short}`, give" if known else "Give"
    raise InputError(
        f"The suite {name} was not found. {advice} the path of its folder, put its files in "
        f"{data_folders('eval')[0] / short}, or set FIRSTWORDS_DATA to a folder with eval/{short}."
    )


def data_set(name: str) -> DataSet:
    """Look up a data set in the catalogue, or raise `InputError`."""
    if name.lower() not in DATA_SETS:
        raise InputError(f"There is no data set {name}. {suggestion(name, DATA_SETS)}")
    return DATA_SETS[name.lower()]


def local_copy(name: str) -> Path | None:
    """Return a data set's folder, if it is on this machine."""
    folders = (root / name.lower() for root in data_folders("eval"))
    return next((folder for folder in folders if folder.exists()), None)


def fetch(name: str) -> Path:
    """Print a data set's authors and licence, download it if needed, and return its folder."""
    entry, folder = data_set(name), _download_folder(name)
    say(f"{name}: {entry.credit}. Terms: {entry.terms}.")
    found = local_copy(name)
    if found and not (found == folder and _is_damaged(folder)):
        return found
    by_hand = f"Download it from {entry.address}, and put its files in {folder}."
    if not entry.files:
        raise InputError(f"{name} has no direct address. {by_hand}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if folder.exists() and _is_damaged(folder):
            # The user may have edited the files on purpose, so they are kept.
            aside = folder.rename(folder.with_name(f"{folder.name}.changed-{uuid.uuid4().hex[:6]}"))
            say(f"{folder} has changed since it was fetched, and is now {aside.name}.")
        if not folder.exists():
            _checksums_file(folder).unlink(missing_ok=True)
            say(f"Fetching {entry.address}")
            try:
                with atomic_replace(folder) as partial:
                    _download(entry, partial)
            except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
                reason = str(error) if type(error) is OSError else type(error).__name__
                raise FirstwordsError(
                    f"{name} could not be fetched ({reason}). {by_hand}"
                ) from None
            checksums = {file.name: checksum(file) for file in visible_entries(folder)}
            write_json(_checksums_file(folder), checksums)
    return folder


def _download_folder(name: str) -> Path:
    return data_folders("eval")[-1] / name.lower()


def _checksums_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.checksums.json")


def _is_damaged(folder: Path) -> bool:
    """Return whether fetched files have changed. Those put there by hand have no checksums."""
    if not _checksums_file(folder).exists():
        return False
    try:
        stored = read_json_as(_checksums_file(folder), dict[str, str])
        return any(checksum(folder / name) != value for name, value in stored.items())
    except (OSError, InputError):
        return True


def _download(entry: DataSet, folder: Path) -> None:
    """Download and unpack a data set, keep only its `files`, and verify their checksums."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    name = entry.address.rpartition("/")[2]
    unpack = pooch.Unzip() if name.endswith(".zip") else pooch.Untar() if ".tar" in name else None
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        pooch.retrieve(entry.address, None, name, scratch, unpack, downloader)
        for pattern in entry.files:
            files = sorted(Path(scratch).rglob(pattern))
            if not files:
                raise OSError(f"it has no {pattern}")
            for file in files:
                file.replace(folder / file.name)
    for file_name, published in entry.checksums.items():
        if pooch.file_hash(str(folder / file_name)) != published:
            raise OSError(f"{file_name} is not the file that was published")
