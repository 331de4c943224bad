"""The transformers model classes (remote code) for architectures that transformers lacks.

This file is copied into each such export, with the sibling files that it imports. Those may import
only each other, torch and numpy. Version 4 of transformers fetches only the siblings that are
imported here directly, which is why some imports look unused.
"""

import importlib
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import (
    DynamicCache,
    GenerationMixin,
    PretrainedConfig,
    PreTrainedModel,
    modeling_outputs,
)

from .attention import Attention  # noqa: F401
from .backbone import Vocabulary
from .boot_bert import BootBert
from .chain_crf import max_marginals  # noqa: F401
from .dropout import is_exported
from .examples import Examples  # noqa: F401
from .gpt import Gpt2, Opt
from .layer_weighting import ElcBert, GptBert
from .linear import Linear  # noqa: F401
from .llama import Llama
from .lstm import Lstm
from .ltg import LtgBert
from .ngram import Ngram
from .roberta import PreNormRoberta, Roberta
from .rows import Rows, Trace
from .spelling import Spelling  # noqa: F401
from .sprint import Sprint
from .tuned_heads import IGNORE_INDEX, TUNED_HEADS
from .word_encoder import Encoded, HeadShape
from .words import Words  # noqa: F401

KINDS = {
    "ltg-bert": LtgBert,
    "elc-bert": ElcBert,
    "gpt-bert": GptBert,
    "boot-bert": BootBert,
    "gpt2": Gpt2,
    "opt": Opt,
    "llama": Llama,
    "roberta": Roberta,
    "roberta-pre-norm": PreNormRoberta,
    "sprint": Sprint,
    "lstm": Lstm,
    "ngram": Ngram,
}
# The tensors, besides the embeddings, that have a row for each token.
BY_TOKEN = ("output.weight", "output_bias", "parts")


class FirstwordsConfig(PretrainedConfig):
    """The configuration. Its `firstwords` entry has the architecture and the scoring methods."""

    model_type = "firstwords"
    keys_to_ignore_at_inference = ["past_key_values", "cache"]  # noqa: RUF012


class TaskHead(nn.Linear):
    """A fine-tuning head. transformers initialises only these; a backbone initialises itself."""


class Pass(NamedTuple):
    """A forward pass: its [B, T, D] final states, and whatever else was asked for."""

    states: Tensor
    cache: Any
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None


