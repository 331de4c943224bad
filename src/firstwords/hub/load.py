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
from .locate import load_tokenizer, model_config, model_folder
from .registry import CONVERTERS, fine_tuned_head
from .remote_code import MODEL_TYPE, WEIGHT_PREFIX


def load(model: StrPath, *, trust_remote_code: bool = False) -> LanguageModel:
    """Open a model once, to pass to `score` or `evaluate` many times.

    Code that comes with a model runs only with `trust_remote_code`.
    """
    config = model_config(model)
    if fine_tuned_head(config):
        raise InputError(
            f"{model} is fine-tuned, and no longer a language model. Use it with `predict`, or "
            "with `eval` on a labelled file."
        )
    folder = model_folder(model, with_code=trust_remote_code)
    with opening(model), torch.random.fork_rng(devices=[]):
        try:
            loaded = load_packed(folder, config)
        except Unsupported as reason:
            foreign = load_fallback(folder, config, str(reason), trust_remote_code)
            loaded = _new(folder, config, *foreign)
    loaded.backbone.eval()
    return loaded


@contextmanager
def opening(model: StrPath) -> Iterator[None]:
    """Turns the many errors of a damaged or unsuitable model into one."""
    try:
        yield
    except InputError:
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
    model_type, own = config.get("model_type"), config.get("firstwords", {})
    if model_type == MODEL_TYPE:
        model = _new(folder, config, _shipped_architecture(folder, own["model"]), own["methods"])
        stored = read_weights(folder)
        weights = {name: stored[WEIGHT_PREFIX + name] for name in model.backbone.state_dict()}
    else:
        if model_type not in CONVERTERS:
            raise Unsupported(f"it is of the type {model_type}")
        if not own and language_model_code(config):
            raise Unsupported("it comes with code of its own")
        stock = CONVERTERS[model_type]
        architecture = build(stock.architecture, stock.settings(config))
        model = _new(folder, config, architecture, own.get("methods", stock.methods))
        fresh, stored = model.backbone.state_dict(), read_weights(folder)
        if not needs_lm_head:
            stored |= {
                n: w for n, w in stock.to_transformers(fresh).items() if n.startswith(LM_HEAD)
            }
        weights = stock.from_transformers(stored, fresh)
    model.backbone.load_state_dict(weights)
    return model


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
