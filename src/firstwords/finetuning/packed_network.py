"""Our own backbones, on packed rows, under the very heads that transformers' classes have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.hub.export import TaskParts, export
from firstwords.hub.registry import converter_for
from firstwords.models.backbone import initialize_normal, select
from firstwords.models.dropout import Dropout
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel, vocabulary_of
from firstwords.models.rows import Rows, pack

from .features import EncodedInput
from .network import MIXED_LAYERS, Network, label_entries, with_padding

_PREFIXES = {
    "roberta": "Roberta",
    "roberta-prelayernorm": "RobertaPreLayerNorm",
    "gpt2": "GPT2",
    "opt": "OPT",
    "llama": "Llama",
}


class Head(nn.Module):
    """`names` gives our layers' names in transformers' class."""

    def __init__(self, model_type: str | None, kind: str, width: int, outputs: int) -> None:
        super().__init__()
        is_pooled = kind == "SequenceClassification"
        self.names = {"out": "qa_outputs" if kind == "QuestionAnswering" else "classifier"}
        if model_type is None:
            self.names = {"out": "task_head"}
        elif is_pooled and model_type.startswith("roberta"):
            self.names = {"dense": "classifier.dense", "out": "classifier.out_proj"}
        elif is_pooled or (model_type, kind) == ("llama", "TokenClassification"):
            self.names = {"out": "score"}
        self.normalizes = model_type is None
        self.dropout = 0.0 if self.names["out"] == "qa_outputs" else 0.1
        self.dense = nn.Linear(width, width) if "dense" in self.names else None
        self.out = nn.Linear(width, outputs, bias=not (is_pooled and self.names["out"] == "score"))
        initialize_normal(self)

    def forward(self, x: Tensor) -> Tensor:
        dropout = Dropout(self.dropout, self.training)
        x = dropout(F.layer_norm(x, x.shape[-1:]) if self.normalizes else x)
        return self.out(x if self.dense is None else dropout(self.dense(x).tanh()))

    def stock_names(self) -> dict[str, str]:
        parts = (name.partition(".") for name in self.state_dict())
        return {layer + dot + leaf: self.names[layer] + dot + leaf for layer, dot, leaf in parts}


class PackedNetwork(Network):
    def __init__(self, model: LanguageModel, kind: str | None, outputs: int) -> None:
        super().__init__()
        self.tokenizer, self.backbone, self.kind = (
            with_padding(model.tokenizer),
            model.backbone,
            kind,
        )
        vocabulary = vocabulary_of(self.tokenizer, model.vocabulary.size)
        self.model = replace(model, tokenizer=self.tokenizer, vocabulary=vocabulary)
        self.max_length, self.width = model.architecture.max_length, model.architecture.output_width
        self.causal = model.methods == ("causal",)
        stock = converter_for(model.architecture)
        self.model_type = stock.model_type if stock else None
        self.head = Head(self.model_type, kind, self.width, outputs) if kind else None

    def take_head(self, stored: Mapping[str, Tensor]) -> None:
        if self.head:
            self.head.load_state_dict({k: stored[v] for k, v in self.head.stock_names().items()})

    def read(self, windows: Sequence[EncodedInput]) -> Tensor:
        lengths = np.array([len(window.ids) for window in windows])
        examples = Examples.unscored(lengths, np.concatenate([w.ids for w in windows], dtype=int))
        examples.causal[:] = self.causal
        starts = np.cumsum(lengths) - lengths
        places = np.concatenate([w.read + start for w, start in zip(windows, starts, strict=True)])
        is_all = np.array_equal(places, np.arange(lengths.sum()))
        at = None if is_all else torch.from_numpy(places).to(self.device)
        rows = pack(examples, self.device)
        return self.head(self.backbone.represent(rows, at)) if self.head else self._layers(rows, at)

    def _layers(self, rows: Rows, at: Tensor | None) -> Tensor:
        """ELC-BERT and GPT-BERT mix their layers themselves, and give only the last state."""
        states: list[Tensor] = []
        earlier = list(getattr(self.backbone, "layers", []))[-MIXED_LAYERS:-1]
        hooks = [
            layer.register_forward_hook(lambda _, __, output: states.append(select(output, at)))
            for layer in earlier
        ]
        try:
            last = self.backbone.represent(rows, at)
        finally:
            for hook in hooks:
                hook.remove()
        return torch.stack([*(s.to(last) for s in states if s.shape == last.shape), last], 1)

    def save(self, folder: Path, labels: Sequence[str], own: Mapping[str, Any]) -> None:
        prefix = _PREFIXES.get(self.model_type or "", "Firstwords")
        name = f"{prefix}For{self.kind}" if self.kind else f"{prefix}Model"
        weights = {}
        if self.head:
            state = self.head.state_dict()
            weights = {theirs: state[ours] for ours, theirs in self.head.stock_names().items()}
        config = {"architectures": [name], **label_entries(labels)}
        export(self.model, folder, task=TaskParts(config, own, weights))
