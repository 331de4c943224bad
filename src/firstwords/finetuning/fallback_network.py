"""Models of other designs, and T5, run by transformers in padded batches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstwords.hub.fallback import LEAST_ONEDNN_WIDTH, longest_input, pretrained
from firstwords.hub.locate import load_tokenizer
from firstwords.models.linear import through_onednn

from .features import EncodedInput
from .network import MIXED_LAYERS, Network, label_entries, with_padding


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
