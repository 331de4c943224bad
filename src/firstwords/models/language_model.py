"""A language model: a backbone together with its settings and its tokenizer."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .backbone import Architecture, Backbone, Vocabulary


@dataclass(frozen=True, kw_only=True)
class LanguageModel:
    """A backbone with everything that is needed to use it. `firstwords.load` returns one.

    Attributes:
        architecture: The hyperparameters that the backbone was built from.
        methods: The scoring methods that suit the model's training objective, the default first.
        vocabulary: The vocabulary's size and the ids of the special tokens.
        backbone: The PyTorch module.
        tokenizer: The tokenizer that the model was trained with.
        unigram_counts: How often each token occurs in its training text, if that is known.
        expects_start_token: False if its makers' tokenizer adds none, as GPT-2's does not.
    """

    architecture: Architecture
    methods: tuple[str, ...]
    vocabulary: Vocabulary = field(repr=False)
    backbone: Backbone = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    unigram_counts: NDArray[np.int64] | None = field(default=None, repr=False, compare=False)
    expects_start_token: bool = field(default=True, repr=False)

    @property
    def parameters(self) -> int:
        """The number of parameters, embeddings included."""
        return sum(parameter.numel() for parameter in self.backbone.parameters())

    def layer_weights(self) -> list[list[float]]:
        """Return ELC-BERT's or GPT-BERT's learned layer weights, ready to plot as a heat map.

        Returns:
            One row for each mixture and one column for each state that it mixes, padded with NaN.
            Column 0 is the embeddings. Other architectures give an empty list.
        """
        rows = [weights.tolist() for weights in self.backbone.layer_weights()]
        return [row + [math.nan] * (len(rows[-1]) - len(row)) for row in rows]


def require_hidden_states(architecture: Architecture, purpose: str) -> None:
    if not architecture.has_hidden_states:
        raise InputError(f"An n-gram model has no network, and {purpose} needs one. Give another.")


def vocabulary_of(tokenizer: Tokenizer, size: int | None = None) -> Vocabulary:
    """Describe a tokenizer's vocabulary. Give `size` if the embedding table has spare rows."""
    return Vocabulary(
        size=size or tokenizer.size,
        pad=tokenizer.id_of("pad_token"),
        mask=tokenizer.id_of("mask_token"),
        start=tokenizer.id_of("bos_token"),
        end=tokenizer.id_of("eos_token"),
    )


def new_model(
    architecture: Architecture,
    tokenizer: Tokenizer,
    methods: tuple[str, ...],
    vocabulary_size: int | None = None,
) -> LanguageModel:
    """Build a model with freshly initialised weights."""
    vocabulary = vocabulary_of(tokenizer, vocabulary_size)
    try:
        backbone = architecture.build(vocabulary)
    except ValueError as error:
        raise InputError(f"The model cannot be built: {error}.") from None
    return LanguageModel(
        architecture=architecture,
        methods=methods,
        vocabulary=vocabulary,
        backbone=backbone,
        tokenizer=tokenizer,
    )