class CacheSlots:
    """Gives each call of one forward pass its own entry of transformers' cache."""

    def __init__(self, cache: Any) -> None:
        self.cache, self.slot = cache, 0

    def __call__(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        stored: tuple[Tensor, Tensor] = self.cache.update(keys, values, self.slot)
        self.slot += keys.shape[2] > 0
        return stored


class FirstwordsPreTrainedModel(PreTrainedModel):
    """The base class: a backbone and, if `outputs` is not zero, a task head of that size.

    A model that was fine-tuned with a tuned head has that instead, in the class for its task.
    """

    config_class = FirstwordsConfig
    head_type: str | None = None
    head_name = "classifier"  # PEFT trains and saves a task's head only under the usual name
    accepts_loss_kwargs = False  # so that `Trainer` itself averages over accumulated batches
    _keys_to_ignore_on_load_unexpected = (r"^(classifier|qa_outputs|tuned_head)\.",)

    def __init__(self, config: Any, outputs: int = 0) -> None:
        super().__init__(config)
        settings = dict(config.firstwords["model"])
        kind = settings.pop("kind")
        module, _, name = kind.partition(":")
        cls: Any = getattr(importlib.import_module(module), name) if name else KINDS[kind]
        self.architecture, self.kind = cls(**settings).for_export(), kind
        vocabulary = {**config.firstwords["vocabulary"], "size": config.vocab_size}
        self.backbone = self.architecture.build(Vocabulary(**vocabulary))
        self.bidirectional = config.firstwords["methods"] != ["causal"]
        self.tuned_head: Any = None
        stored = config.firstwords.get("tuned_head")
        if outputs and stored and self._fits(stored["head_type"], stored["shape"]["outputs"]):
            sizes = HeadShape(**stored["shape"]), config.hidden_size, config.vocab_size
            self.tuned_head = TUNED_HEADS[self.head_type](*sizes)
        elif outputs:
            self.add_module(self.head_name, TaskHead(config.hidden_size, outputs))
        self.post_init()

    def _fits(self, head_type: str | None, labels: int) -> bool:
        """Say whether a stored head is for this class and, if it has labels, for so many."""
        return head_type == self.head_type and labels in (0, self.config.num_labels)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, TaskHead):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.embedding

    def set_input_embeddings(self, embedding: nn.Embedding) -> None:
        self.backbone.embedding = embedding

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> nn.Embedding:
        """Also resize the output layer. A new token gets the mean of the others' weights."""
        self._require_built_in("resize_token_embeddings")
        if self.tuned_head:
            raise ValueError("A tuned head knows its tokens' spelling, so they cannot change.")
        embedding = super().resize_token_embeddings(*arguments, **options)
        size = len(embedding.weight)
        for name, old in self.backbone.state_dict().items():
            if name in BY_TOKEN and len(old) != size:
                new = old.mean(0) if old.is_floating_point() else torch.zeros_like(old[0])
                resized = torch.cat([old[:size], new.expand(max(size - len(old), 0), *new.shape)])
                owner, _, attribute = name.rpartition(".")
                resized = nn.Parameter(resized) if old.is_floating_point() else resized
                setattr(self.backbone.get_submodule(owner), attribute, resized)
        return embedding

    def run(
        self,
        ids: Tensor | None,
        mask: Tensor | None,
        embeddings: Tensor | None,
        options: dict[str, Any],
        lm_head: str | None = None,
    ) -> Pass:
        """Run the backbone on the arguments of `forward`, for a task or a causal or masked head."""
        if (ids is None) == (embeddings is None):
            raise ValueError("Give either input_ids or inputs_embeds.")
        if embeddings is not None:
            ids = self._ids_for(embeddings)
        assert ids is not None

        def wants(name: str) -> bool:
            default = getattr(self.config, name, name == "use_cache")
            return default if options.get(name) is None else options[name]

        is_causal = lm_head == "causal" if lm_head else not self.bidirectional
        cache = _given_cache(options)
        if cache is not None and not (is_causal and self._has_own_states):
            raise ValueError("This model cannot use a key-value cache.")
        if cache is None and lm_head == "causal" and self._has_own_states:
            # A graph's outputs must be tensors.
            is_wanted = wants("use_cache") and not (self.training or is_exported())
            cache = DynamicCache() if is_wanted else None
        trace = None
        if wants("output_hidden_states") or wants("output_attentions"):
            self._require_built_in("output_hidden_states or output_attentions")
            trace = Trace(attentions=[] if wants("output_attentions") else None)

        cached = 0 if cache is None else cache.get_seq_length()
        positions, allowed = self._layout(ids, mask, cached, is_causal)
        rows = Rows(
            ids.flatten(),
            positions.flatten(),
            torch.arange(ids.numel(), device=ids.device),
            allowed,
            embeddings=None if embeddings is None else embeddings.flatten(0, 1),
            trace=trace,
            cache=None if cache is None else CacheSlots(cache),
        )
        states = (self.backbone if lm_head else self.backbone.represent)(rows).view(*ids.shape, -1)
        hidden_states = None
        if trace and wants("output_hidden_states"):
            hidden_states = (*(each.view(*ids.shape, -1) for each in trace.states), states)
        attentions = tuple(trace.attentions) if trace and trace.attentions else None
        return Pass(states, cache, hidden_states, attentions)

    def _layout(
        self, ids: Tensor, mask: Tensor | None, cached: int, is_causal: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the [B, T] positions of the new tokens, and which of all S tokens each one sees.

        `mask` is [B, S] or [B, T, S], with 1 for visible.
        """
        batch, length = ids.shape
        total, limit = cached + length, self.config.max_position_embeddings
        if total > limit and self.architecture.has_length_limit:
            raise ValueError(f"The input has {total} tokens; shorten it to at most {limit}.")
        visible = ids.new_ones(batch, total) if mask is None else mask
        allowed = visible.bool().reshape(batch, -1, total).expand(-1, length, -1)  # [B, T, S]
        positions = (allowed.any(1).long().cumsum(-1) - 1).clamp(
            min=0
        )  # [B, S]; skips left padding
        allowed = allowed.tril(cached) if is_causal else allowed
        columns = torch.arange(total, device=ids.device)
        is_own = columns[cached:, None] == columns
        # An empty row would give NaN.
        return positions[:, cached:], allowed | (is_own & ~allowed.any(-1, keepdim=True))

    def _ids_for(self, embeddings: Tensor) -> Tensor:
        """Return stand-ins for the ids of [B, T, D] embeddings. BootBERT must know the masks."""
        self._require_built_in("inputs_embeds")
        mask = self.config.firstwords["vocabulary"]["mask"] or 0
        is_mask = (embeddings == self.backbone.embedding.weight[mask]).all(-1)
        return torch.where(is_mask, mask, mask + 1)

    @property
    def _has_own_states(self) -> bool:
        return self.kind in KINDS and self.architecture.has_hidden_states

    def _require_built_in(self, feature: str) -> None:
        if not self._has_own_states:
            raise ValueError(f"Only the built-in neural architectures support {feature}.")

    def finish(self, output: Any, options: dict[str, Any]) -> Any:
        """Return an output as a tuple if `return_dict` is false."""
        return output.to_tuple() if options.get("return_dict") is False else output

    def token_logits(self, states: Tensor) -> Tensor:
        """Apply the language-model head to [B, T, D] states."""
        return self.backbone.logits(states.flatten(0, 1)).view(*states.shape[:2], -1)

    def task_logits(self, states: Tensor) -> Tensor:
        """Apply the task head to hidden states."""
        # Some stacks end without a norm, and their states grow with depth.
        normed = F.layer_norm(states, (self.config.hidden_size,))
        return getattr(self, self.head_name)(F.dropout(normed, 0.1, self.training))

    def encode_words(
        self, states: Tensor, ids: Tensor | None, mask: Tensor | None
    ) -> tuple[Encoded, Tensor]:
        """Run the tuned head's encoder on [B, T, D] states. Also return which tokens are real."""
        if ids is None:
            raise ValueError("A tuned head reads the tokens' spelling, so it needs input_ids.")
        real, encoder = _real_tokens(states, mask), self.tuned_head.encoder
        return encoder(states[real], encoder.find_words(ids[real], real.sum(1).cpu().numpy())), real

    def task_logits_by_token(
        self, states: Tensor, ids: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        """Return either head's [B, T, C] logits. The tuned head gives padding very low ones."""
        if not self.tuned_head:
            return self.task_logits(states)
        encoded, real = self.encode_words(states, ids, mask)
        logits = self.tuned_head(encoded)
        return logits.new_full((*real.shape, logits.shape[1]), -1e4).index_put((real,), logits)


class FirstwordsModel(FirstwordsPreTrainedModel):
    """The backbone alone, for `AutoModel`."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options)
        return self.finish(modeling_outputs.BaseModelOutputWithPast(*done), options)


class FirstwordsForMaskedLM(FirstwordsPreTrainedModel):
    """A masked language model. One trained with MNTP predicts a mask one position to its left."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options, "masked")
        logits = self.token_logits(done.states)
        loss = _token_loss(logits, labels, shifted="mntp" in self.config.firstwords["methods"])
        return self.finish(modeling_outputs.MaskedLMOutput(loss, logits, *done[2:]), options)


class FirstwordsForCausalLM(FirstwordsPreTrainedModel, GenerationMixin):
    """A left-to-right language model."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options, "causal")
        logits = self.token_logits(done.states)
        loss = _token_loss(logits, labels, shifted=True)
        output = modeling_outputs.CausalLMOutputWithPast(loss, logits, *done[1:])
        return self.finish(output, options)

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        """transformers' own would have one entry for each layer, and Sprint needs more."""
        return False

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Pass the tokens that are not cached or, past the model's context, the latest window."""
        name, tokens = "input_ids", input_ids
        if inputs_embeds is not None:
            generated = self.backbone.embedding(input_ids)
            name, tokens = "inputs_embeds", torch.cat([inputs_embeds, generated], 1)
        passed = ("use_cache", "output_hidden_states", "output_attentions")
        inputs = {key: options[key] for key in passed if key in options}
        window, cache = self.config.max_position_embeddings, _given_cache(options)
        if tokens.shape[1] > window:
            mask = None if attention_mask is None else attention_mask[:, -window:]
            return inputs | {name: tokens[:, -window:], "attention_mask": mask, "use_cache": False}
        cached = 0 if cache is None else cache.get_seq_length()
        return inputs | {name: tokens[:, cached:], "attention_mask": attention_mask, "cache": cache}


class FirstwordsForSequenceClassification(FirstwordsPreTrainedModel):
    """Classifies from the first real token or, in a causal model, the last, which has seen all."""

    head_type = "SequenceClassification"

    def __init__(self, config: Any) -> None:
        super().__init__(config, config.num_labels)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options)
        if self.tuned_head:
            encoded, _ = self.encode_words(done.states, input_ids, attention_mask)
            logits = self.tuned_head(encoded)
        else:
            real = _real_tokens(done.states, attention_mask).int()
            pooled = real.argmax(-1) if self.bidirectional else real.cumsum(-1).argmax(-1)
            logits = self.task_logits(done.states[torch.arange(len(real)), pooled])
        if labels is None:
            loss = None
        elif self.config.num_labels == 1 or self.config.problem_type == "regression":
            loss = F.mse_loss(logits, labels.view_as(logits).to(logits.dtype))
        elif labels.is_floating_point():
            loss = F.binary_cross_entropy_with_logits(logits, labels)
        else:
            loss = F.cross_entropy(logits, labels.flatten())
        output = modeling_outputs.SequenceClassifierOutput(loss, logits, *done[2:])
        return self.finish(output, options)


class FirstwordsForTokenClassification(FirstwordsPreTrainedModel):
    """Predicts a label for each token."""

    head_type = "TokenClassification"

    def __init__(self, config: Any) -> None:
        super().__init__(config, config.num_labels)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options)
        logits = self.task_logits_by_token(done.states, input_ids, attention_mask)
        loss = _token_loss(logits, labels, shifted=False)
        output = modeling_outputs.TokenClassifierOutput(loss, logits, *done[2:])
        return self.finish(output, options)


