"""The converters for BERT, RoBERTa, XLM-R, GPT-2, OPT, Llama and T5, which transformers has."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from torch import Tensor

from firstwords.core.settings import validate
from firstwords.models.backbone import Vocabulary
from firstwords.models.gpt import Gpt2, Opt
from firstwords.models.llama import Llama
from firstwords.models.roberta import Bert, PreNormRoberta, Roberta, XlmRoberta
from firstwords.models.t5 import BUCKET_REACH, BUCKETS, NORM_EPSILON, T5

from .converter import Converter, Unsupported, Weights

# The keys of config.json that RoBERTa, OPT and Llama have in common.
_SHAPE_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
}


def _roberta_names(base: str) -> dict[str, str | tuple[str, ...]]:
    """Return RoBERTa's module names, for a base model that transformers calls `base`."""
    layer = f"{base}.encoder.layer.#"
    projections = tuple(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))
    return {
        "embedding": f"{base}.embeddings.word_embeddings",
        "positions": f"{base}.embeddings.position_embeddings",
        "token_types": f"{base}.embeddings.token_type_embeddings",
        "embedding_norm": f"{base}.embeddings.LayerNorm",
        "layers.#.query_key_value": projections,
        "layers.#.attention_out": f"{layer}.attention.output.dense",
        "layers.#.attention_norm": f"{layer}.attention.output.LayerNorm",
        "layers.#.up": f"{layer}.intermediate.dense",
        "layers.#.down": f"{layer}.output.dense",
        "layers.#.feed_forward_norm": f"{layer}.output.LayerNorm",
        "head_dense": "lm_head.dense",
        "head_norm": "lm_head.layer_norm",
        "output_bias": "lm_head.bias",
    }


class RobertaConverter(Converter):
    """Converts RoBERTa, whose position table starts after the padding id."""

    model_type = "roberta"
    class_name = "RobertaForMaskedLM"
    methods = ("pll", "holistic")
    architecture = Roberta
    keys = {
        **_SHAPE_KEYS,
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
    names = _roberta_names("roberta")
    counts: ClassVar[tuple[str, ...]] = ("max_position_embeddings", "pad_token_id")

    def derived_config(self, architecture: Roberta, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "max_position_embeddings": architecture.max_length + (vocabulary.pad or 0) + 1,
            "attention_probs_dropout_prob": architecture.dropout,
        }

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"max_length": config["max_position_embeddings"] - config["pad_token_id"] - 1}


class XlmRobertaConverter(RobertaConverter):
    """Converts XLM-R, whose weights have RoBERTa's names."""

    model_type = "xlm-roberta"
    class_name = "XLMRobertaForMaskedLM"
    architecture = XlmRoberta


class BertConverter(RobertaConverter):
    """Converts BERT. Its pooler belongs to the head for classification."""

    model_type = "bert"
    class_name = "BertForMaskedLM"
    architecture = Bert
    names = {
        **_roberta_names("bert"),
        "head_dense": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
        "output_bias": "cls.predictions.bias",
    }
    counts = ("max_position_embeddings",)

    def derived_config(self, architecture: Roberta, vocabulary: Vocabulary) -> dict[str, Any]:
        length = {"max_position_embeddings": architecture.max_length}
        return super().derived_config(architecture, vocabulary) | length

    def derived_settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"max_length": config["max_position_embeddings"]}

    def from_transformers(self, theirs: Weights, names: Iterable[str]) -> dict[str, Tensor]:
        """Google's own checkpoints have TensorFlow's names for the weights of norms."""
        renamed = {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): weight
            for name, weight in theirs.items()
        }
        return super().from_transformers(renamed, names)


_PRE_NORM = "roberta_prelayernorm"


