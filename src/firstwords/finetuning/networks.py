"""A pre-trained model with a task's head, run on packed sequences or else by transformers.

Shapes: B batch, T length, D width, N selected tokens, L layers, C outputs of the head.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.hub.export import TaskParts, export
from firstwords.hub.fallback import MIN_ONEDNN_WIDTH, max_input_length, pretrained
from firstwords.hub.load import read_weights
from firstwords.hub.locate import load_tokenizer
from firstwords.hub.registry import converter_for
from firstwords.models.backbone import initialize_normal, select
from firstwords.models.dropout import Dropout
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel, vocabulary_of
from firstwords.models.linear import use_onednn
from firstwords.models.roberta import Bert, XlmRoberta, takes_token_types
from firstwords.models.rows import Rows, pack
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.device import CHUNK_SIZES

from .features import EncodedInput, Features, Ints
from .seen_rows import SeenRows
from .tasks.task import MIXED_LAYERS, Decoder

BERT_POOLER = "bert.pooler.dense"


class Network(nn.Module, ABC):
    """Maps input sequences to [N, C] logits or, without a head, to [N, L, D] hidden states."""

    tokenizer: Tokenizer
    max_length: int
    width: int
    causal: bool
    has_code: bool  # whether its export needs `trust_remote_code`

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, windows: Sequence[EncodedInput]) -> Tensor:
        return torch.cat([self.forward_chunk(chunk) for chunk in self.chunks(windows)]).float()

    def chunks(self, windows: Sequence[EncodedInput]) -> Iterator[Sequence[EncodedInput]]:
        """Yield a few windows at a time, so that a very long item fits in memory."""
        first, tokens = 0, 0
        for end, window in enumerate(windows, 1):
            tokens += len(window.ids)
            if end == len(windows) or tokens >= CHUNK_SIZES[self.device.type].task_tokens:
                yield windows[first:end]
                first, tokens = end, 0

    def summed_loss(self, features: Features, decoder: Decoder) -> Tensor:
        outputs = self(features.windows)
        # Sums over trees and paths need full precision.
        with torch.autocast(outputs.device.type, enabled=False):
            return decoder.loss(outputs, features.members)

    def expect(self, features: Features) -> None:
        """Learn what training will read, in order to have parameters for that alone."""

    def fast_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that learn at the decoder's rate, and not at the backbone's."""
        return []

    @abstractmethod
    def forward_chunk(self, windows: Sequence[EncodedInput]) -> Tensor:
        """Return the outputs at the windows' `output_positions`, concatenated."""

    @abstractmethod
    def save(self, folder: Path, labels: Sequence[str], metadata: Mapping[str, Any]) -> None:
        """Write a Hugging Face folder, with `metadata` under `firstwords` in its config.json."""


def output_indices(windows: Sequence[EncodedInput], starts: Ints | None = None) -> Ints:
    """Return the output positions in a flattened batch whose windows begin at `starts`.

    By default each window begins where the one before it ends.
    """
    if starts is None:
        starts = np.cumsum([0, *(len(window.ids) for window in windows[:-1])])
    return np.concatenate([w.output_positions + n for w, n in zip(windows, starts, strict=True)])


def label_entries(labels: Sequence[str]) -> dict[str, Any]:
    """Return the entries of config.json that name the labels."""
    names = {"id2label": dict(enumerate(labels)), "label2id": {s: n for n, s in enumerate(labels)}}
    return names if labels else {}


def with_padding(tokenizer: Tokenizer) -> Tokenizer:
    """Pad with the end token if there is no padding token (GPT-2), as transformers needs one."""
    roles = {"pad_token": tokenizer.roles.get("eos_token", "")} | tokenizer.roles
    return Tokenizer(tokenizer.backend, roles)


_CLASS_PREFIXES = {
    "roberta": "Roberta",
    "roberta-prelayernorm": "RobertaPreLayerNorm",
    "xlm-roberta": "XLMRoberta",
    "bert": "Bert",
    "gpt2": "GPT2",
    "opt": "OPT",
    "llama": "Llama",
}


