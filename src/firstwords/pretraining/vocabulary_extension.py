"""Gives a pre-trained model further pieces, each starting from the mean of those it replaces."""

from dataclasses import replace

import numpy as np
import torch

from firstwords.core.console import say
from firstwords.models.language_model import LanguageModel, new_model
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.tokenizer.extension import extended


def with_new_pieces(model: LanguageModel, corpus: PreparedCorpus, count: int) -> LanguageModel:
    """Return the model with at most `count` more pieces, learned from the training text."""
    size = model.vocabulary.size
    tokenizer, old_pieces = extended(model.tokenizer, corpus.word_counts(), count, size)
    if (added := len(old_pieces)) < count:
        say(f"The corpus gives only {added:,} of the {count:,} new pieces. The rest are too rare.")
    larger = new_model(model.architecture, tokenizer, model.methods, size + added)
    weights, fresh = model.backbone.exported_weights(), larger.backbone.exported_weights()
    for name, old in weights.items():
        if old.shape != fresh[name].shape:
            # A table of ids, such as that of Sprint's spelling features, has no mean.
            is_ids = not old.is_floating_point()
            rows = [old[ids[0]] if is_ids else old[ids].mean(0) for ids in old_pieces]
            weights[name] = torch.cat([old, torch.stack(rows)])
    larger.backbone.load_state_dict(larger.backbone.restored_weights(weights))
    counts = model.unigram_counts
    if counts is not None:
        counts = np.pad(counts, (0, tokenizer.size - len(counts)))
    return replace(larger, unigram_counts=counts, expects_start_token=model.expects_start_token)
