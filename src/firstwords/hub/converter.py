"""The base class for converting settings and weights to and from a class of transformers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from firstwords.core.settings import Count, PositiveCount, validate
from firstwords.models.backbone import Architecture, Vocabulary

LM_HEAD = ("lm_head.", "cls.")  # the prefixes of the weights that fine-tuned models lack
Weights = Mapping[str, Tensor]


class Unsupported(ValueError):
    """No backbone here equals the model. The message is a clause that says why, like "it ..."."""


def require_same_names(weights: Weights, fresh: Weights, prefix: str = "") -> None:
    """Refuse stored weights that lack one of a backbone's, or have more. Files add `prefix`."""
    if missing := next((name for name in fresh if name not in weights), None):
        raise KeyError(prefix + missing)
    if unused := next((name for name in weights if name not in fresh), None):
        raise ValueError(f"its weights have {unused}, for which config.json has no place")


class Converter(ABC):
    """Converts between one of our architectures and the equal class of transformers.

    Attributes:
        model_type: The `model_type` in config.json.
        class_name: The name of the class in transformers.
        methods: The scoring methods for a model of this class that was trained elsewhere.
        architecture: The class of our settings.
        keys: For each of our settings, the key of config.json that has the same value.
        fixed: The entries of config.json for which our backbone supports only one value.
        names: For each of our modules, its name in transformers. `#` stands for a layer's index.
            A tuple names several modules whose weights are concatenated in ours.
        added_heads: For each Auto class that transformers lacks, its class in `added_heads.py`.
        counts: The other whole numbers of config.json that `derived_settings` needs.
    """

    model_type: ClassVar[str]
    class_name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    architecture: ClassVar[type[Architecture]]
    keys: ClassVar[Mapping[str, str]]
    fixed: ClassVar[Mapping[str, Any]]
    names: ClassVar[Mapping[str, str | tuple[str, ...]]]
    added_heads: ClassVar[Mapping[str, str]] = {}
    counts: ClassVar[tuple[str, ...]] = ()

    def config(self, architecture: Any, vocabulary: Vocabulary) -> dict[str, Any]:
        """Return the entries of config.json that describe the architecture."""
        return {
            "model_type": self.model_type,
            "architectures": [self.class_name],
            **self.fixed,
            **{theirs: getattr(architecture, ours) for ours, theirs in self.keys.items()},
            **self.derived_config(architecture, vocabulary),
        }

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the architecture's settings for a config.json, or raise `Unsupported`."""
        for key, value in self.fixed.items():
            if config.get(key, value) != value:
                raise Unsupported(f"its {key} is {config[key]}, not {value}")
        for key in (*(self.keys[name] for name in ("layers", "width", "heads")), *self.counts):
            # Where one is missing, our default need not be that of transformers.
            config = {
                **config,
                key: validate(Count if key in self.counts else PositiveCount, config[key], key),
            }
        given = {ours: config.get(theirs) for ours, theirs in self.keys.items()}
        known = {name: value for name, value in given.items() if value is not None}
        return {**known, **self.derived_settings(config)}

    @abstractmethod
    def derived_config(self, architecture: Any, vocabulary: Vocabulary) -> dict[str, Any]:
        """Return the entries of config.json that are not plain copies of a setting."""

    @abstractmethod
    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that are not plain copies of an entry of config.json."""

    def to_transformers(self, weights: Weights) -> dict[str, Tensor]:
        """Rename our state dict to transformers' names, splitting concatenated weights."""
        converted: dict[str, Tensor] = {}
        for name, tensor in weights.items():
            theirs = self._their_names(name)
            converted.update(zip(theirs, tensor.chunk(len(theirs)), strict=True))
        return converted

    def from_transformers(self, theirs: Weights, names: Iterable[str]) -> dict[str, Tensor]:
        """Build the weights that we call `names` from a state dict of transformers."""

        def find(name: str) -> Tensor:
            # Some checkpoints were saved from the base model, whose names lack the first part.
            bare = name.partition(".")[2]
            return theirs[bare if name not in theirs and bare in theirs else name]

        parts = {name: list(map(find, self._their_names(name))) for name in names}
        return {name: torch.cat(each) if each[1:] else each[0] for name, each in parts.items()}

    def _their_names(self, name: str) -> list[str]:
        """Return the names in transformers of the weights that make up one of ours."""
        number = re.search(r"\d+", name)
        pattern = re.sub(r"\d+", "#", name)
        module, dot, leaf = (pattern, "", "") if pattern in self.names else pattern.rpartition(".")
        theirs = self.names[module]
        stacked = [theirs] if isinstance(theirs, str) else theirs
        return [each.replace("#", number[0] if number else "") + dot + leaf for each in stacked]