class OutputHead(nn.Module):
    """An output layer that equals the one in transformers' class for this model and task.

    `head_type` is the ending of that class's name, such as `TokenClassification`. `names` maps the
    layers here to their names there.
    """

    def __init__(self, model_type: str | None, head_type: str, width: int, outputs: int) -> None:
        super().__init__()
        is_pooled = head_type == "SequenceClassification"
        self.names = {"out": "qa_outputs" if head_type == "QuestionAnswering" else "classifier"}
        if is_pooled and model_type and "roberta" in model_type:
            self.names = {"dense": "classifier.dense", "out": "classifier.out_proj"}
        elif is_pooled and model_type == "bert":
            self.names = {"dense": BERT_POOLER, "out": "classifier"}
        elif (is_pooled and model_type) or (model_type, head_type) == (
            "llama",
            "TokenClassification",
        ):
            self.names = {"out": "score"}
        self.normalizes = model_type is None
        self.dropout = 0.0 if model_type and self.names["out"] == "qa_outputs" else 0.1
        self.dense = nn.Linear(width, width) if "dense" in self.names else None
        self.out = nn.Linear(width, outputs, bias=not (is_pooled and self.names["out"] == "score"))
        initialize_normal(self)

    def forward(self, x: Tensor) -> Tensor:
        dropout = Dropout(self.dropout, self.training)
        if self.names.get("dense") != BERT_POOLER:
            x = dropout(F.layer_norm(x, x.shape[-1:]) if self.normalizes else x)
        return self.out(x if self.dense is None else dropout(self.dense(x).tanh()))

    def transformers_names(self) -> dict[str, str]:
        """Map each key of the state dict to its name in transformers' class."""
        parts = (name.split(".") for name in self.state_dict())
        return {f"{layer}.{leaf}": f"{self.names[layer]}.{leaf}" for layer, leaf in parts}


class PackedNetwork(Network):
    """One of our own backbones with a task's head, run on packed sequences without padding."""

    def __init__(self, model: LanguageModel, head_type: str | None, outputs: int) -> None:
        super().__init__()
        self.tokenizer = with_padding(model.tokenizer)
        self.backbone, self.head_type = model.backbone, head_type
        vocabulary = vocabulary_of(self.tokenizer, model.vocabulary.size)
        self.model = replace(model, tokenizer=self.tokenizer, vocabulary=vocabulary)
        shape = model.architecture
        self.max_length, self.width = shape.context_length, shape.output_width
        self.causal = model.methods == ("causal",)
        converter = converter_for(model.architecture)
        self.model_type = model_type = converter.model_type if converter else None
        self.has_code = not converter or f"AutoModelFor{head_type}" in converter.added_heads
        self.head = OutputHead(model_type, head_type, self.width, outputs) if head_type else None

    def load_head(self, folder: Path) -> None:
        if self.head:
            stored, names = read_weights(folder), self.head.transformers_names()
            if "task_head.weight" in stored:  # the first release's name, in exports with our code
                names = {ours: ours.replace("out", "task_head") for ours in names}
            self.head.load_state_dict({ours: stored[theirs] for ours, theirs in names.items()})

    def load_pooler(self, folder: Path) -> None:
        """Start BERT's head for classification from the pre-trained pooler, if there is one."""
        if self.head and self.head.dense and self.head.names["dense"] == BERT_POOLER:
            stored = read_weights(folder).items()
            own = {n.rpartition(".")[2]: w for n, w in stored if "pooler.dense." in n}
            self.head.dense.load_state_dict(own or self.head.dense.state_dict())

    def expect(self, features: Features) -> None:
        if isinstance(self.model.architecture, Bert | XlmRoberta):
            self.backbone.embedding = SeenRows(self.backbone.embedding, features.ids)  # type: ignore[assignment]

    def examples(self, windows: Sequence[EncodedInput]) -> Examples:
        lengths = np.array([len(window.ids) for window in windows])
        examples = Examples.unscored(lengths, np.concatenate([w.ids for w in windows], dtype=int))
        examples.causal[:] = self.causal
        return examples

    def forward_chunk(self, windows: Sequence[EncodedInput]) -> Tensor:
        examples, indices = self.examples(windows), output_indices(windows)
        is_all = np.array_equal(indices, np.arange(len(examples.inputs)))
        selected = None if is_all else torch.from_numpy(indices).to(self.device)
        rows = pack(examples, self.device)
        if takes_token_types(self.model.architecture):
            types = np.concatenate([window.type_ids for window in windows], dtype=np.int64)
            rows = replace(rows, types=torch.from_numpy(types).to(self.device))
        if self.head:
            return self.head(self.backbone.represent(rows, selected))
        return self._layers(rows, selected)

    def _layers(self, rows: Rows, selected: Tensor | None) -> Tensor:
        """Return the last layers' [N, L, D] hidden states.

        ELC-BERT and GPT-BERT mix their layers themselves, so for them L is 1.
        """
        states: list[Tensor] = []

        def keep(layer: nn.Module, inputs: object, output: Tensor) -> None:
            states.append(select(output, selected))

        with ExitStack() as hooks:
            for layer in list(getattr(self.backbone, "layers", []))[-MIXED_LAYERS:-1]:
                hooks.enter_context(layer.register_forward_hook(keep))
            last = self.backbone.represent(rows, selected)
        return torch.stack([*(s.to(last) for s in states if s.shape == last.shape), last], 1)

    def save(self, folder: Path, labels: Sequence[str], metadata: Mapping[str, Any]) -> None:
        if isinstance(table := self.backbone.embedding, SeenRows):
            self.backbone.embedding = table.whole()
        prefix = _CLASS_PREFIXES.get(self.model_type or "", "Firstwords")
        name = f"{prefix}For{self.head_type}" if self.head_type else f"{prefix}Model"
        names = self.head.transformers_names() if self.head else {}
        weights = {new: self.get_parameter(f"head.{old}").detach() for old, new in names.items()}
        config = {"architectures": [name], **label_entries(labels)}
        export(self.model, folder, task=TaskParts(config, metadata, weights))


