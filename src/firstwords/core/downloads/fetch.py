"""Downloads a data set into the cache. A failed download leaves nothing behind."""

import hashlib
import tarfile
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock

from firstwords.core.cache import checksum
from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError, suggestion
from firstwords.core.files import atomic_replace, read_json_as, write_json
from firstwords.core.locations import DataKind, StrPath, data_folders, locate

from .catalogue import DATA_SETS, HUB, DataSet

TIMEOUT_SECONDS = 60
_may_download = ContextVar("may_download", default=True)


class DownloadError(FirstwordsError):
    """A data set could not be downloaded whole."""


@contextmanager
def no_downloads(applies: bool = True) -> Iterator[None]:
    """Have a set that would be fetched on first use count as missing, as a dry run needs."""
    earlier = _may_download.set(not applies)
    try:
        yield
    finally:
        _may_download.reset(earlier)


def locate_or_fetch(name: StrPath, kind: DataKind) -> Path | None:
    """Do as `locate`, but first download a known set that is missing and open, or is damaged."""
    found, known = locate(name, kind), DATA_SETS.get(str(name).lower())
    whole, *inside = Path(name).parts or ("",)
    if inside and not found and whole.lower() in DATA_SETS and locate_or_fetch(whole, kind):
        return locate(name, kind)  # a file of a known set, such as syntaxgym/json/cleft.json
    if not (known and known.kind == kind):
        return found
    if found:
        is_damaged = found == _download_folder(str(name)) and _is_damaged(found)
        return fetch(str(name)) if is_damaged else found
    if known.instructions:
        raise InputError(f"{name} is gated. {_by_hand(str(name))}")
    if known.open and not _may_download.get():
        raise InputError(
            f"{name} is fetched on first use. To plan with it, run `firstwords data get {name}`."
        )
    return fetch(str(name)) if known.open else None


def find_or_fetch(name: StrPath) -> Path:
    """Return a suite's path, and download it first if `locate_or_fetch` does."""
    if found := locate_or_fetch(name, "eval"):
        return found
    short = Path(name).name
    advice = f"Run `firstwords data get {short}`, give" if short.lower() in DATA_SETS else "Give"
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
    folders = (root / name.lower() for root in data_folders(data_set(name).kind))
    return next((folder for folder in folders if folder.exists()), None)


def fetch(name: str) -> Path:
    """Print a data set's authors and licence, download it if needed, and return its folder."""
    entry, folder = data_set(name), _download_folder(name)
    say(f"{name}: {entry.credit}. Terms: {entry.terms}.")
    found = local_copy(name)
    if found and not (found == folder and _is_damaged(folder)):
        return found
    if not entry.can_be_fetched:
        raise InputError(f"{name} has no direct address. {_by_hand(name)}")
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
                raise DownloadError(
                    f"{name} could not be fetched ({reason}). Check the connection and try again, "
                    f"or get it by hand. {_by_hand(name)}"
                ) from None
            files = filter(Path.is_file, folder.rglob("*"))
            checksums = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
            write_json(_checksums_file(folder), checksums)
    return folder


def _by_hand(name: str) -> str:
    entry = data_set(name)
    steps = entry.instructions or f"Download it from {entry.address}"
    return f"{steps}, and put its files in {_download_folder(name)}."


def _download_folder(name: str) -> Path:
    return data_folders(data_set(name).kind)[-1] / name.lower()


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
    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        if entry.revision:
            _download_from_hub(entry, scratch)
        elif not entry.blobs:
            _download_file(entry.address, scratch)
        for path, blob in entry.blobs.items():
            target = (scratch if entry.files else folder) / path
            _download_file(entry.address + path, target.parent, blob)
        for pattern in entry.files:
            files = sorted(filter(Path.is_file, scratch.rglob(pattern)))
            if not files:
                raise OSError(f"it has no {pattern}")
            for file in files:
                target = folder.joinpath(*file.parts[-entry.depth :])
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
    for file_name, published in entry.checksums.items():
        if hashlib.sha256((folder / file_name).read_bytes()).hexdigest() != published:
            raise OSError(f"{file_name} is not the file that was published")


def _download_file(url: str, folder: Path, blob: str = "") -> None:
    """Download one file into a folder, check its git object id, and unpack it if it is packed."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    name, downloader = url.rpartition("/")[2], pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    file = Path(pooch.retrieve(url, None, name, folder, downloader=downloader))
    if blob and _git_blob_id(file.read_bytes()) != blob:
        raise OSError(f"{name} is not the file that was published")
    unpack = pooch.Unzip() if name.endswith(".zip") else pooch.Untar() if ".tar" in name else None
    if unpack:
        unpack(str(file), "download", None)


def _git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _download_from_hub(entry: DataSet, folder: Path) -> None:
    """Download with the Hub's own client, which checks sizes and has the user's token."""
    from huggingface_hub import HfApi, errors
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    api, repository = HfApi(), entry.address.removeprefix(HUB)
    where: dict[str, Any] = {"repo_type": "dataset", "revision": entry.revision}
    disable_progress_bars("huggingface_hub")
    try:
        # Unlike these two, `snapshot_download` takes a failed connection for an empty repository.
        for path in api.list_repo_files(repository, **where):
            if any(fnmatch(path, pattern) for pattern in entry.files):
                api.hf_hub_download(repository, path, local_dir=folder, **where)
    except (errors.GatedRepoError, errors.RepositoryNotFoundError):
        raise OSError(
            "the Hub refused: accept any terms on its page, and run `hf auth login`"
        ) from None
    except Exception as error:  # the classes of its errors change between versions
        raise OSError(str(error).strip().partition("\n")[0].rstrip(".")) from None
    finally:
        enable_progress_bars("huggingface_hub")
