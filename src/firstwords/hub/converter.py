"""Translates between a backbone and one of transformers' own classes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from firstwords.models.backbone import Architecture, Vocabulary

# How the names of the language-model head begin. Fine-tuned models have none.
LM_HEAD = "lm_head."


class Unsupported(ValueError):
    """The stock class has a setting that the backbone lacks."""


class Converter(ABC):
    model_type: ClassVar[str]
    class_name: ClassVar[str]
    # The scoring methods for a model of this class that was trained elsewhere.
    methods: ClassVar[tuple[str, ...]]
    architecture: ClassVar[type[Architecture]]
    # Our settings, as keys of config.json.
    keys: ClassVar[Mapping[str, str]]
    # What the stock class can vary and the backbone cannot.
    fixed: ClassVar[Mapping[str, Any]]
    # Our modules as theirs. `#` is a layer's number; several names are stacked in one of ours.
    names: ClassVar[Mapping[str, str | tuple[str, ...]]]
    # Auto classes for which `added_heads.py` has what transformers lacks.
    added_heads: ClassVar[Mapping[str, str]] = {}

    def fits(self, architecture: Architecture) -> bool:
        return type(architecture) is self.architecture

    def config(self, architecture: Any, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "model_type": self.model_type,
            "architectures": [self.class_name],
            **self.fixed,
            **{theirs: getattr(architecture, ours) for ours, theirs in self.keys.items()},
            **self.derived_config(architecture, vocabulary),
        }

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        for key, value in self.fixed.items():
            if config.get(key, value) != value:
                raise Unsupported(f"its {key} is {config[key]}, not {value}")
        given = {ours: config.get(theirs) for ours, theirs in self.keys.items()}
        known = {name: value for name, value in given.items() if value is not None}
        return {**known, **self.derived_settings(config)}

    @abstractmethod
    def derived_config(self, architecture: Any, vocabulary: Vocabulary) -> dict[str, Any]:
        """The entries of config.json that are no plain copy of a setting."""

    @abstractmethod
    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that are no plain copy of an entry of config.json."""

    def to_transformers(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        stock: dict[str, Tensor] = {}
        for name, tensor in weights.items():
            theirs = self._stock_names(name)
            stock.update(zip(theirs, tensor.chunk(len(theirs)), strict=True))
        return stock

    def from_transformers(
        self, stock: Mapping[str, Tensor], names: Iterable[str]
    ) -> dict[str, Tensor]:
        def find(name: str) -> Tensor:
            # Some checkpoints were saved from the base model, whose names lack the first part.
            bare = name.partition(".")[2]
            return stock[bare if name not in stock and bare in stock else name]

        return {name: torch.cat([find(n) for n in self._stock_names(name)]) for name in names}

    def _stock_names(self, name: str) -> list[str]:
        number = re.search(r"\d+", name)
        pattern = re.sub(r"\d+", "#", name)
        module, dot, leaf = (pattern, "", "") if pattern in self.names else pattern.rpartition(".")
        theirs = self.names[module]
        stacked = [theirs] if isinstance(theirs, str) else theirs
        return [each.replace("#", number[0] if number else "") + dot + leaf for each in stacked]