class FallbackNetwork(Network):
    """T5, or a model whose architecture we do not implement, run by transformers with padding.

    Given `labels`, the model gets a new head unless it has one of that shape. With None, the folder
    must hold a trained head.
    """

    def __init__(
        self, folder: Path, head_type: str | None, labels: Sequence[str] | None, trusted: bool
    ) -> None:
        from transformers.models.auto import modeling_auto

        super().__init__()
        is_new = labels is not None
        options = {"ignore_mismatched_sizes": True} if is_new else {}
        if is_new and head_type:
            options |= label_entries(labels or ("start", "end"))
        name = f"AutoModelFor{head_type}" if head_type else "AutoModel"
        self.model, missing = pretrained(folder, name, trusted, **options)
        body = f"{self.model.base_model_prefix}." if head_type else ""
        if is_new:
            missing = [key for key in missing if key.startswith(body) and "pooler" not in key]
        if missing:
            raise ValueError(f"it lacks the weights {missing[0]}")
        config, self.head_type = self.model.config, head_type
        self.causal = not config.is_encoder_decoder and config.model_type in (
            modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
            - modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
        )
        tokenizer = load_tokenizer(folder)
        if self.causal and is_new:
            tokenizer = tokenizer.framed("start")
        self.tokenizer = with_padding(tokenizer)
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self.tokenizer.require("pad_token")
        if is_new:
            config.problem_type = None
        self.max_length, self.width = max_input_length(self.model), config.hidden_size
        self.has_code = bool(getattr(config, "auto_map", None))
        self.has_types = getattr(config, "type_vocab_size", 0) > 1

    def forward_chunk(self, windows: Sequence[EncodedInput]) -> Tensor:
        lengths = np.array([len(window.ids) for window in windows])
        mask = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: Sequence[Any], fill: int) -> Tensor:
            table = np.full(mask.shape, fill)
            table[mask] = np.concatenate(rows)
            return torch.from_numpy(table).to(self.device)

        inputs = {
            "input_ids": padded([w.ids for w in windows], self.model.config.pad_token_id),
            "attention_mask": torch.from_numpy(mask).long().to(self.device),
        }
        if self.has_types:
            inputs["token_type_ids"] = padded([window.type_ids for window in windows], 0)
        with use_onednn(self.width >= MIN_ONEDNN_WIDTH):
            outputs = self._outputs(inputs)
        if self.head_type == "SequenceClassification":
            return outputs
        indices = output_indices(windows, np.arange(len(windows)) * mask.shape[1])
        return outputs.flatten(0, 1)[torch.from_numpy(indices).long().to(self.device)]

    def _outputs(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return [B, C] or [B, T, C] logits or, without a head, [B, T, L, D] hidden states."""
        if self.head_type is None:
            encoder = self.model
            if encoder.config.is_encoder_decoder:
                encoder = encoder.get_encoder()
            states = encoder(**inputs, output_hidden_states=True).hidden_states
            return torch.stack(states[1:][-MIXED_LAYERS:], 2)
        output = self.model(**inputs)
        if self.head_type == "QuestionAnswering":
            return torch.stack([output.start_logits, output.end_logits], -1)
        return output.logits

    def save(self, folder: Path, labels: Sequence[str], metadata: Mapping[str, Any]) -> None:
        self.model.config.firstwords = dict(metadata)
        self.model.save_pretrained(folder)
        self.tokenizer.save(folder, self.max_length, self.has_types)
