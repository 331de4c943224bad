"""The transformers model classes (remote code) for architectures that transformers lacks.

This file is copied into each such export, with the sibling files that it imports. Those may import
only each other, torch and numpy. Version 4 of transformers fetches only the siblings that are
imported here directly, which is why some imports look unused.
"""

import importlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel, modeling_outputs

from .attention import Attention  # noqa: F401
from .backbone import Vocabulary
from .boot_bert import BootBert
from .dropout import Dropout  # noqa: F401
from .examples import Examples  # noqa: F401
from .gpt import Gpt2, Opt
from .layer_weighting import ElcBert, GptBert
from .linear import Linear  # noqa: F401
from .ltg import LtgBert
from .rows import Rows
from .spelling import Spelling  # noqa: F401
from .sprint import Sprint

KINDS = {
    "ltg-bert": LtgBert,
    "elc-bert": ElcBert,
    "gpt-bert": GptBert,
    "boot-bert": BootBert,
    "gpt2": Gpt2,
    "opt": Opt,
    "sprint": Sprint,
}
IGNORE_INDEX = -100


class FirstwordsConfig(PretrainedConfig):
    """The configuration. Its `firstwords` entry has the architecture and the scoring methods."""

    model_type = "firstwords"


class TaskHead(nn.Linear):
    """A fine-tuning head. transformers initialises only these; a backbone initialises itself."""


