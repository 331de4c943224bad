"""Loads a language model from a run, a Hugging Face folder or the Hub."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import build
from firstwords.models.backbone import Architecture
from firstwords.models.language_model import LanguageModel, new_model
from firstwords.models.registry import ARCHITECTURES

from .convert_architectures import CONVERTERS
from .converter import LM_HEAD, Unsupported
from .fallback import language_model_code, load_fallback
from .locate import config_folder, load_tokenizer, model_config, model_folder
from .registry import MODEL_TYPE, WEIGHT_PREFIX, fine_tuned_head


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

    Example:
        >>> model = firstwords.load("runs/a")
        >>> len(firstwords.score(model, ["the dog sleeps", "the dogs sleep"]))
        2
    """
    config = _language_model_config(model)
    folder = model_folder(model, with_code=trust_remote_code)
    with explain_load_errors(model), torch.random.fork_rng(devices=[]):
        try:
            loaded = load_packed(folder, config)
        except Unsupported as reason:
            fallback, methods = load_fallback(folder, config, str(reason), trust_remote_code)
            loaded = _with_tokenizer(folder, fallback, methods, fallback.vocab_size)
    loaded.backbone.eval()
    return loaded


def architecture_of(model: StrPath) -> tuple[Architecture, tuple[str, ...]]:
    """Return a model's architecture and scoring methods, without fetching its weights.

    Raises `Unsupported` if none of our backbones equals the model's class.
    """
    config = _language_model_config(model)
    with explain_load_errors(model):
        return _architecture(config_folder(model), config)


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
    except (ValueError, RuntimeError, safetensors.SafetensorError, pickle.PickleError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{model} cannot be opened: {reason}.") from None


def load_packed(
    folder: Path, config: Mapping[str, Any], needs_lm_head: bool = True
) -> LanguageModel:
    """Load a model into one of our backbones. Raise `Unsupported` if none equals its class.

    Without `needs_lm_head`, a converted model gets a newly initialised language-model head.
    """
    model = _with_tokenizer(folder, *_architecture(folder, config), config["vocab_size"])
    stored, fresh = read_weights(folder), model.backbone.state_dict()
    if converter := CONVERTERS.get(config["model_type"]):
        if not needs_lm_head:
            converted = converter.to_transformers(fresh)
            stored |= {name: w for name, w in converted.items() if name.startswith(LM_HEAD)}
        weights = converter.from_transformers(stored, fresh)
    else:
        weights = {name: stored[WEIGHT_PREFIX + name] for name in fresh}
    model.backbone.load_state_dict(weights)
    return model


def _architecture(folder: Path, config: Mapping[str, Any]) -> tuple[Architecture, tuple[str, ...]]:
    """Return the architecture and the scoring methods that a config.json describes."""
    model_type, own = config.get("model_type"), config.get("firstwords", {})
    if model_type == MODEL_TYPE:
        return _remote_code_architecture(folder, own["model"]), tuple(own["methods"])
    if model_type not in CONVERTERS:
        raise Unsupported(f"it is of the type {model_type}")
    if not own and language_model_code(config):
        raise Unsupported("it comes with code of its own")
    converter = CONVERTERS[model_type]
    architecture = build(converter.architecture, converter.settings(config))
    return architecture, tuple(own.get("methods", converter.methods))


def _with_tokenizer(
    folder: Path, architecture: Architecture, methods: tuple[str, ...], vocab_size: int
) -> LanguageModel:
    """Build the architecture, and pair it with the folder's tokenizer."""
    tokenizer = load_tokenizer(folder)
    if methods[0] == "causal":
        tokenizer = tokenizer.framed("start")
    return new_model(architecture, tokenizer, methods, vocab_size)


def _remote_code_architecture(folder: Path, stored: Mapping[str, Any]) -> Architecture:
    """Build an export's architecture from the installed package, never from the folder's code."""
    settings = dict(stored)
    kind = str(settings.pop("kind"))
    module, is_custom, _ = kind.partition(":")
    # Only a run's own model may name a module to import, and not one that came along with it.
    is_safe = Run(folder.parent).exists() and not Path.cwd().is_relative_to(folder.parent.resolve())
    if is_custom and module not in sys.modules and not is_safe:
        raise ValueError(
            f"its architecture is {kind}, which is outside code. If you trust it, import {module} "
            "in Python first, or name the model's run from a folder that has that module"
        )
    return build(ARCHITECTURES.find(kind, "model.kind"), settings, "model.")


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Read a folder's state dict from its safetensors files or, failing that, its PyTorch files."""
    if shards := sorted(folder.glob("model*.safetensors")):
        return {k: v for shard in shards for k, v in safetensors.torch.load_file(shard).items()}
    if shards := sorted(folder.glob("pytorch_model*.bin")):
        parts = (torch.load(shard, map_location="cpu", weights_only=True) for shard in shards)
        return {name: weight for part in parts for name, weight in part.items()}
    raise ValueError("it has no model.safetensors")