class PreNormRobertaConverter(RobertaConverter):
    """Converts the pre-norm RoBERTa, whose output layer is untied."""

    model_type = "roberta-prelayernorm"
    class_name = "RobertaPreLayerNormForMaskedLM"
    architecture = PreNormRoberta
    fixed = {**RobertaConverter.fixed, "tie_word_embeddings": False}
    names = {
        **_roberta_names(_PRE_NORM),
        "layers.#.attention_norm": f"{_PRE_NORM}.encoder.layer.#.attention.LayerNorm",
        "layers.#.feed_forward_norm": f"{_PRE_NORM}.encoder.layer.#.intermediate.LayerNorm",
        "final_norm": f"{_PRE_NORM}.LayerNorm",
        "output": "lm_head.decoder",
    }

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Read a config.json, in which a missing `tie_word_embeddings` means tied."""
        return super().settings({"tie_word_embeddings": True, **config})

    def to_transformers(self, weights: Weights) -> dict[str, Tensor]:
        """Write both of the untied class's biases. transformers 5 uses only the decoder's."""
        return {**super().to_transformers(weights), "lm_head.decoder.bias": weights["output_bias"]}

    def from_transformers(self, theirs: Weights, names: Iterable[str]) -> dict[str, Tensor]:
        if "lm_head.decoder.bias" in theirs:
            theirs = {**theirs, "lm_head.bias": theirs["lm_head.decoder.bias"]}
        return super().from_transformers(theirs, names)


_GPT2_LAYER, _OPT_LAYER = "transformer.h.#", "model.decoder.layers.#"


class Gpt2Converter(Converter):
    """Converts GPT-2 with learned positions."""

    model_type = "gpt2"
    class_name = "GPT2LMHeadModel"
    methods = ("causal",)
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

    def to_transformers(self, weights: Weights) -> dict[str, Tensor]:
        return super().to_transformers(_transposed(weights))

    def from_transformers(self, theirs: Weights, names: Iterable[str]) -> dict[str, Tensor]:
        return _transposed(super().from_transformers(theirs, names))


def _transposed(weights: Weights) -> dict[str, Tensor]:
    """Transpose the layers' matrices, which transformers' GPT-2 stores as [inputs, outputs]."""
    return {name: w.t() if name.startswith("layers.") else w for name, w in weights.items()}


class OptConverter(Converter):
    """Converts the pre-norm OPT with learned positions."""

    model_type = "opt"
    class_name = "OPTForCausalLM"
    methods = ("causal",)
    architecture = Opt
    added_heads = {"AutoModelForTokenClassification": "OPTForTokenClassification"}
    keys = {
        **_SHAPE_KEYS,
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
    """Converts Llama with full multi-head attention and unscaled rotary positions."""

    model_type = "llama"
    class_name = "LlamaForCausalLM"
    methods = ("causal",)
    architecture = Llama
    added_heads = {"AutoModelForQuestionAnswering": "LlamaForQuestionAnswering"}
    keys = {
        **_SHAPE_KEYS,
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
            raise Unsupported("it uses grouped-query attention")
        if config.get("head_dim") not in (None, config["hidden_size"] // heads):
            raise Unsupported("its head size times its number of heads is not its hidden size")
        rotary = validate(dict[str, Any], config.get("rope_parameters") or {}, "rope_parameters")
        if config.get("rope_scaling") or rotary.get("rope_type", "default") != "default":
            raise Unsupported("its rotary positions are rescaled")
        return {"rotary_base": rotary["rope_theta"]} if "rope_theta" in rotary else {}


def _stack_names(stack: str, attentions: Mapping[str, str]) -> dict[str, str | tuple[str, ...]]:
    """Return the module names of T5's encoder or decoder, given those of its attention blocks."""
    ours, theirs = f"{stack}.layers.#", f"{stack}.block.#.layer"
    names: dict[str, str | tuple[str, ...]] = {
        f"{stack}.distances": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        f"{stack}.norm": f"{stack}.final_layer_norm",
        f"{ours}.norm": f"{theirs}.{len(attentions)}.layer_norm",
        f"{ours}.up": f"{theirs}.{len(attentions)}.DenseReluDense.wi",
        f"{ours}.down": f"{theirs}.{len(attentions)}.DenseReluDense.wo",
    }
    for index, (our_block, their_block) in enumerate(attentions.items()):
        names[f"{ours}.{our_block}.norm"] = f"{theirs}.{index}.layer_norm"
        for name, parts in {"query": "q", "key_value": "kv", "out": "o"}.items():
            names[f"{ours}.{our_block}.{name}"] = tuple(
                f"{theirs}.{index}.{their_block}.{p}" for p in parts
            )
    return names


class T5Converter(Converter):
    """Converts the original T5, which has a ReLU feed-forward block and tied embeddings."""

    model_type = "t5"
    class_name = "T5ForConditionalGeneration"
    methods = ("enc-dec",)
    architecture = T5
    counts = ("d_kv",)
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
            raise Unsupported("its head size times its number of heads is not its hidden size")
        if config.get("num_decoder_layers") not in (None, config["num_layers"]):
            raise Unsupported("its encoder and decoder differ in depth")
        return {}


CONVERTERS: dict[str, Converter] = {
    converter.model_type: converter
    for converter in (
        RobertaConverter(),
        XlmRobertaConverter(),
        BertConverter(),
        PreNormRobertaConverter(),
        Gpt2Converter(),
        OptConverter(),
        LlamaConverter(),
        T5Converter(),
    )
}
