"""Masked and causal models of other designs, run by transformers. They can teach and be scored."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..models.backbone import Architecture, Backbone, Vocabulary
from ..models.examples import Examples
from ..models.rows import Rows

_UNLIMITED_LENGTH = 2048


@dataclass(frozen=True, kw_only=True)
class Foreign(Architecture):
    """Of the shape, only `max_length` is known. `reason` says why no backbone here equals it."""

    reason: str
    model: Any = field(repr=False, compare=False)

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return ForeignBackbone(self.model, vocabulary.pad or 0)


class ForeignBackbone(Backbone):
    """Its hidden states are the logits, since transformers has no general way to part the two."""

    def __init__(self, model: Any, pad: int) -> None:
        super().__init__()
        self.model, self.pad = model, pad
        self.embedding = model.get_input_embeddings()

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        raise TypeError("transformers' classes cannot read packed rows")

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden

    def at_targets(self, examples: Examples) -> Tensor:
        def padded(values: Any, fill: int = 0) -> Tensor:
            sequences = torch.from_numpy(values).split(examples.lengths.tolist())
            return pad_sequence(list(sequences), True, fill).to(self.device)

        ids, real = padded(examples.inputs, self.pad), padded(examples.inputs >= 0).long()
        return self.model(input_ids=ids, attention_mask=real).logits[padded(examples.weights != 0)]


def open_foreign(folder: Path, reason: str) -> tuple[Foreign, tuple[str, ...]]:
    """The architecture, and its scoring methods. Code that came with the model is never run."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    names = " ".join(config.architectures or [])
    if "MaskedLM" in names or "PreTraining" in names or "WithLMHeadModel" in names:
        auto, methods = transformers.AutoModelForMaskedLM, ["pll", "holistic"]
    elif "CausalLM" in names or "LMHeadModel" in names:
        auto, methods = transformers.AutoModelForCausalLM, ["causal"]
    else:
        raise ValueError(f"{reason}, and it is no masked or causal language model")
    model, report = auto.from_pretrained(folder, trust_remote_code=False, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it lacks the weights {sorted(report['missing_keys'])[0]}")
    # RoBERTa's relatives count positions from the one after the padding id.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else config.pad_token_id + 1
    length = getattr(config, "max_position_embeddings", _UNLIMITED_LENGTH) - unused
    return Foreign(max_length=length, reason=reason, model=model.float()), tuple(methods)
