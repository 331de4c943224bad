"""Task heads that transformers lacks for OPT and Llama. This file is copied into their exports."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from transformers import LlamaModel, LlamaPreTrainedModel, OPTModel, OPTPreTrainedModel
from transformers.modeling_outputs import QuestionAnsweringModelOutput, TokenClassifierOutput


class OPTForTokenClassification(OPTPreTrainedModel):
    """OPT with a linear classifier on each token."""

    accepts_loss_kwargs = False  # so that `Trainer` itself averages over accumulated batches

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = OPTModel(config)
        self.classifier = nn.Linear(config.word_embed_proj_dim, config.num_labels)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **options: Any,
    ) -> Any:
        states, inner = _run(self.model, input_ids, attention_mask, options)
        logits = self.classifier(states)
        loss = None if labels is None else F.cross_entropy(logits.mT, labels)
        return TokenClassifierOutput(loss=loss, logits=logits, **inner)


class LlamaForQuestionAnswering(LlamaPreTrainedModel):
    """Llama with a head that predicts the first and the last token of an answer span.

    transformers' own class looks for the backbone under another name, and so leaves it random.
    """

    accepts_loss_kwargs = False  # so that `Trainer` itself averages over accumulated batches

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = LlamaModel(config)
        self.qa_outputs = nn.Linear(config.hidden_size, 2)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **options: Any,
    ) -> Any:
        states, inner = _run(self.model, input_ids, attention_mask, options)
        logits = self.qa_outputs(states)
        start, end = (part.contiguous() for part in logits.unbind(-1))
        loss = None
        if start_positions is not None and end_positions is not None:
            loss = self.loss_function(start, end, start_positions, end_positions)
        return QuestionAnsweringModelOutput(loss, start, end, **inner)


def _run(
    model: nn.Module, ids: Tensor | None, mask: Tensor | None, options: dict[str, Any]
) -> tuple[Tensor, dict[str, Any]]:
    """Return a base model's final states, and the hidden states and attentions if asked for."""
    passed = ("inputs_embeds", "position_ids", "output_hidden_states", "output_attentions")
    output = model(ids, attention_mask=mask, **{k: options[k] for k in passed if k in options})
    return output[0], {"hidden_states": output.hidden_states, "attentions": output.attentions}
