"""A model with a task's output layer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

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
