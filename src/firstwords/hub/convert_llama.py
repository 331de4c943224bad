"""Llama as `LlamaForCausalLM`."""

from collections.abc import Mapping
from typing import Any

from firstwords.models.backbone import Vocabulary
from firstwords.models.llama import Llama

from .converter import Converter, Unsupported

_LAYER = "model.layers.#"


class LlamaConverter(Converter):
    model_type = "llama"
    class_name = "LlamaForCausalLM"
    methods = ("causal",)
    architecture = Llama
    added_heads = {"AutoModelForQuestionAnswering": "LlamaForQuestionAnswering"}
    keys = {
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "feed_forward": "intermediate_size",
        "max_length": "max_position_embeddings",
        "dropout": "attention_dropout",
        "tied": "tie_word_embeddings",
        "rotary_base": "rope_theta",
        "norm_epsilon": "rms_norm_eps",
    }
    fixed = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
    names = {
        "embedding": "model.embed_tokens",
        "layers.#.attention_norm": f"{_LAYER}.input_layernorm",
        "layers.#.query_key": tuple(f"{_LAYER}.self_attn.{part}_proj" for part in "qk"),
        "layers.#.value": f"{_LAYER}.self_attn.v_proj",
        "layers.#.attention_out": f"{_LAYER}.self_attn.o_proj",
        "layers.#.feed_forward_norm": f"{_LAYER}.post_attention_layernorm",
        **{f"layers.#.{part}": f"{_LAYER}.mlp.{part}_proj" for part in ("gate", "up", "down")},
        "final_norm": "model.norm",
        "output": "lm_head",
    }

    def derived_config(self, architecture: Llama, vocabulary: Vocabulary) -> dict[str, Any]:
        return {"num_key_value_heads": architecture.heads}

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        heads = config["num_attention_heads"]
        if (config.get("num_key_value_heads") or heads) != heads:
            raise Unsupported("its heads share their keys and values")
        if config.get("head_dim") not in (None, config["hidden_size"] // heads):
            raise Unsupported("its heads do not add up to its width")
        rotary = config.get("rope_parameters") or {}
        if config.get("rope_scaling") or rotary.get("rope_type", "default") != "default":
            raise Unsupported("its rotary positions are rescaled")
        return {"rotary_base": rotary["rope_theta"]} if "rope_theta" in rotary else {}
