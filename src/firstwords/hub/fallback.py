"""Runs language models that have no backbone here with transformers' own code.

They can be scored and can teach in distillation, but cannot be trained further.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstwords.core.errors import InputError
from firstwords.models.backbone import SIZE_LIMITS, Architecture, Backbone, Vocabulary
from firstwords.models.examples import Examples
from firstwords.models.linear import use_onednn
from firstwords.models.rows import Rows

from .convert_architectures import CONVERTERS
from .locate import weight_files
from .registry import is_published_layout
from .size_guard import at_most

_UNLIMITED_LENGTH = 2048
_MAX_HEAD_PARAMETERS = 10**7  # of a new task head, which the stored weights lack
# Padded batches come in many shapes, and only wide layers repay compiling a kernel for each.
MIN_ONEDNN_WIDTH = 512
# For each `AutoModelFor...` class: the name fragments that imply it, and its scoring methods.
_HEADS = {
    "MaskedLM": (("MaskedLM", "PreTraining", "WithLMHeadModel"), ("pll", "holistic")),
    "CausalLM": (("CausalLM", "LMHeadModel"), ("causal",)),
    "Seq2SeqLM": (("ConditionalGeneration", "BartModel"), ("enc-dec",)),
}


@dataclass(frozen=True, kw_only=True)
class FallbackArchitecture(Architecture):
    """Stands in for the settings of a transformers model. Only `max_length` is meaningful.

    Attributes:
        reason: Why no backbone here equals the model.
        vocab_size: The number of logits for each token.
        models: The loaded transformers model for each key of `_HEADS` that it supports.
    """

    reason: str
    vocab_size: int
    models: Mapping[str, Any] = field(repr=False, compare=False)

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return FallbackBackbone(self.models, vocabulary.pad or 0)


class FallbackBackbone(Backbone):
    """Wraps transformers models as a backbone that supports only `at_targets`.

    Its "hidden states" are already logits, as transformers has no general way to separate the two.
    """

    def __init__(self, models: Mapping[str, Any], pad: int) -> None:
        super().__init__()
        self.models, self.pad = nn.ModuleDict(models), pad
        self.embedding = next(iter(models.values())).get_input_embeddings()

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        raise TypeError("transformers' classes cannot read packed rows")

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden

    def at_targets(self, examples: Examples) -> Tensor:
        head = "Seq2SeqLM" if examples.source else "CausalLM" if examples.causal[0] else "MaskedLM"
        model: Any = self.models[head]
        inputs = self._inputs(examples.source or examples)
        if examples.source:
            inputs |= {f"decoder_{name}": value for name, value in self._inputs(examples).items()}
            inputs["decoder_input_ids"][:, 0] = model.config.decoder_start_token_id or self.pad
        wanted = self._padded(examples, examples.weights != 0, False)  # [B, T]
        narrowed = False

        def only_targets(_: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            nonlocal narrowed
            if arguments[0].shape[:-1] != wanted.shape:
                return arguments
            narrowed = True
            return (arguments[0][wanted][None], *arguments[1:])  # [B, T, D] to [1, N, D]

        # The projection onto the vocabulary is the costly part, and most models call it last.
        projection = model.get_output_embeddings() or nn.Identity()
        is_wide = self.embedding.weight.shape[1] >= MIN_ONEDNN_WIDTH
        with projection.register_forward_pre_hook(only_targets), use_onednn(is_wide):
            try:
                logits = model(**inputs).logits
            except (ValueError, ArithmeticError, RuntimeError, IndexError, TypeError) as error:
                # Its classes check few of their settings before they run.
                reason = " ".join(str(error).split())[:300]
                raise InputError(
                    f"transformers failed to run {model.name_or_path}: {reason}. Check its "
                    "config.json, or copy the model again."
                ) from error
        return logits[0] if narrowed else logits[wanted]

    def hidden_states(self, examples: Examples) -> list[Tensor]:
        """Return the tokens' [N, D] states in each layer, or in each of the encoder's."""
        head = "CausalLM" if examples.causal[0] else "MaskedLM"
        model: Any = self.models[head if head in self.models else "Seq2SeqLM"]
        network = model.base_model if head in self.models else model.get_encoder()
        inputs = self._inputs(examples)
        states = getattr(network(**inputs, output_hidden_states=True), "hidden_states", None)
        if not states:
            raise InputError(f"The code of {model.name_or_path} gives no hidden states.")
        return [each[inputs["attention_mask"].bool()] for each in states]

    def _inputs(self, examples: Examples) -> dict[str, Tensor]:
        return {
            "input_ids": self._padded(examples, examples.inputs, self.pad),
            "attention_mask": self._padded(examples, np.ones_like(examples.inputs), 0),
        }

    def _padded(self, examples: Examples, values: Any, fill: int) -> Tensor:
        """Lay one value per token out as a right-padded [B, T] tensor."""
        real = np.arange(examples.lengths.max()) < examples.lengths[:, None]
        padded = np.full(real.shape, fill, values.dtype)
        padded[real] = values
        return torch.from_numpy(padded).to(self.device)


def language_model_code(config: Mapping[str, Any]) -> list[str]:
    """Return the keys of `_HEADS` for which a model's config.json points to remote code."""
    return [head for head in _HEADS if f"AutoModelFor{head}" in config.get("auto_map", {})]


