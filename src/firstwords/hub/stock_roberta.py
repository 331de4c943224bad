"""RoBERTa as `RobertaForMaskedLM`."""

from collections.abc import Mapping
from typing import Any

from ..models.backbone import Vocabulary
from ..models.roberta import Roberta
from .stock import StockClass

_LAYER = "roberta.encoder.layer.#"


class StockRoberta(StockClass):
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
