"""Loads a language model from a run, a Hugging Face folder or the Hub."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as
from firstwords.core.locations import StrPath
from firstwords.core.settings import build, validate
from firstwords.core.user_code import import_stored_code
from firstwords.models.backbone import Architecture
from firstwords.models.language_model import LanguageModel, new_model
from firstwords.models.registry import ARCHITECTURES
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .convert_architectures import CONVERTERS
from .converter import LM_HEAD, Unsupported, require_same_names
from .fallback import language_model_code, load_fallback
from .locate import config_folder, load_tokenizer, model_config, model_folder, weight_files
from .published import published_architecture, published_weights
from .registry import (
    MODEL_TYPE,
    UNIGRAM_COUNTS,
    WEIGHT_PREFIX,
    fine_tuned_head,
    is_published_layout,
)
from .size_guard import at_most


def load(model: StrPath, *, trust_remote_code: bool = False) -> LanguageModel:
    """Load a language model once, to pass it to `score` or `evaluate` many times.

    Args:
        model: A finished run, a Hugging Face folder or a Hub id.
        trust_remote_code: Whether Python code that comes with the model may run. The built-in
            architectures of firstwords never need this.

    Returns:
        The model with its tokenizer, on the CPU and in evaluation mode.

    Raises:
        InputError: If the model is missing, damaged or fine-tuned.

    Examples:
        >>> model = firstwords.load("runs/a")
        >>> len(firstwords.score(model, ["the dog sleeps", "the dogs sleep"]))
        2
    """
    config = _language_model_config(model)
    folder = model_folder(model, with_code=trust_remote_code)
    with explain_load_errors(model), torch.random.fork_rng(devices=[]):
        try:
            loaded = load_packed(folder, config, trust_remote_code)
        except Unsupported as reason:
            fallback, methods = load_fallback(folder, config, str(reason), trust_remote_code)
            loaded = _with_tokenizer(load_tokenizer(folder), fallback, methods, fallback.vocab_size)
    loaded.backbone.eval()
    return replace(loaded, unigram_counts=_unigram_counts(folder, loaded.tokenizer))


def _unigram_counts(folder: Path, tokenizer: Tokenizer) -> NDArray[np.int64] | None:
    """Read the counts of an export's corpus, unless it has none or its vocabulary has changed."""
    with suppress(InputError):  # only SLOR needs them, and it says what to do without
        counts = read_json_as(folder / UNIGRAM_COUNTS, list[Annotated[int, Field(ge=0, lt=2**48)]])
        if len(counts) == tokenizer.size:
            return np.array(counts, np.int64)
    return None


def architecture_of(model: StrPath, trusted: bool = False) -> tuple[Architecture, tuple[str, ...]]:
    """Return a model's architecture and scoring methods, without fetching its weights if it can.

    Raises `Unsupported` if none of our backbones equals the model's class.
    """
    config = _language_model_config(model)
    with explain_load_errors(model):
        folder = model_folder(model) if is_published_layout(config) else config_folder(model)
        return _architecture(folder, config, trusted)


def _language_model_config(model: StrPath) -> dict[str, Any]:
    """Read a model's config.json, and refuse a fine-tuned model."""
    if fine_tuned_head(config := model_config(model)):
        raise InputError(
            f"{model} is fine-tuned, and no longer a language model. Use it with `predict`, or "
            "with `eval` on a labelled file."
        )
    return config


