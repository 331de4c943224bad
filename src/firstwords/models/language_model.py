"""A backbone with all that is needed to use it."""

import math
from dataclasses import dataclass, field

from firstwords.core.errors import InputError
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .backbone import Architecture, Backbone, Vocabulary


@dataclass(frozen=True, kw_only=True)
class LanguageModel:
    """`methods` are the scoring methods that its training supports, the default first."""

    architecture: Architecture
    methods: tuple[str, ...]
    vocabulary: Vocabulary = field(repr=False)
    backbone: Backbone = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.backbone.parameters())

    def layer_weights(self) -> list[list[float]]:
        """ELC-BERT's or GPT-BERT's mixtures: a row per reader, a column per state that it mixes.

        Column 0 is the embeddings. Rows are filled up with NaN, so that they make a heat map.
        """
        rows = [weights.tolist() for weights in self.backbone.layer_weights()]
        return [row + [math.nan] * (len(rows[-1]) - len(row)) for row in rows]


def vocabulary_of(tokenizer: Tokenizer, size: int | None = None) -> Vocabulary:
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
