"""Finds the files of a model or tokenizer: in a run, in a folder, or on the Hub."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import read_json
from firstwords.core.fingerprints import path_fingerprint
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .registry import EXPORT_FORMAT_VERSION

VOCABULARIES = ("vocab.*", "sp*.model", "sentencepiece*.model", "tokenizer.model")
TOKENIZER_FILES = ("config.json", "tokenizer*", "special_tokens*", "merges.txt", *VOCABULARIES)


def model_folder(name: StrPath, with_code: bool = False) -> Path:
    """Return the local folder that has a model's files, downloading them from the Hub if needed.

    A Hub model's Python files are fetched only if `with_code` is set.
    """
    run = Run(Path(name).expanduser())
    if run.exists():
        run.require_finished()
        return run.model
    patterns = [*TOKENIZER_FILES, "model*.safetensors*", "decoder.safetensors"]
    folder = _folder(name, [*patterns, "*.py"] if with_code else patterns)
    if not any(folder.glob("*.safetensors")) and not run.folder.exists():
        folder = _folder(name, ["pytorch_model*.bin*"])
    model_config(folder)  # refuses a folder that is not a model
    return folder


def config_folder(name: StrPath) -> Path:
    """Return the folder that has a model's `config.json`, without fetching its weights."""
    run = Run(Path(name).expanduser())
    return model_folder(name) if run.exists() else _folder(name, ["config.json"])


def model_fingerprint(name: StrPath) -> str:
    """Hash a model's weights, configuration and tokenizer. Its card and path have no effect."""
    return path_fingerprint(model_folder(name), (".safetensors", ".bin", ".json"))


def tokenizer_fingerprint(name: StrPath) -> str:
    """Hash the tokenizer that `load_tokenizer` finds."""
    return load_tokenizer(name).fingerprint


def model_config(name: StrPath) -> dict[str, Any]:
    """Read a model's `config.json`."""
    file = config_folder(name) / "config.json"
    if not file.is_file() or not isinstance(config := read_json(file), dict):
        raise InputError(
            f"{name} has no config.json. Give a run, a Hugging Face folder or a Hub id."
        )
    if config.get("firstwords", {}).get("format_version", 0) > EXPORT_FORMAT_VERSION:
        raise InputError(f"{name} was made by a newer firstwords. Upgrade to open it.")
    return config


def load_tokenizer(name: StrPath) -> Tokenizer:
    """Load a tokenizer from a `tokenizer.json`, a run, a Hugging Face folder or a Hub id."""
    path = Path(name).expanduser()
    if path.is_file():
        return Tokenizer.read(path)
    folder = Run(path).tokenizer if Run(path).exists() else _folder(name, TOKENIZER_FILES)
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.read(folder / "tokenizer.json")
    if not any(file for pattern in VOCABULARIES for file in folder.glob(pattern)):
        raise InputError(f"{name} has no tokenizer.json. Give a model or a tokenizer file.")

    # Older repositories have only a vocabulary, whose rules are in transformers' classes.
    from transformers import AutoTokenizer

    try:
        converted = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return Tokenizer(converted.backend_tokenizer, converted.special_tokens_map)
    except (ImportError, ValueError, AttributeError):
        raise InputError(
            f"{name} has no tokenizer.json, and transformers could not make one. If its "
            "vocabulary is SentencePiece's, run `pip install sentencepiece protobuf`."
        ) from None


def _folder(name: StrPath, patterns: Sequence[str]) -> Path:
    """Return `name` if it is a folder. Otherwise fetch its files that match from the Hub."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    is_hub_id = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
    # `runs/typo` has the form of a Hub id, but its first part gives it away.
    if not is_hub_id or Path(path.parts[0]).exists():
        raise InputError(f"There is no folder {name}. Give a run, a model's folder or a Hub id.")

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(name), allow_patterns=list(patterns)))
    except Exception as error:  # the classes of its errors change between versions
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is not a folder here, and could not be fetched from the Hugging Face Hub "
            f"({reason}). Check the name and the connection."
        ) from None
