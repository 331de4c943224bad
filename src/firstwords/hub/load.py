"""Opens a run, a Hugging Face folder or a Hub model."""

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

from .converter import LM_HEAD, Unsupported
from .fallback import FallbackArchitecture, language_model_code, load_fallback
from .locate import config_folder, load_tokenizer, model_config, model_folder
from .registry import CONVERTERS, MODEL_TYPE, WEIGHT_PREFIX, fine_tuned_head


def load(model: StrPath, *, trust_remote_code: bool = False) -> LanguageModel:
    """Open a model once, to pass to `score` or `evaluate` many times.

    Code that comes with a model runs only with `trust_remote_code`.
    """
    config = _language_model_config(model)
    folder = model_folder(model, with_code=trust_remote_code)
    with opening(model), torch.random.fork_rng(devices=[]):
        try:
            loaded = load_packed(folder, config)
        except Unsupported as reason:
            foreign = load_fallback(folder, config, str(reason), trust_remote_code)
            loaded = _new(folder, config, *foreign)
    loaded.backbone.eval()
    return loaded


def architecture_of(model: StrPath) -> tuple[Architecture, tuple[str, ...]]:
    """Return a model's architecture and scoring methods, without fetching its weights.

    Raises `Unsupported` if none of our backbones equals the model's class.
    """
    config = _language_model_config(model)
    with opening(model):
        return _architecture(config_folder(model), config)


def _language_model_config(model: StrPath) -> dict[str, Any]:
    if fine_tuned_head(config := model_config(model)):
        raise InputError(
            f"{model} is fine-tuned, and no longer a language model. Use it with `predict`, or "
            "with `eval` on a labelled file."
        )
    return config


@contextmanager
def opening(model: StrPath) -> Iterator[None]:
    """Turns the many errors of a damaged or unsuitable model into one."""
    try:
        yield
    except (InputError, Unsupported):
        raise
    except KeyError as error:
        raise InputError(f"{model} lacks {error}. Give a whole model.") from None
    except (ValueError, RuntimeError, safetensors.SafetensorError, pickle.PickleError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{model} cannot be opened: {reason}.") from None


def load_packed(
    folder: Path, config: Mapping[str, Any], needs_lm_head: bool = True
) -> LanguageModel:
    """On one of our backbones. Raises `Unsupported` if none equals the model's class."""
    model, stored = _new(folder, config, *_architecture(folder, config)), read_weights(folder)
    fresh = model.backbone.state_dict()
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
    model_type, own = config.get("model_type"), config.get("firstwords", {})
    if model_type == MODEL_TYPE:
        return _shipped_architecture(folder, own["model"]), tuple(own["methods"])
    if model_type not in CONVERTERS:
        raise Unsupported(f"it is of the type {model_type}")
    if not own and language_model_code(config):
        raise Unsupported("it comes with code of its own")
    converter = CONVERTERS[model_type]
    architecture = build(converter.architecture, converter.settings(config))
    return architecture, tuple(own.get("methods", converter.methods))


def _new(
    folder: Path, config: Mapping[str, Any], architecture: Architecture, methods: Any
) -> LanguageModel:
    tokenizer = load_tokenizer(folder)
    if methods[0] == "causal":
        tokenizer = tokenizer.framed("start")
    size = (
        architecture.vocab_size
        if isinstance(architecture, FallbackArchitecture)
        else config["vocab_size"]
    )
    return new_model(architecture, tokenizer, tuple(methods), size)


def _shipped_architecture(folder: Path, stored: Mapping[str, Any]) -> Architecture:
    """Built from the installed package: the code in the folder is for transformers alone."""
    settings = dict(stored)
    kind = str(settings.pop("kind"))
    module, is_outside, _ = kind.partition(":")
    # Only a run's own model may name a module to import, and not one that came along with it.
    is_own = Run(folder.parent).exists() and not Path.cwd().is_relative_to(folder.parent.resolve())
    if is_outside and module not in sys.modules and not is_own:
        raise ValueError(
            f"its architecture is {kind}, which is outside code. If you trust it, import {module} "
            "in Python first, or name the model's run from a folder that has that module"
        )
    return build(ARCHITECTURES.find(kind, "model.kind"), settings, "model.")


def read_weights(folder: Path) -> dict[str, Tensor]:
    if shards := sorted(folder.glob("model*.safetensors")):
        return {k: v for shard in shards for k, v in safetensors.torch.load_file(shard).items()}
    if shards := sorted(folder.glob("pytorch_model*.bin")):
        parts = (torch.load(shard, map_location="cpu", weights_only=True) for shard in shards)
        return {name: weight for part in parts for name, weight in part.items()}
    raise ValueError("it has no model.safetensors")
