"""A hash of a loaded language model, by which its results are told from another model's."""

import hashlib
from typing import Any

import torch

from firstwords.core.fingerprints import code_fingerprint, settings_identity, value_fingerprint
from firstwords.hub.fallback import FallbackArchitecture
from firstwords.models.backbone import Architecture
from firstwords.models.language_model import LanguageModel
from firstwords.models.registry import ARCHITECTURES


def loaded_model_fingerprint(model: LanguageModel) -> str:
    """Hash a model's weights, settings and tokenizer as they are in memory.

    A run, its copy, its model folder and the object that `load` returns thus have the same hash.
    """
    weights = hashlib.sha256()
    for _, tensor in sorted(model.backbone.state_dict().items()):
        weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    tokenizer = [model.tokenizer.fingerprint, model.tokenizer.frame]
    return value_fingerprint([weights.hexdigest(), _settings(model.architecture), tokenizer])


def _settings(architecture: Architecture) -> dict[str, Any]:
    if isinstance(architecture, FallbackArchitecture):
        config = next(iter(architecture.models.values())).config.to_dict()
        # These keys say where and by which version the model was saved.
        return {k: str(v) for k, v in config.items() if k[0] != "_" and "version" not in k}
    kind = ARCHITECTURES.name(architecture)
    kind = code_fingerprint(kind, "model.kind") if ":" in kind else kind
    return settings_identity(architecture) | {"kind": kind}
