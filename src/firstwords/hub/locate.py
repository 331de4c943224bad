"""Finds the files of a model or tokenizer: in a run, in a folder, or on the Hub."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, StrictInt

from firstwords.core.errors import InputError
from firstwords.core.files import read_json, read_json_as
from firstwords.core.fingerprints import fingerprint, value_fingerprint
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.models.backbone import SIZE_LIMITS
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .registry import EXPORT_FORMAT_VERSION, UNIGRAM_COUNTS, is_published_layout

VOCABULARIES = ("vocab.json", "vocab.txt", "sp*.model", "sentencepiece*.model", "tokenizer.model")
TOKENIZER_FILES = ("config.json", "tokenizer*", "special_tokens*", "merges.txt", *VOCABULARIES)
# In transformers' order of preference. An index lists the shards of a large model.
WEIGHT_FILES = tuple(
    name + index
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
)
_FILE_NAME = re.compile(r"[\w. -]{1,100}")
_CRF_WEIGHTS = "decoder.safetensors"
_TOKENIZER_SETTINGS = ("special_tokens_map.json", "tokenizer_config.json")
MAX_VOCABULARY = 2**22
_Depth = Annotated[int, Field(le=SIZE_LIMITS["layers"])]
_Method = Literal["causal", "pll", "pll-word-l2r", "mntp", "enc-dec", "holistic"]


@dataclass
class _OwnSection:
    methods: Annotated[list[_Method], Field(min_length=1)] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    task: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Config:
    """The keys of config.json that are read for every class of model."""

    model_type: str | None = None
    architectures: list[str] | None = None
    auto_map: dict[str, Any] = field(default_factory=dict)
    vocab_size: Annotated[StrictInt, Field(ge=1, le=MAX_VOCABULARY)] | None = None
    num_attention_heads: PositiveInt | list[int] | None = None
    # transformers makes lists of these lengths before it builds anything.
    num_hidden_layers: _Depth | None = None
    num_labels: Annotated[int, Field(le=MAX_VOCABULARY // 4)] | None = None
    firstwords: _OwnSection = field(default_factory=_OwnSection)


@dataclass
class _AddedToken:
    content: str


@dataclass
class _TokenizerConfig:
    """The keys that are read from the files beside a tokenizer.json."""

    bos_token: str | _AddedToken | None = None
    eos_token: str | _AddedToken | None = None
    cls_token: str | _AddedToken | None = None
    sep_token: str | _AddedToken | None = None
    unk_token: str | _AddedToken | None = None
    pad_token: str | _AddedToken | None = None
    mask_token: str | _AddedToken | None = None


def model_folder(name: StrPath, with_code: bool = False) -> Path:
    """Return the local folder that has a model's files, downloading them from the Hub if needed.

    A Hub model's Python files are fetched only if `with_code` is set, or if they must be read to
    tell the variants of a published architecture apart.
    """
    run = Run(Path(name).expanduser())
    if run.exists():
        run.require_finished()
        if not (run.model / "config.json").is_file():
            raise InputError(
                f"{run.model / 'config.json'} is missing. Repeat the run's command, to export its "
                "model again."
            )
        return run.model
    patterns = [*TOKENIZER_FILES, _CRF_WEIGHTS, UNIGRAM_COUNTS]
    folder = _folder(name, [*patterns, "*.py"] if with_code else patterns)
    if is_published_layout(model_config(folder)):  # which refuses a folder that is not a model
        _folder(name, ["model*.py"])
    if not run.folder.exists():
        for weights in WEIGHT_FILES:
            if (file := _folder(name, [weights]) / weights).is_file():
                return _folder(name, _shards(file)) if file.suffix == ".json" else file.parent
    return folder


def weight_files(folder: Path) -> list[Path]:
    """Return the files that a model's weights are loaded from: one, or the shards of its index."""
    file = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if file is None:
        raise InputError(f"{folder} has no model.safetensors. Copy, download or export it again.")
    if file.suffix != ".json":
        return [file]
    shards = [folder / name for name in _shards(file)]
    if missing := next((shard for shard in shards if not shard.is_file()), None):
        raise InputError(f"{file} lists {missing.name}, which is missing. Copy the model again.")
    return shards


def _shards(index: Path) -> list[str]:
    """Return the names of the files that an index of weights lists."""
    content = read_json(index)
    weight_map = content.get("weight_map") if isinstance(content, dict) else None
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(n, str) and _FILE_NAME.fullmatch(n) for n in names):
        raise InputError(f"{index} must have a weight_map that names files beside it. Restore it.")
    return sorted(set(names))


def config_folder(name: StrPath) -> Path:
    """Return the folder that has a model's `config.json`, without fetching its weights."""
    run = Run(Path(name).expanduser())
    return model_folder(name) if run.exists() else _folder(name, ["config.json"])


