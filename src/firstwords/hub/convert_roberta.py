"""RoBERTa as `RobertaForMaskedLM`, or as `RobertaPreLayerNormForMaskedLM`."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from firstwords.models.backbone import Vocabulary
from firstwords.models.roberta import Roberta
from firstwords.models.roberta_pre_norm import PreNormRoberta

from .converter import Converter

_LAYER = "roberta.encoder.layer.#"


class RobertaConverter(Converter):
    model_type = "roberta"
    class_name = "RobertaForMaskedLM"
    methods = ("pll", "holistic")
    architecture = Roberta
    keys = {
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "feed_forward": "intermediate_size",
        "dropout": "hidden_dropout_prob",
        "token_types": "type_vocab_size",
        "norm_epsilon": "layer_norm_eps",
    }
    fixed = {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "tie_word_embeddings": True,
        "is_decoder": False,
    }
    names = {
        "embedding": "roberta.embeddings.word_embeddings",
        "positions": "roberta.embeddings.position_embeddings",
        "token_types": "roberta.embeddings.token_type_embeddings",
        "embedding_norm": "roberta.embeddings.LayerNorm",
        "layers.#.query_key_value": tuple(
            f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "layers.#.attention_out": f"{_LAYER}.attention.output.dense",
        "layers.#.attention_norm": f"{_LAYER}.attention.output.LayerNorm",
        "layers.#.up": f"{_LAYER}.intermediate.dense",
        "layers.#.down": f"{_LAYER}.output.dense",
        "layers.#.feed_forward_norm": f"{_LAYER}.output.LayerNorm",
        "head_dense": "lm_head.dense",
        "head_norm": "lm_head.layer_norm",
        "output_bias": "lm_head.bias",
    }

    def derived_config(self, architecture: Roberta, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "max_position_embeddings": architecture.max_length + (vocabulary.pad or 0) + 1,
            "attention_probs_dropout_prob": architecture.dropout,
        }

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"max_length": config["max_position_embeddings"] - config["pad_token_id"] - 1}


_PRE_NORM = "roberta_prelayernorm"


def _renamed(theirs: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(theirs, str):
        return theirs.replace("roberta.", f"{_PRE_NORM}.")
    return tuple(str(_renamed(name)) for name in theirs)


class PreNormRobertaConverter(RobertaConverter):
    model_type = "roberta-prelayernorm"
    class_name = "RobertaPreLayerNormForMaskedLM"
    architecture = PreNormRoberta
    fixed = {**RobertaConverter.fixed, "tie_word_embeddings": False}
    names = {
        **{ours: _renamed(theirs) for ours, theirs in RobertaConverter.names.items()},
        "layers.#.attention_norm": _renamed(f"{_LAYER}.attention.LayerNorm"),
        "layers.#.feed_forward_norm": _renamed(f"{_LAYER}.intermediate.LayerNorm"),
        "final_norm": f"{_PRE_NORM}.LayerNorm",
        "output": "lm_head.decoder",
    }

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return super().settings({"tie_word_embeddings": True, **config})

    def to_transformers(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Untied, the class has two biases. Version 5 of transformers uses only the decoder's."""
        return {**super().to_transformers(weights), "lm_head.decoder.bias": weights["output_bias"]}

    def from_transformers(
        self, stock: Mapping[str, Tensor], names: Iterable[str]
    ) -> dict[str, Tensor]:
        used = stock.get("lm_head.decoder.bias")
        return super().from_transformers(
            stock if used is None else {**stock, "lm_head.bias": used}, names
        )