class FirstwordsForQuestionAnswering(FirstwordsPreTrainedModel):
    """Predicts the first and the last token of an answer span."""

    head_type, head_name = "QuestionAnswering", "qa_outputs"

    def __init__(self, config: Any) -> None:
        super().__init__(config, 2)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> Any:
        done = self.run(input_ids, attention_mask, inputs_embeds, options)
        logits = self.task_logits_by_token(done.states, input_ids, attention_mask)  # [B, T, 2]
        loss, length = None, logits.shape[1]
        if start_positions is not None and end_positions is not None:
            ends = torch.stack([start_positions.flatten(), end_positions.flatten()], -1)
            loss = F.cross_entropy(logits, ends.clamp(0, length), ignore_index=length)
        start, end = (part.contiguous() for part in logits.unbind(-1))
        output = modeling_outputs.QuestionAnsweringModelOutput(loss, start, end, *done[2:])
        return self.finish(output, options)


def _real_tokens(states: Tensor, mask: Tensor | None) -> Tensor:
    """Return which of [B, T, D] states are not padding, given a [B, T] or [B, T, T] mask."""
    batch, length = states.shape[:2]
    visible = states.new_ones(batch, length) if mask is None else mask
    return visible.bool().reshape(batch, -1, length).any(1)


def _given_cache(options: dict[str, Any]) -> Any:
    """Return the cache among a call's options. transformers 5 has renamed it."""
    return options.get("past_key_values") if options.get("cache") is None else options["cache"]


def _token_loss(logits: Tensor, labels: Tensor | None, shifted: bool) -> Tensor | None:
    """Return the mean cross-entropy. If `shifted`, each position predicts the next label."""
    if labels is None:
        return None
    if shifted:
        logits, labels = logits[:, :-1], labels[:, 1:]
    return F.cross_entropy(
        logits.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORE_INDEX
    )
