"""Writes a model as a Hugging Face folder."""

from pathlib import Path

import safetensors.torch

from ..files import replacing, write_bytes, write_json
from ..models.language_model import LanguageModel
from .catalogue import EXPORT_FORMAT_VERSION, STOCK_CLASSES


def export(model: LanguageModel, folder: Path, card: str = "") -> None:
    stock = next(stock for stock in STOCK_CLASSES.values() if stock.fits(model.architecture))
    vocabulary = model.vocabulary
    config = {
        **stock.config(model.architecture, vocabulary),
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.pad,
        "bos_token_id": vocabulary.start,
        "eos_token_id": vocabulary.end,
        "firstwords": {"format_version": EXPORT_FORMAT_VERSION, "methods": list(model.methods)},
    }
    weights = stock.stock_weights(model.backbone.state_dict())
    # safetensors refuses tensors that share memory, as the parts of a stacked matrix do.
    apart = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    with replacing(folder) as partial:
        write_json(partial / "config.json", config)
        write_bytes(partial / "model.safetensors", safetensors.torch.save(apart, {"format": "pt"}))
        model.tokenizer.save(partial, model.architecture.max_length)
        write_bytes(partial / "README.md", card.encode())