def load_fallback(
    folder: Path, stored: Mapping[str, Any], reason: str, trusted: bool
) -> tuple[FallbackArchitecture, tuple[str, ...]]:
    """Load a model with transformers. Return its architecture and its scoring methods.

    `stored` is its config.json, and `trusted` says whether its remote code may run.
    """
    import transformers

    remote_heads, names = language_model_code(stored), " ".join(stored.get("architectures") or [])
    if remote_heads and not trusted:
        # Some designs have joined transformers since their code was published.
        kind = stored.get("model_type")
        if kind not in transformers.CONFIG_MAPPING or kind in CONVERTERS:
            why = f"{reason}, and " if is_published_layout(stored) else ""
            raise ValueError(
                f"{why}it comes with code of its own. To run that, add --trust-remote-code"
            )
        remote_heads = []
    implied = [head for head, (signs, _) in _HEADS.items() if any(s in names for s in signs)]
    heads = remote_heads or implied[:1]
    if not heads:
        raise ValueError(f"{reason}, and it is not a masked, causal or encoder-decoder model")
    models = {}
    for head in heads:
        models[head], missing = pretrained(folder, f"AutoModelFor{head}", trusted)
        if missing:
            raise ValueError(f"it lacks the weights {missing[0]}")
    methods = [method for head in heads for method in _HEADS[head][1]]
    # GPT-BERT's checkpoints come this way, and nothing in them says where a mask is predicted.
    if "MaskedLM" in remote_heads:
        methods.append("mntp")
    model = models[heads[0]]
    size = model.config.get_text_config(decoder=True).vocab_size
    length = min(max_input_length(model), SIZE_LIMITS["max_length"])
    shape = FallbackArchitecture(max_length=length, vocab_size=size, reason=reason, models=models)
    return shape, tuple(methods)


def pretrained(folder: Path, auto: str, trusted: bool, **options: Any) -> tuple[Any, list[str]]:
    """Load a model in fp32 with the Auto class `auto`. Return it and its missing weights' names."""
    import transformers

    # Tied tables count once for each use, and a quantised weight takes less than a byte.
    most_parameters = 4 * sum(file.stat().st_size for file in weight_files(folder))
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    # Its report of unused weights would alarm, and the caller judges the missing ones.
    transformers.logging.set_verbosity_error()
    try:
        with at_most(most_parameters + _MAX_HEAD_PARAMETERS):
            model, report = getattr(transformers, auto).from_pretrained(
                folder, trust_remote_code=trusted, output_loading_info=True, **options
            )
    except Exception as error:  # each of its classes fails in its own way on an odd config.json
        raise ValueError(" ".join(str(error).split())[:300]) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    model.config.use_cache = False
    return model.float(), sorted(report["missing_keys"])


def max_input_length(model: Any) -> int:
    """Return the most tokens that a transformers model can read at once."""
    config = model.config
    # RoBERTa's relatives count positions from the one after the padding id.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else config.pad_token_id + 1
    stated = (getattr(config, name, None) for name in ("max_position_embeddings", "n_positions"))
    return next((n for n in stated if n and n > 0), _UNLIMITED_LENGTH) - unused