class FirstwordsPreTrainedModel(PreTrainedModel):
    """The base class: a backbone and, if `outputs` is not zero, a task head of that size."""

    config_class = FirstwordsConfig
    _keys_to_ignore_on_load_unexpected = (r"task_head\.",)

    def __init__(self, config: Any, outputs: int = 0) -> None:
        super().__init__(config)
        settings = dict(config.firstwords["model"])
        kind = settings.pop("kind")
        module, _, name = kind.partition(":")
        cls: Any = getattr(importlib.import_module(module), name) if name else KINDS[kind]
        self.backbone = cls(**settings).build(Vocabulary(**config.firstwords["vocabulary"]))
        self.bidirectional = config.firstwords["methods"] != ["causal"]
        if outputs:
            self.task_head = TaskHead(config.hidden_size, outputs)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, TaskHead):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.embedding

    def rows(self, ids: Tensor, mask: Tensor | None, bidirectional: bool) -> Rows:
        """Wrap padded [B, T] ids as `Rows`. `mask` is [B, T] or [B, T, T], with 1 for visible."""
        batch, length = ids.shape
        limit = self.config.max_position_embeddings
        if length > limit:
            raise ValueError(f"The input has {length} tokens; shorten it to at most {limit}.")
        visible = torch.ones_like(ids) if mask is None else mask
        allowed = visible.bool().reshape(batch, -1, length).expand(-1, length, -1)  # [B, T, T]
        positions = (allowed.any(1).cumsum(-1) - 1).clamp(min=0)  # [B, T]; skips left padding
        allowed = allowed if bidirectional else allowed.tril()
        diagonal = torch.eye(length, dtype=torch.bool, device=ids.device)
        allowed = allowed | (diagonal & ~allowed.any(-1, keepdim=True))  # an empty row gives NaN
        flat_indices = torch.arange(ids.numel(), device=ids.device)
        return Rows(ids.flatten(), positions.flatten(), flat_indices, allowed)

    def states(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        """Return the [B, T, D] hidden states that task heads read."""
        states = self.backbone.represent(self.rows(ids, mask, self.bidirectional))
        return states.view(*ids.shape, -1)

    def token_logits(self, ids: Tensor, mask: Tensor | None, bidirectional: bool) -> Tensor:
        """Return the [B, T, V] logits of the language-model head."""
        hidden = self.backbone(self.rows(ids, mask, bidirectional))
        return self.backbone.logits(hidden).view(*ids.shape, -1)

    def task_logits(self, states: Tensor) -> Tensor:
        """Apply the task head to hidden states."""
        # Some stacks end without a norm, and their states grow with depth.
        normed = F.layer_norm(states, states.shape[-1:])
        return self.task_head(F.dropout(normed, 0.1, self.training))


class FirstwordsModel(FirstwordsPreTrainedModel):
    """The backbone alone, for `AutoModel`."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Any:
        return modeling_outputs.BaseModelOutput(self.states(input_ids, attention_mask))


class FirstwordsForMaskedLM(FirstwordsPreTrainedModel):
    """A masked language model. One trained with MNTP predicts a mask one position to its left."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.token_logits(input_ids, attention_mask, bidirectional=True)
        loss = _token_loss(logits, labels, shifted="mntp" in self.config.firstwords["methods"])
        return modeling_outputs.MaskedLMOutput(loss=loss, logits=logits)


class FirstwordsForCausalLM(FirstwordsPreTrainedModel, GenerationMixin):
    """A left-to-right language model."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.token_logits(input_ids, attention_mask, bidirectional=False)
        loss = _token_loss(logits, labels, shifted=True)
        return modeling_outputs.CausalLMOutputWithPast(loss=loss, logits=logits)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        """Pass the latest window of tokens at each step, since there is no key-value cache."""
        window = self.config.max_position_embeddings
        mask = None if attention_mask is None else attention_mask[:, -window:]
        return {"input_ids": input_ids[:, -window:], "attention_mask": mask}


class FirstwordsForSequenceClassification(FirstwordsPreTrainedModel):
    """Classifies from the first real token or, in a causal model, the last, which has seen all."""

    def __init__(self, config: Any) -> None:
        super().__init__(config, config.num_labels)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        batch, length = input_ids.shape
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        real = mask.bool().reshape(batch, -1, length).any(1).int()  # [B, T]
        pooled = real.argmax(-1) if self.bidirectional else real.cumsum(-1).argmax(-1)
        logits = self.task_logits(self.states(input_ids, mask)[torch.arange(batch), pooled])
        if labels is None:
            loss = None
        elif self.config.num_labels == 1 or self.config.problem_type == "regression":
            loss = F.mse_loss(logits, labels.view_as(logits).to(logits.dtype))
        elif labels.is_floating_point():
            loss = F.binary_cross_entropy_with_logits(logits, labels)
        else:
            loss = F.cross_entropy(logits, labels.flatten())
        return modeling_outputs.SequenceClassifierOutput(loss=loss, logits=logits)


class FirstwordsForTokenClassification(FirstwordsPreTrainedModel):
    """Predicts a label for each token."""

    def __init__(self, config: Any) -> None:
        super().__init__(config, config.num_labels)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.task_logits(self.states(input_ids, attention_mask))
        loss = _token_loss(logits, labels, shifted=False)
        return modeling_outputs.TokenClassifierOutput(loss=loss, logits=logits)


class FirstwordsForQuestionAnswering(FirstwordsPreTrainedModel):
    """Predicts the first and the last token of an answer span."""

    def __init__(self, config: Any) -> None:
        super().__init__(config, 2)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.task_logits(self.states(input_ids, attention_mask))  # [B, T, 2]
        loss = None
        if start_positions is not None and end_positions is not None:
            ends = torch.stack([start_positions.flatten(), end_positions.flatten()], -1)
            length = input_ids.shape[1]
            loss = F.cross_entropy(logits, ends.clamp(0, length), ignore_index=length)
        start, end = (part.contiguous() for part in logits.unbind(-1))
        return modeling_outputs.QuestionAnsweringModelOutput(loss, start, end)


def _token_loss(logits: Tensor, labels: Tensor | None, shifted: bool) -> Tensor | None:
    """Return the mean cross-entropy. If `shifted`, each position predicts the next label."""
    if labels is None:
        return None
    if shifted:
        logits, labels = logits[:, :-1], labels[:, 1:]
    return F.cross_entropy(
        logits.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORE_INDEX
    )
