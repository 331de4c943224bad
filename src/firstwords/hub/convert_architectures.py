"""GPT-2 as `GPT2LMHeadModel`, and OPT as `OPTForCausalLM`."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from firstwords.models.backbone import Architecture, Vocabulary
from firstwords.models.gpt import Gpt2, GptShape, Opt
from firstwords.models.llama import Llama
from firstwords.models.roberta import PreNormRoberta, Roberta
from firstwords.models.t5 import BUCKET_REACH, BUCKETS, NORM_EPSILON, T5

from .converter import Converter, Unsupported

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


_LLAMA_LAYER = "model.layers.#"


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
        "layers.#.attention_norm": f"{_LLAMA_LAYER}.input_layernorm",
        "layers.#.query_key": tuple(f"{_LLAMA_LAYER}.self_attn.{part}_proj" for part in "qk"),
        "layers.#.value": f"{_LLAMA_LAYER}.self_attn.v_proj",
        "layers.#.attention_out": f"{_LLAMA_LAYER}.self_attn.o_proj",
        "layers.#.feed_forward_norm": f"{_LLAMA_LAYER}.post_attention_layernorm",
        **{
            f"layers.#.{part}": f"{_LLAMA_LAYER}.mlp.{part}_proj" for part in ("gate", "up", "down")
        },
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


def _stack_names(stack: str, attentions: Mapping[str, str]) -> dict[str, str | tuple[str, ...]]:
    ours, theirs = f"{stack}.layers.#", f"{stack}.block.#.layer"
    names: dict[str, str | tuple[str, ...]] = {
        f"{stack}.distances": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        f"{stack}.norm": f"{stack}.final_layer_norm",
        f"{ours}.norm": f"{theirs}.{len(attentions)}.layer_norm",
        f"{ours}.up": f"{theirs}.{len(attentions)}.DenseReluDense.wi",
        f"{ours}.down": f"{theirs}.{len(attentions)}.DenseReluDense.wo",
    }
    for index, (own, stock) in enumerate(attentions.items()):
        names[f"{ours}.{own}.norm"] = f"{theirs}.{index}.layer_norm"
        for name, parts in {"query": "q", "key_value": "kv", "out": "o"}.items():
            names[f"{ours}.{own}.{name}"] = tuple(f"{theirs}.{index}.{stock}.{p}" for p in parts)
    return names


class T5Converter(Converter):
    model_type = "t5"
    class_name = "T5ForConditionalGeneration"
    methods = ("enc-dec",)
    architecture = T5
    keys = {
        "layers": "num_layers",
        "width": "d_model",
        "heads": "num_heads",
        "feed_forward": "d_ff",
        "max_length": "n_positions",
        "dropout": "dropout_rate",
    }
    fixed = {
        "feed_forward_proj": "relu",
        "relative_attention_num_buckets": BUCKETS,
        "relative_attention_max_distance": BUCKET_REACH,
        "layer_norm_epsilon": NORM_EPSILON,
        "tie_word_embeddings": True,
        "scale_decoder_outputs": True,
        "is_encoder_decoder": True,
    }
    names = {
        "embedding": "shared",
        **_stack_names("encoder", {"attention": "SelfAttention"}),
        **_stack_names(
            "decoder", {"attention": "SelfAttention", "cross_attention": "EncDecAttention"}
        ),
    }

    def derived_config(self, architecture: T5, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "d_kv": architecture.width // architecture.heads,
            "num_decoder_layers": architecture.layers,
            "decoder_start_token_id": vocabulary.pad,
        }

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        if config["d_kv"] * config["num_heads"] != config["d_model"]:
            raise Unsupported("its heads do not add up to its width")
        if config.get("num_decoder_layers") not in (None, config["num_layers"]):
            raise Unsupported("its encoder and decoder differ in depth")
        return {}
