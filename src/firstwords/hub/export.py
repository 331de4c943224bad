"""Writes a model as a Hugging Face folder."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from firstwords import models
from firstwords.core.files import atomic_replace, write_bytes, write_json
from firstwords.core.settings import dump
from firstwords.models.language_model import LanguageModel
from firstwords.models.registry import ARCHITECTURES

from .converter import LM_HEAD
from .registry import EXPORT_FORMAT_VERSION, MODEL_TYPE, WEIGHT_PREFIX, converter_for

_ADDED_HEADS = Path(__file__).with_name("added_heads.py")


class TaskParts(NamedTuple):
    """What a fine-tuned model adds: to config.json, to its `firstwords` entry, and weights."""

    config: Mapping[str, Any]
    own: Mapping[str, Any]
    weights: Mapping[str, Tensor]


def export(
    model: LanguageModel, folder: Path, card: str = "", task: TaskParts | None = None
) -> None:
    config, weights, code = _contents(model)
    vocabulary = model.vocabulary
    own = {"format_version": EXPORT_FORMAT_VERSION, "methods": list(model.methods)}
    config |= {
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.pad,
        "bos_token_id": vocabulary.start,
        "eos_token_id": vocabulary.end,
        "firstwords": own | config.get("firstwords", {}),
    }
    if task:
        config |= {**task.config, "firstwords": {**config["firstwords"], **task.own}}
        weights = {n: w for n, w in weights.items() if not n.startswith(LM_HEAD)} | {**task.weights}
    # safetensors refuses tensors that share memory, as the parts of a stacked matrix do.
    apart = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    with atomic_replace(folder) as partial:
        write_json(partial / "config.json", config)
        write_bytes(partial / "model.safetensors", safetensors.torch.save(apart, {"format": "pt"}))
        model.tokenizer.save(partial, model.architecture.max_length)
        write_bytes(partial / "README.md", card.encode())
        for file in code:
            write_bytes(partial / file.name, file.read_bytes())


def _contents(model: LanguageModel) -> tuple[dict[str, Any], dict[str, Tensor], list[Path]]:
    architecture, weights = model.architecture, model.backbone.state_dict()
    stock = converter_for(architecture)
    if stock is None:
        settings = {"kind": ARCHITECTURES.name(architecture), **dump(architecture)}
        prefixed = {WEIGHT_PREFIX + name: tensor for name, tensor in weights.items()}
        return remote_code_config(model, settings), prefixed, remote_code_files()
    config = stock.config(architecture, model.vocabulary)
    if not stock.added_heads:
        return config, stock.to_transformers(weights), []
    config["auto_map"] = {auto: f"{_ADDED_HEADS.stem}.{c}" for auto, c in stock.added_heads.items()}
    return config, stock.to_transformers(weights), [_ADDED_HEADS]


_ENTRY = "modeling_firstwords"
_TASKS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")


def remote_code_files() -> list[Path]:
    """The entry file, and the siblings that it imports."""
    entry = Path(models.__file__).with_name(f"{_ENTRY}.py")
    imports = [
        line.split()[1]
        for line in entry.read_text("utf-8").splitlines()
        if line.startswith("from .")
    ]
    return [entry, *(entry.with_name(f"{name[1:]}.py") for name in imports)]


def remote_code_config(model: LanguageModel, settings: dict[str, Any]) -> dict[str, Any]:
    heads = ["CausalLM" if method == "causal" else "MaskedLM" for method in model.methods]
    shape = model.architecture
    return {
        "model_type": MODEL_TYPE,
        "architectures": [f"FirstwordsFor{heads[0]}"],
        "auto_map": {
            "AutoConfig": f"{_ENTRY}.FirstwordsConfig",
            "AutoModel": f"{_ENTRY}.FirstwordsModel",
            **{f"AutoModelFor{h}": f"{_ENTRY}.FirstwordsFor{h}" for h in (*heads, *_TASKS)},
        },
        "hidden_size": shape.output_width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.max_length,
        "use_cache": False,
        # Without it, AutoProcessor in transformers 4 finds no class for the tokenizer.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "firstwords": {"model": settings, "vocabulary": asdict(model.vocabulary)},
    }
