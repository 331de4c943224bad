"""Writes a model as a Hugging Face folder that transformers can load without this package.

If transformers has a class for the architecture, the weights are converted to it. Otherwise the
folder carries the very code that trained the model, as remote code.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from firstwords import models
from firstwords.core.files import atomic_replace, write_bytes, write_json
from firstwords.core.runs import valid_unicode
from firstwords.core.settings import dump
from firstwords.models.language_model import LanguageModel
from firstwords.models.registry import ARCHITECTURES
from firstwords.models.roberta import takes_token_types

from .converter import LM_HEAD
from .registry import (
    EXPORT_FORMAT_VERSION,
    MODEL_TYPE,
    TASK_HEADS,
    UNIGRAM_COUNTS,
    WEIGHT_PREFIX,
    converter_for,
)

_ADDED_HEADS = Path(__file__).with_name("added_heads.py")
_ENTRY = "modeling_firstwords"


class TaskParts(NamedTuple):
    """What a fine-tuned model adds to an export.

    Attributes:
        config: Entries for config.json.
        own: Entries for the `firstwords` section of config.json.
        weights: The task head's weights, which replace the language-model head's.
        needs_our_code: Whether the head is none that transformers' class for the model has.
    """

    config: Mapping[str, Any]
    own: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    needs_our_code: bool = False


def export(
    model: LanguageModel, folder: Path, card: str = "", task: TaskParts | None = None
) -> None:
    """Write the weights, configuration, tokenizer, `card` and any code to `folder`, atomically."""
    config, weights, code = _contents(model, bool(task and task.needs_our_code))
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
    weights = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    starts = {name: tensor.untyped_storage().data_ptr() for name, tensor in weights.items()}
    uses = Counter(starts.values())
    separate = {name: w.clone() if uses[starts[name]] > 1 else w for name, w in weights.items()}
    with atomic_replace(folder) as partial:
        write_json(partial / "config.json", config)
        _write_weights(separate, partial / "model.safetensors")
        shape = model.architecture
        model.tokenizer.save(partial, shape.context_length, takes_token_types(shape))
        write_bytes(partial / "README.md", valid_unicode(card).encode())
        if model.unigram_counts is not None and not task:
            counts = json.dumps(model.unigram_counts.tolist(), separators=(",", ":"))
            write_bytes(partial / UNIGRAM_COUNTS, counts.encode())
        for file in code:
            write_bytes(partial / file.name, file.read_bytes())


def _write_weights(weights: dict[str, Tensor], path: Path) -> None:
    """Write straight to the file, as a copy in memory would take twice the weights' size."""
    path.touch()
    mode = path.stat().st_mode  # safetensors would make the file private
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    path.chmod(mode)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _contents(
    model: LanguageModel, needs_our_code: bool
) -> tuple[dict[str, Any], dict[str, Tensor], list[Path]]:
    """Return the configuration, the weights and the code files of a model's export."""
    converter, weights = converter_for(model.architecture), model.backbone.exported_weights()
    if converter is None or needs_our_code:
        prefixed = {WEIGHT_PREFIX + name: tensor for name, tensor in weights.items()}
        return _remote_code_config(model), prefixed, _remote_code_files()
    config, heads = converter.config(model.architecture, model.vocabulary), converter.added_heads
    if heads:
        config["auto_map"] = {auto: f"{_ADDED_HEADS.stem}.{cls}" for auto, cls in heads.items()}
    return config, converter.to_transformers(weights), [_ADDED_HEADS] if heads else []


def _remote_code_files() -> list[Path]:
    """Return `modeling_firstwords.py` and the sibling files that it imports."""
    entry = Path(models.__file__).with_name(f"{_ENTRY}.py")
    siblings = re.findall(r"^from \.(\w+) import", entry.read_text("utf-8"), re.MULTILINE)
    return [entry, *(entry.with_stem(name) for name in siblings)]


def _remote_code_config(model: LanguageModel) -> dict[str, Any]:
    """Return the config.json that points transformers' Auto classes at the exported code."""
    heads = ["CausalLM" if method == "causal" else "MaskedLM" for method in model.methods]
    shape = model.architecture
    settings = {"kind": ARCHITECTURES.name(shape), **dump(shape)}
    classes = [f"For{head}" for head in heads]
    if shape.has_hidden_states:
        classes = ["", *classes, *(f"For{head}" for head in TASK_HEADS)]
    return {
        "model_type": MODEL_TYPE,
        "architectures": [f"FirstwordsFor{heads[0]}"],
        "auto_map": {
            "AutoConfig": f"{_ENTRY}.FirstwordsConfig",
            **{f"AutoModel{name}": f"{_ENTRY}.Firstwords{name or 'Model'}" for name in classes},
        },
        "hidden_size": shape.output_width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.context_length,
        # Without it, AutoProcessor in transformers 4 finds no class for the tokenizer.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "firstwords": {"model": settings, "vocabulary": asdict(model.vocabulary)},
    }