@contextmanager
def explain_load_errors(model: StrPath) -> Iterator[None]:
    """Turn the many errors that a damaged or unsuitable model can raise into an `InputError`."""
    try:
        yield
    except (InputError, Unsupported):
        raise
    except KeyError as error:
        raise InputError(f"{model} lacks {error}. Copy or download it again.") from None
    except (ValueError, RuntimeError, safetensors.SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{model} cannot be opened: {reason}.") from None


def load_packed(
    folder: Path, config: Mapping[str, Any], trusted: bool, needs_lm_head: bool = True
) -> LanguageModel:
    """Load a model into one of our backbones. Raise `Unsupported` if none equals its class.

    Without `needs_lm_head`, a converted model gets a newly initialised language-model head.
    """
    architecture, methods = _architecture(folder, config, trusted)
    stored, tokenizer = read_weights(folder), load_tokenizer(folder)
    if is_published_layout(config) and not any(tokenizer.frame):  # the authors' code adds them
        tokenizer = tokenizer.framed("start" if "causal" in methods else "both")
    # A missing head, a tied table's second use, or spelling tables add under twice as much.
    with at_most(3 * sum(weight.numel() for weight in stored.values())):
        model = _with_tokenizer(tokenizer, architecture, methods, config["vocab_size"])
    fresh = model.backbone.state_dict()
    if is_published_layout(config):
        weights = published_weights(stored, fresh, needs_lm_head)
    elif converter := CONVERTERS.get(config["model_type"]):
        if not needs_lm_head:
            converted = converter.to_transformers(fresh)
            stored |= {name: w for name, w in converted.items() if name.startswith(LM_HEAD)}
        _require_no_further_layer(stored, architecture.layers)
        weights = converter.from_transformers(stored, fresh)
    else:
        ours = {
            name.removeprefix(WEIGHT_PREFIX): weight
            for name, weight in stored.items()
            if name.startswith(WEIGHT_PREFIX)
        }
        weights = model.backbone.restored_weights(ours)
        require_same_names(weights, fresh, WEIGHT_PREFIX)
    model.backbone.load_state_dict(weights)
    return model


def _require_no_further_layer(names: Iterable[str], layers: int) -> None:
    """Refuse weights with more layers than config.json says, which would be dropped in silence."""
    found = (re.search(r"\b(?:h|layers?|block)\.(\d+)\.", name) for name in names)
    if (stored := max((int(match[1]) + 1 for match in found if match), default=0)) > layers:
        raise ValueError(f"its weights have {stored} layers, and config.json has {layers}")


def _architecture(
    folder: Path, config: Mapping[str, Any], trusted: bool
) -> tuple[Architecture, tuple[str, ...]]:
    """Return the architecture and the scoring methods that a config.json describes."""
    model_type, own = config.get("model_type"), config.get("firstwords", {})
    if model_type == MODEL_TYPE:
        # A built-in architecture comes from the installed package, never from the folder's copy.
        import_stored_code({"model": own["model"]}, folder / "config.json", trusted)
        with _naming_config(folder):
            settings = {key: own["model"][key] for key in ("kind", "layers", "width", "heads")}
            kinds = Annotated[Architecture, ARCHITECTURES]
            return validate(kinds, settings | own["model"], "model"), tuple(own["methods"])
    if is_published_layout(config):
        names = list(read_weights(folder))
        with _naming_config(folder):
            return published_architecture(folder, config, names)
    if model_type not in CONVERTERS:
        raise Unsupported(f"it is of the type {model_type}")
    if not own and language_model_code(config):
        raise Unsupported("it comes with code of its own")
    converter = CONVERTERS[model_type]
    with _naming_config(folder):
        architecture = build(converter.architecture, converter.settings(config))
    return architecture, tuple(own.get("methods", converter.methods))


@contextmanager
def _naming_config(folder: Path) -> Iterator[None]:
    """Put the file's name before a message about one of its settings."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{folder / 'config.json'} lacks {error}. Restore the file.") from None
    except InputError as error:
        raise InputError(f"{folder / 'config.json'}: {error}") from None


def _with_tokenizer(
    tokenizer: Tokenizer, architecture: Architecture, methods: tuple[str, ...], vocab_size: int
) -> LanguageModel:
    """Build the architecture, and pair it with the tokenizer."""
    # Some published tokenizers have added tokens that their models lack, and never meet.
    if vocab_size and (needed := max(tokenizer.backend.get_vocab(False).values()) + 1) > vocab_size:
        raise ValueError(f"its tokenizer has {needed:,} entries, and its model only {vocab_size:,}")
    framed = tokenizer.framed("start") if methods[0] == "causal" else tokenizer
    model = new_model(architecture, framed, methods, vocab_size)
    return replace(model, expects_start_token=bool(tokenizer.frame[0]))


def _read_pickled(file: Path) -> dict[str, Tensor]:
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle can raise anything
        weights = None
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise ValueError(f"{file.name} is damaged, or holds more than weights")
    return weights


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Read a folder's state dict from its `weight_files`."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(folder):
        if file.suffix == ".safetensors":
            weights |= safetensors.torch.load_file(file)
        else:
            weights |= _read_pickled(file)
    return weights
