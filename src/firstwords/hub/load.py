"""Opens a run, a Hugging Face folder or a Hub model."""

import pickle
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..errors import InputError
from ..files import read_json
from ..locations import StrPath
from ..models.language_model import LanguageModel, new_model
from ..settings import build
from .catalogue import EXPORT_FORMAT_VERSION, STOCK_CLASSES
from .locate import load_tokenizer, model_folder


def load(model: StrPath) -> LanguageModel:
    """Open a model once, to pass to `score` or `evaluate` many times."""
    folder = model_folder(model)
    config = read_json(folder / "config.json")
    own = config.get("firstwords", {})
    if own.get("format_version", 0) > EXPORT_FORMAT_VERSION:
        raise InputError(f"{model} was made by a newer firstwords. Upgrade to open it.")
    stock = STOCK_CLASSES.get(config.get("model_type"))
    if stock is None:
        raise InputError(
            f"{model} is of the type {config.get('model_type')}. Give a model that firstwords "
            f"trained, or one of these types: {', '.join(STOCK_CLASSES)}."
        )
    tokenizer = load_tokenizer(folder)
    try:
        architecture = build(stock.architecture, stock.settings(config))
        methods = tuple(own.get("methods", stock.methods))
        loaded = new_model(architecture, tokenizer, methods, config["vocab_size"])
        names = loaded.backbone.state_dict()
        loaded.backbone.load_state_dict(stock.own_weights(_read_weights(folder), names))
    except KeyError as error:
        raise InputError(f"{model} lacks {error}. Give a whole {stock.class_name}.") from None
    except (ValueError, RuntimeError, safetensors.SafetensorError, pickle.PickleError) as error:
        raise InputError(f"{model} cannot be opened: {str(error).rstrip('.')}.") from None
    loaded.backbone.eval()
    return loaded


def _read_weights(folder: Path) -> dict[str, Tensor]:
    if shards := sorted(folder.glob("model*.safetensors")):
        return {k: v for shard in shards for k, v in safetensors.torch.load_file(shard).items()}
    if (folder / "pytorch_model.bin").is_file():
        return torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    raise ValueError("it has no model.safetensors")
