"""Opens checkpoints that the authors' code of LTG-, ELC- and GPT-BERT wrote, on our own layers.

Their weights are ours under other names. Some variants have the same weights and differ only in
their code, which is then searched as text. It is never run.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.settings import validate
from firstwords.models.backbone import Architecture
from firstwords.models.registry import ARCHITECTURES

from .converter import Unsupported, Weights, require_same_names

_SETTINGS = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "buckets": "position_bucket_size",
    "bucket_reach": "max_position_embeddings",
    "max_length": "max_position_embeddings",
    "norm_epsilon": "layer_norm_eps",
}
_ATTENTION = {
    "in_proj_qk": "query_key",
    "in_proj_v": "value",
    "in_proj_vg": "value_gate",
    "out_proj": "out",
    "post_layer_norm": "norm",
}
_OUTPUT = "output.weight"  # theirs is tied to the embeddings, and may be stored in their place
_FINAL_MIXING = "mixing.final"
_HEAD, _LAYER = (
    r"(?:classifier|lm_head)\.nonlinearity",
    r"(?:layers|attention_layers|mlp_layers)\.(\d+)",
)
# Their names, less the wrappers' prefixes, and ours.
_NAMES = {
    r"embedding\.word_embedding\.weight": "embedding.weight",
    r"embedding\.relative_embedding": "distances.weight",
    r"embedding\.relative_layer_norm\.(\w+)": r"distance_norm.\1",
    **{
        rf"{_LAYER}\.(?:attention\.)?{theirs}\.(\w+)": rf"layers.\1.attention.{ours}.\2"
        for theirs, ours in _ATTENTION.items()
    },
    rf"{_LAYER}\.(?:mlp\.)+1\.weight": r"layers.\1.feed_forward.up.weight",
    rf"{_LAYER}\.(?:mlp\.)+4\.weight": r"layers.\1.feed_forward.down.weight",
    rf"{_LAYER}\.prev_layer_weights": r"mixing.\1",
    r"prev_layer_weights": _FINAL_MIXING,
    r"dwa_modules\.alphas\.(\d+)": r"mixing.\1",
    rf"{_HEAD}\.1\.(\w+)": r"head_dense.\1",
    rf"{_HEAD}\.5\.weight": _OUTPUT,
    rf"{_HEAD}\.5\.bias": "output_bias",
}
# These are matched against code without its comments and its white space.
_POSITIONS_BY_HEAD = re.compile(r"num_heads,(2\*(self\.)?head_size|(self\.)?head_size\*2|2,)")
_ELC_VARIANTS = {
    "normalized": re.compile(r"=attention\+self\.mlp\(x\+attention\)x=self\.norm\(x\)"),
    "zero": re.compile(r"=attention\+self\.mlp\(x\+attention\)return"),
    "base": re.compile(r"x=self\.attention\(x,[\w,]+\)x=x\+self\.mlp\(x\)return"),
}


def published_architecture(
    folder: Path, config: Mapping[str, Any], names: Collection[str]
) -> tuple[Architecture, tuple[str, ...]]:
    """Return the architecture and scoring methods of a checkpoint whose weights have `names`.

    `firstwords.model` in its config.json can state what the files do not show.
    """
    own = config.get("firstwords", {})
    ours = {_our_name(name) for name in names}
    settings = own.get("model") or _kind(folder, names, _FINAL_MIXING in ours)
    sizes = {name: config[key] for name, key in _SETTINGS.items()}
    sizes["layers"] = config.get("num_layers") or config["num_hidden_layers"]
    sizes["dropout"] = config.get("hidden_dropout_prob", 0.1)
    architecture = validate(Annotated[Architecture, ARCHITECTURES], sizes | settings, "model")
    methods = ("mntp", "causal") if settings["kind"] == "gpt-bert" else ("pll", "holistic")
    return architecture, tuple(own.get("methods", methods))


def published_weights(stored: Weights, fresh: Weights, needs_lm_head: bool) -> dict[str, Tensor]:
    """Rename a checkpoint's weights to those of a backbone, whose state dict is `fresh`."""
    weights = {name: w for theirs, w in stored.items() if (name := _our_name(theirs))}
    output = weights.pop(_OUTPUT, None)
    if output is not None and not output.equal(weights.setdefault("embedding.weight", output)):
        raise Unsupported("its output layer is not tied to its embeddings")
    if _FINAL_MIXING in weights:
        final = weights.pop(_FINAL_MIXING)
        weights[f"mixing.{len(final) - 1}"] = final
    if not needs_lm_head:
        weights = {n: w for n, w in fresh.items() if n.startswith(("head_", "output_"))} | weights
    require_same_names(weights, fresh)
    # GPT-BERT's mixing weights are one-row matrices here.
    return {n: w[None] if w.ndim < fresh[n].ndim else w for n, w in weights.items()}


def _our_name(theirs: str) -> str | None:
    """Return our name for a weight, or None for the table of positions, which we compute."""
    bare = re.sub(r"^((module|model|transformer)\.)+", "", theirs)
    for pattern, ours in _NAMES.items():
        if match := re.fullmatch(pattern, bare):
            return match.expand(ours)
    if bare.endswith(".position_indices"):
        return None
    raise Unsupported(f"its weights have {theirs}, which LTG-, ELC- and GPT-BERT do not")


def _kind(folder: Path, names: Collection[str], mixes_output: bool) -> dict[str, str]:
    """Tell the family from the weights' names and, where those do not suffice, from the code."""
    files = sorted(folder.glob("model*.py"))
    code = re.sub(r"#.*|\s", "", "\n".join(f.read_text("utf-8", "replace") for f in files))
    if _POSITIONS_BY_HEAD.search(code):
        raise Unsupported("it splits the projected positions by head, as the first LTG-BERT did")
    if any("dwa_modules" in name for name in names):
        return {"kind": "gpt-bert"}
    if mixes_output:
        return {"kind": "elc-bert", "variant": "weighted-output"}
    if any("prev_layer_weights" in name for name in names):
        variants = [name for name, pattern in _ELC_VARIANTS.items() if pattern.search(code)]
        if len(variants) == 1:
            return {"kind": "elc-bert", "variant": variants[0]}
        doubt = "ELC-BERT's variants base, zero and normalized have the same weights"
        stated = '{"kind": "elc-bert", "variant": "base"}'
    elif any("in_proj_vg" in name for name in names):
        raise Unsupported("it has GPT-BERT's gates, but not its weighting of layers")
    elif code:
        return {"kind": "ltg-bert"}
    else:
        doubt = "LTG-BERT's code for BabyLM and that for the BNC use the same weights differently"
        stated = '{"kind": "ltg-bert"}'
    raise InputError(
        f"{doubt}, and no code beside them says which this is. If you know, add it to this file, "
        f'as in "firstwords": {{"model": {stated}}}.'
    )
