"""A model with a task's output layer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.hub.export import TaskParts, export
from firstwords.hub.fallback import LEAST_ONEDNN_WIDTH, longest_input, pretrained
from firstwords.hub.locate import load_tokenizer
from firstwords.hub.registry import converter_for
from firstwords.models.backbone import initialize_normal, select
from firstwords.models.dropout import Dropout
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel, vocabulary_of
from firstwords.models.linear import through_onednn
from firstwords.models.rows import Rows, pack
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.device import CHUNK_SIZES

from .features import EncodedInput

# An item with more than this goes through in parts.
MIXED_LAYERS = 4


class Network(nn.Module, ABC):
    """Gives [reads, outputs] logits or, without a head, [reads, last layers, width] states."""

    tokenizer: Tokenizer
    max_length: int
    width: int
    causal: bool

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, windows: Sequence[EncodedInput]) -> Tensor:
        parts, first, tokens = [], 0, 0
        for end, window in enumerate(windows, 1):
            tokens += len(window.ids)
            if end == len(windows) or tokens >= CHUNK_SIZES[self.device.type].task_tokens:
                parts.append(self.read(windows[first:end]))
                first, tokens = end, 0
        return torch.cat(parts).float()

    @abstractmethod
    def read(self, windows: Sequence[EncodedInput]) -> Tensor: ...

    @abstractmethod
    def save(self, folder: Path, labels: Sequence[str], own: Mapping[str, Any]) -> None:
        """As a Hugging Face folder. `own` goes in the `firstwords` entry of its config.json."""


def label_entries(labels: Sequence[str]) -> dict[str, Any]:
    names = {"id2label": dict(enumerate(labels)), "label2id": {s: n for n, s in enumerate(labels)}}
    return names if labels else {}


def with_padding(tokenizer: Tokenizer) -> Tokenizer:
    """transformers' classes need a padding token to take a batch, and GPT-2 has none."""
    return Tokenizer(
        tokenizer.backend, {"pad_token": tokenizer.roles.get("eos_token", "")} | tokenizer.roles
    )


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


class FallbackNetwork(Network):
    """With `labels` it gets a new head, unless it has one of that shape. Otherwise it needs one."""

    def __init__(
        self, folder: Path, kind: str | None, labels: Sequence[str] | None, trusted: bool
    ) -> None:
        from transformers.models.auto import modeling_auto

        super().__init__()
        options = {} if labels is None else {"ignore_mismatched_sizes": True}
        if labels is not None and kind:
            options |= label_entries(labels or ("start", "end"))
        name = f"AutoModelFor{kind}" if kind else "AutoModel"
        self.model, missing = pretrained(folder, name, trusted, **options)
        body = f"{self.model.base_model_prefix}." if kind else ""
        if lost := [
            k for k in missing if labels is None or (k.startswith(body) and "pooler" not in k)
        ]:
            raise ValueError(f"it lacks the weights {lost[0]}")
        config, self.kind = self.model.config, kind
        self.causal = not config.is_encoder_decoder and config.model_type in (
            modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
            - modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
        )
        tokenizer = load_tokenizer(folder)
        is_new = labels is not None
        self.tokenizer = with_padding(
            tokenizer.framed("start") if self.causal and is_new else tokenizer
        )
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self.tokenizer.require("pad_token")
        if is_new:
            config.problem_type = None
        self.max_length, self.width = longest_input(self.model), config.hidden_size
        self.has_types = getattr(config, "type_vocab_size", 0) > 1

    def read(self, windows: Sequence[EncodedInput]) -> Tensor:
        lengths = np.array([len(window.ids) for window in windows])
        real = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: Sequence[Any], fill: int) -> Tensor:
            table = np.full(real.shape, fill)
            table[real] = np.concatenate(rows)
            return torch.from_numpy(table).to(self.device)

        inputs = {
            "input_ids": padded([w.ids for w in windows], self.model.config.pad_token_id),
            "attention_mask": torch.from_numpy(real).long().to(self.device),
        }
        if self.has_types:
            inputs["token_type_ids"] = padded([window.types for window in windows], 0)
        with through_onednn(self.width >= LEAST_ONEDNN_WIDTH):
            outputs = self._outputs(inputs)
        if self.kind == "SequenceClassification":
            return outputs
        places = np.concatenate([w.read + n * real.shape[1] for n, w in enumerate(windows)])
        return outputs.flatten(0, 1)[torch.from_numpy(places).long().to(self.device)]

    def _outputs(self, inputs: Mapping[str, Tensor]) -> Tensor:
        if self.kind is None:
            encoder = (
                self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
            )
            states = encoder(**inputs, output_hidden_states=True).hidden_states
            return torch.stack(states[1:][-MIXED_LAYERS:], 2)
        answer = self.model(**inputs)
        if self.kind == "QuestionAnswering":
            return torch.stack([answer.start_logits, answer.end_logits], -1)
        return answer.logits

    def save(self, folder: Path, labels: Sequence[str], own: Mapping[str, Any]) -> None:
        self.model.config.firstwords = dict(own)
        self.model.save_pretrained(folder)
        self.tokenizer.save(folder, self.max_length, self.has_types)