def model_fingerprint(name: StrPath) -> str:
    """Hash the files that a model is loaded from: its weights, settings, tokenizer and code.

    Its path, its card, other files in its folder and the layout of its JSON have no effect.
    """
    config = model_config(name)
    # Our own exports are opened with the installed package, and not with the code in them.
    classes = {} if "firstwords" in config else config.get("auto_map") or {}
    folder = model_folder(name, with_code=bool(classes))
    vocabulary = [folder / "tokenizer.json"]
    if not vocabulary[0].is_file():
        patterns = ("merges.txt", "added_tokens.json", *VOCABULARIES)
        vocabulary = sorted({file for pattern in patterns for file in folder.glob(pattern)})
    others = [folder / each for each in ("config.json", _CRF_WEIGHTS, *_TOKENIZER_SETTINGS)]
    files = [*weight_files(folder), *vocabulary, *others, *_code_files(folder, classes)]
    return value_fingerprint(
        [read_json(f) if f.suffix == ".json" else fingerprint([f]) for f in files if f.is_file()]
    )


def _code_files(folder: Path, auto_map: Mapping[str, Any]) -> list[Path]:
    """Return the modules that a config.json names, and the siblings that they import."""
    pending = [each.partition(".")[0] for each in auto_map.values() if isinstance(each, str)]
    modules, found = {file.stem: file for file in folder.glob("*.py")}, []
    while pending:
        if file := modules.pop(pending.pop(), None):
            found.append(file)
            pending += re.findall(r"from \.(\w+) import", file.read_text("utf-8", "replace"))
    return sorted(found)


def tokenizer_fingerprint(name: StrPath) -> str:
    """Hash the tokenizer that `load_tokenizer` finds."""
    return load_tokenizer(name).fingerprint


def model_config(name: StrPath) -> dict[str, Any]:
    """Read a model's `config.json`."""
    file = config_folder(name) / "config.json"
    if not file.is_file() or not isinstance(config := read_json(file), dict):
        if file.with_name("study.json").is_file():
            raise InputError(f"{name} is a study, and this needs one model. Give one of its runs.")
        raise InputError(
            f"{name} has no config.json. Give a run, a Hugging Face folder or a Hub id."
        )
    own = config.get("firstwords")
    version = own.get("format_version") if isinstance(own, dict) else None
    if isinstance(version, int) and version > EXPORT_FORMAT_VERSION:
        raise InputError(f"{name} was made by a newer firstwords. Upgrade to open it.")
    read_json_as(file, _Config)
    return config


def load_tokenizer(name: StrPath) -> Tokenizer:
    """Load a tokenizer from a `tokenizer.json`, a run, a Hugging Face folder or a Hub id."""
    path = Path(name).expanduser()
    if path.is_file():
        return _read_tokenizer(path)
    if (run := Run(path)).exists():
        folder = run.tokenizer if (run.tokenizer / "tokenizer.json").is_file() else run.model
    else:
        folder = _folder(name, TOKENIZER_FILES)
    if (folder / "tokenizer.json").is_file():
        return _read_tokenizer(folder / "tokenizer.json")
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


def _read_tokenizer(file: Path) -> Tokenizer:
    """Read a tokenizer.json, and try it, as its library finds many faults only in use."""
    for settings in map(file.with_name, _TOKENIZER_SETTINGS):
        if settings.is_file():
            read_json_as(settings, _TokenizerConfig)
    try:
        tokenizer = Tokenizer.read(file)
        before, after = tokenizer.frame
        ids = [*before, *after, *tokenizer.encode(["a \N{SNOWMAN}"])[0].ids]
        size = tokenizer.size
    except BaseException as error:
        # The library raises plain exceptions, and on some files a panic, which is not even one.
        is_damage = type(error) in (Exception, IndexError, ValueError)
        if not (is_damage or type(error).__name__ == "PanicException"):
            raise
        raise InputError(f"{file} cannot encode text ({error}). Restore the file.") from None
    if size > MAX_VOCABULARY or max(ids) >= size:
        raise InputError(
            f"{file} has token ids beyond its vocabulary, or beyond the limit of "
            f"{MAX_VOCABULARY:,}. Restore the file."
        )
    return tokenizer


def _folder(name: StrPath, patterns: Sequence[str]) -> Path:
    """Return `name` if it is a folder. Otherwise fetch its files that match from the Hub."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    is_hub_id = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
    # `runs/typo` has the form of a Hub id, but its first part gives it away.
    if not is_hub_id or Path(path.parts[0]).exists():
        raise InputError(f"There is no folder {name}. Give a run, a model's folder or a Hub id.")

    try:
        return _download(str(name), patterns)
    except Exception as error:  # the classes of its errors change between versions
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is not a folder here, and could not be fetched from the Hugging Face Hub "
            f"({reason}). Check the name and the connection."
        ) from None


def _download(repository: str, patterns: Sequence[str]) -> Path:
    """Fetch files from the Hub. Its progress bars show only for weights that the cache lacks."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import tqdm

    class Hidden(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    are_weights = all(file.endswith((".safetensors", ".bin")) for file in patterns)
    is_slow = are_weights and not all(try_to_load_from_cache(repository, f) for f in patterns)
    bar = tqdm if is_slow else Hidden
    return Path(snapshot_download(repository, allow_patterns=list(patterns), tqdm_class=bar))
