"""Exports for which transformers has no class: they carry the very code that trained them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from firstwords import models
from firstwords.models.language_model import LanguageModel

MODEL_TYPE = "firstwords"
WEIGHT_PREFIX = "backbone."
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
