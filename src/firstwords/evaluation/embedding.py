"""The hidden states of a model's layers, averaged over the tokens of sentences or words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.hub.fallback import FallbackBackbone
from firstwords.models.examples import Examples, bucket_by_length
from firstwords.models.language_model import LanguageModel, require_hidden_states
from firstwords.models.rows import Trace, pack
from firstwords.models.t5 import T5Backbone
from firstwords.training.device import CHUNK_SIZES

from .scoring.scorer import ScoredText, Scorer
from .scoring.stimulus import Stimulus

Vectors = NDArray[np.float32]


@torch.inference_mode()
def layer_states(
    model: LanguageModel, sequences: Sequence[Sequence[int]], causal: bool
) -> list[Tensor]:
    """Return the tokens' [N, D] states in each layer, as transformers' `hidden_states` has them.

    Those of an encoder-decoder model are its encoder's.
    """
    backbone, lengths = model.backbone.eval(), np.array(list(map(len, sequences)))
    examples = Examples.unscored(lengths, np.fromiter(chain.from_iterable(sequences), np.int64))
    examples.causal[:] = causal
    if isinstance(backbone, FallbackBackbone):
        return backbone.hidden_states(examples)
    trace = Trace()
    rows = replace(pack(examples, backbone.device), trace=trace)
    last = backbone.encode(rows) if isinstance(backbone, T5Backbone) else backbone.represent(rows)
    return [*trace.states, last]


def choose_layers(scorer: Scorer, wanted: Sequence[int] | None) -> list[int]:
    """Return the layers' numbers from 0, given any from the end. None stands for all."""
    require_hidden_states(scorer.model.architecture, "embedding")
    token = int(scorer.model.tokenizer.ordinary_ids[0])
    widths = [
        len(each[0]) for each in layer_states(scorer.model, [[token]], scorer.method == "causal")
    ]
    count = len(widths)
    if wrong := [layer for layer in wanted or () if not -count <= layer < count]:
        raise InputError(
            f"--layers has {wrong[0]}. This model has the layers 0, its embeddings, to {count - 1}."
        )
    layers = list(range(count)) if wanted is None else [layer % count for layer in wanted]
    if len({widths[layer] for layer in layers}) > 1:
        raise InputError(
            f"The layers' widths differ: {widths}. Choose some of one width with --layers."
        )
    return layers


def mean_states(
    scorer: Scorer,
    stimuli: Sequence[Stimulus],
    layers: Sequence[int],
    spans_of: Callable[[ScoredText], Sequence[range]],
) -> Iterator[tuple[ScoredText, Vectors]]:
    """Yield each text with the [spans, layers, D] means over the tokens of its spans.

    Special tokens and any prefix are read, but are in no span. A span without a token has NaN.
    """
    budget = CHUNK_SIZES[scorer.model.backbone.device.type].inference_tokens
    for chunk in scorer.windowed(stimuli):
        spans = [spans_of(text) for text, _ in chunk]
        sizes = [np.array(list(map(len, each))) for each in spans]
        windows = [(n, window) for n, (_, each) in enumerate(chunk) for window in each]
        sums: dict[int, Vectors] = {}
        for batch in bucket_by_length(np.array([len(each.ids) for _, each in windows]), budget):
            sequences = [windows[index][1].ids for index in batch]
            states = layer_states(scorer.model, sequences, scorer.method == "causal")
            chosen = torch.stack([states[layer] for layer in layers], 1).float().cpu()
            for index, own in zip(batch, chosen.split(list(map(len, sequences))), strict=True):
                n, window = windows[index]
                if n not in sums:
                    sums[n] = np.zeros((len(sizes[n]), *own.shape[1:]), np.float32)
                tokens = np.array(window.scored) + window.shift - chunk[n][0].first
                owners = torch.from_numpy(np.searchsorted(sizes[n].cumsum(), tokens, "right"))
                scored = own[window.scored.start : window.scored.stop]
                torch.from_numpy(sums[n]).index_add_(0, owners, scored)
        for n, (text, _) in enumerate(chunk):
            counts = np.where(sizes[n], sizes[n], np.nan).astype(np.float32)
            yield text, sums.pop(n) / counts[:, None, None]
