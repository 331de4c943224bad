"""The class of transformers that each of our models is timed against."""

import tempfile
from pathlib import Path

import torch

from firstwords.hub.export import export
from firstwords.models.language_model import LanguageModel
from firstwords.models.ltg import LtgSettings
from firstwords.models.sprint import Sprint


def transformers_model(model: LanguageModel) -> torch.nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    if isinstance(model.architecture, LtgSettings):
        return _deberta(model.architecture, model.vocabulary.size)
    if isinstance(model.architecture, Sprint):
        return _llama(model.architecture, model.vocabulary.size)
    causal = model.methods == ("causal",)
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    with tempfile.TemporaryDirectory() as folder:
        export(model, Path(folder, "model"))
        return auto.from_pretrained(Path(folder, "model"), use_cache=False)


def _llama(shape: Sprint, vocab_size: int) -> torch.nn.Module:
    """transformers' usual small causal model, with as many parameters in its layers."""
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        # SwiGLU has three matrices where Sprint has two.
        intermediate_size=shape.feed_forward * 2 // 3,
        tie_word_embeddings=shape.tied,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def _deberta(shape: LtgSettings, vocab_size: int) -> torch.nn.Module:
    """transformers' nearest design: disentangled attention over log buckets."""
    import transformers

    config = transformers.DebertaV2Config(
        vocab_size=vocab_size,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        # GEGLU has three matrices where this has two.
        intermediate_size=shape.feed_forward * 3 // 2,
        hidden_dropout_prob=shape.dropout,
        attention_probs_dropout_prob=shape.dropout,
        relative_attention=True,
        position_buckets=shape.buckets,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    return transformers.DebertaV2ForMaskedLM(config)
