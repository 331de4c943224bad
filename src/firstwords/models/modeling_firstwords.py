"""transformers' interface to the backbones that it has no class for.

This file is copied into each such export, with the files that it imports. Version 4 of
transformers fetches only those that are imported here directly.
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
IGNORED = -100


class FirstwordsConfig(PretrainedConfig):
    """`firstwords` holds the architecture's settings and the scoring methods."""

    model_type = "firstwords"


class TaskHead(nn.Linear):
    """The one kind of layer that transformers initialises; backbones see to their own."""


class FirstwordsPreTrainedModel(PreTrainedModel):
    config_class = FirstwordsConfig
    _keys_to_ignore_on_load_unexpected = (r"task_head\.",)

    def __init__(self, config: Any, outputs: int = 0) -> None:
        super().__init__(config)
        settings = dict(config.firstwords["model"])
        kind = settings.pop("kind")
        module, _, name = kind.partition(":")
        cls: Any = getattr(importlib.import_module(module), name) if name else KINDS[kind]
        self.backbone = cls(**settings).build(Vocabulary(**config.firstwords["vocabulary"]))
        self.reads_ahead = config.firstwords["methods"] != ["causal"]
        if outputs:
            self.task_head = TaskHead(config.hidden_size, outputs)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, TaskHead):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.embedding

    def rows(self, ids: Tensor, mask: Tensor | None, reads_ahead: bool) -> Rows:
        """`mask` is [B, T] or [B, T, T], with ones where attention may go."""
        count, length = ids.shape
        if length > self.config.max_position_embeddings:
            raise ValueError(
                f"The input has {length} tokens, and this model reads at most "
                f"{self.config.max_position_embeddings}."
            )
        visible = torch.ones_like(ids) if mask is None else mask
        allowed = visible.bool().reshape(count, -1, length).expand(-1, length, -1)
        positions = (allowed.any(1).cumsum(-1) - 1).clamp(min=0)
        allowed = allowed if reads_ahead else allowed.tril()
        itself = torch.eye(length, dtype=torch.bool, device=ids.device)
        allowed = allowed | (itself & ~allowed.any(-1, keepdim=True))
        places = torch.arange(ids.numel(), device=ids.device)
        return Rows(ids.flatten(), positions.flatten(), places, allowed)

    def states(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        states = self.backbone.represent(self.rows(ids, mask, self.reads_ahead))
        return states.view(*ids.shape, -1)

    def token_logits(self, ids: Tensor, mask: Tensor | None, reads_ahead: bool) -> Tensor:
        hidden = self.backbone(self.rows(ids, mask, reads_ahead))
        return self.backbone.logits(hidden).view(*ids.shape, -1)

    def task_logits(self, states: Tensor) -> Tensor:
        # Some stacks end without a norm, and their states grow with depth.
        normed = F.layer_norm(states, states.shape[-1:])
        return self.task_head(F.dropout(normed, 0.1, self.training))


class FirstwordsModel(FirstwordsPreTrainedModel):
    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> Any:
        return modeling_outputs.BaseModelOutput(self.states(input_ids, attention_mask))


class FirstwordsForMaskedLM(FirstwordsPreTrainedModel):
    """After masked next-token training, the logits for a mask are one place to its left."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.token_logits(input_ids, attention_mask, reads_ahead=True)
        loss = _token_loss(logits, labels, shifted="mntp" in self.config.firstwords["methods"])
        return modeling_outputs.MaskedLMOutput(loss=loss, logits=logits)


class FirstwordsForCausalLM(FirstwordsPreTrainedModel, GenerationMixin):
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        logits = self.token_logits(input_ids, attention_mask, reads_ahead=False)
        loss = _token_loss(logits, labels, shifted=True)
        return modeling_outputs.CausalLMOutputWithPast(loss=loss, logits=logits)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        """There is no cache: each new token reads the latest window afresh."""
        window = self.config.max_position_embeddings
        mask = None if attention_mask is None else attention_mask[:, -window:]
        return {"input_ids": input_ids[:, -window:], "attention_mask": mask}


class FirstwordsForSequenceClassification(FirstwordsPreTrainedModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config, config.num_labels)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **_: Any,
    ) -> Any:
        """Reads the first real token; in a causal model, the last, which alone has seen all."""
        count, length = input_ids.shape
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        real = mask.bool().reshape(count, -1, length).any(1).int()
        pooled = real.argmax(-1) if self.reads_ahead else real.cumsum(-1).argmax(-1)
        logits = self.task_logits(self.states(input_ids, mask)[torch.arange(count), pooled])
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
            outside = input_ids.shape[1]
            loss = F.cross_entropy(logits, ends.clamp(0, outside), ignore_index=outside)
        start, end = (part.contiguous() for part in logits.unbind(-1))
        return modeling_outputs.QuestionAnsweringModelOutput(loss, start, end)


def _token_loss(logits: Tensor, labels: Tensor | None, shifted: bool) -> Tensor | None:
    if labels is None:
        return None
    if shifted:
        logits, labels = logits[:, :-1], labels[:, 1:]
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORED)
