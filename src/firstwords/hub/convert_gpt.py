"""GPT-2 as `GPT2LMHeadModel`, and OPT as `OPTForCausalLM`."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from firstwords.models.backbone import Architecture, Vocabulary
from firstwords.models.gpt import Gpt2, GptShape, Opt

from .converter import Converter

_GPT2_LAYER, _OPT_LAYER = "transformer.h.#", "model.decoder.layers.#"


class _StockGpt(Converter):
    methods = ("causal",)

    def fits(self, architecture: Architecture) -> bool:
        is_stock = isinstance(architecture, GptShape) and architecture.positions == "learned"
        return is_stock and super().fits(architecture)


class Gpt2Converter(_StockGpt):
    model_type = "gpt2"
    class_name = "GPT2LMHeadModel"
    architecture = Gpt2
    keys = {
        "layers": "n_layer",
        "width": "n_embd",
        "heads": "n_head",
        "feed_forward": "n_inner",
        "max_length": "n_positions",
        "dropout": "resid_pdrop",
    }
    fixed = {
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }
    names = {
        "embedding": "transformer.wte",
        "positions": "transformer.wpe",
        "layers.#.attention_norm": f"{_GPT2_LAYER}.ln_1",
        "layers.#.query_key_value": f"{_GPT2_LAYER}.attn.c_attn",
        "layers.#.attention_out": f"{_GPT2_LAYER}.attn.c_proj",
        "layers.#.feed_forward_norm": f"{_GPT2_LAYER}.ln_2",
        "layers.#.up": f"{_GPT2_LAYER}.mlp.c_fc",
        "layers.#.down": f"{_GPT2_LAYER}.mlp.c_proj",
        "final_norm": "transformer.ln_f",
    }

    def derived_config(self, architecture: Gpt2, vocabulary: Vocabulary) -> dict[str, Any]:
        return dict.fromkeys(("embd_pdrop", "attn_pdrop"), architecture.dropout)

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"feed_forward": config.get("n_inner") or 4 * config["n_embd"]}

    def to_transformers(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return super().to_transformers(_transposed(weights))

    def from_transformers(
        self, stock: Mapping[str, Tensor], names: Iterable[str]
    ) -> dict[str, Tensor]:
        return _transposed(super().from_transformers(stock, names))


def _transposed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The stock class stores the matrices of its layers the other way round."""
    return {name: w.t() if name.startswith("layers.") else w for name, w in weights.items()}


class OptConverter(_StockGpt):
    model_type = "opt"
    class_name = "OPTForCausalLM"
    architecture = Opt
    added_heads = {"AutoModelForTokenClassification": "OPTForTokenClassification"}
    keys = {
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "feed_forward": "ffn_dim",
        "max_length": "max_position_embeddings",
        "dropout": "dropout",
    }
    fixed = {
        "activation_function": "relu",
        "do_layer_norm_before": True,
        "_remove_final_layer_norm": False,
        "enable_bias": True,
        "layer_norm_elementwise_affine": True,
        "tie_word_embeddings": True,
    }
    names = {
        "embedding": "model.decoder.embed_tokens",
        "positions": "model.decoder.embed_positions",
        "project_in": "model.decoder.project_in",
        "project_out": "model.decoder.project_out",
        "layers.#.attention_norm": f"{_OPT_LAYER}.self_attn_layer_norm",
        "layers.#.query_key_value": tuple(f"{_OPT_LAYER}.self_attn.{part}_proj" for part in "qkv"),
        "layers.#.attention_out": f"{_OPT_LAYER}.self_attn.out_proj",
        "layers.#.feed_forward_norm": f"{_OPT_LAYER}.final_layer_norm",
        "layers.#.up": f"{_OPT_LAYER}.fc1",
        "layers.#.down": f"{_OPT_LAYER}.fc2",
        "final_norm": "model.decoder.final_layer_norm",
    }

    def derived_config(self, architecture: Opt, vocabulary: Vocabulary) -> dict[str, Any]:
        return {"word_embed_proj_dim": architecture.output_width, "attention_dropout": 0.0}

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        width = config.get("word_embed_proj_dim")
        return {"embedding_width": None if width == config["hidden_size"] else width}
