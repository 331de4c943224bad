"""T5 as `T5ForConditionalGeneration`."""

from collections.abc import Mapping
from typing import Any

from firstwords.models.backbone import Vocabulary
from firstwords.models.t5 import BUCKET_REACH, BUCKETS, NORM_EPSILON, T5

from .converter import Converter, Unsupported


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
