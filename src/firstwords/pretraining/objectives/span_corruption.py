"""T5's objective (Raffel et al., 2020): sentinels replace spans, which the decoder restores."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch, Ints

from .objective import Objective, mean_weights


@dataclass(frozen=True, kw_only=True)
class SpanCorruption(Objective):
    """Removes a `rate` of each input's tokens, in spans of `mean_span` tokens on average.

    Spans can fall anywhere. In the original, an input never starts with one and always ends in one.
    """

    feeds = frozenset({"encoder-decoder"})
    framing = "end"
    methods = ("enc-dec",)

    rate: Annotated[float, Field(ge=0.001, le=0.5)] = 0.15
    mean_span: Annotated[float, Field(ge=1, le=100)] = 3.0

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        tokenizer = model.tokenizer
        sentinels, end = tokenizer.require_sentinels(), tokenizer.frame[1]
        sources, outputs = [], []
        for text in np.split(batch.ids[batch.is_text], np.cumsum(batch.text_lengths)[:-1]):
            pieces = np.split(text, self._span_bounds(len(text), len(sentinels), rng))
            kept, removed = pieces[0::2], pieces[1::2]
            source, output = kept[0].tolist(), []
            for sentinel, span, after in zip(sentinels, removed, kept[1:], strict=False):
                source += [sentinel, *after]
                output += [sentinel, *span]
            sources.append(source + end)
            outputs.append(output + end)
        start, targets = tokenizer.require("pad_token"), np.concatenate(outputs)
        return Examples(
            lengths=np.array([len(output) for output in outputs]),
            inputs=np.concatenate([[start, *output[:-1]] for output in outputs]),
            targets=targets,
            weights=mean_weights(np.ones(len(targets), dtype=bool)),
            causal=np.ones(len(outputs), dtype=bool),
            source=Examples.unscored(np.array([len(s) for s in sources]), np.concatenate(sources)),
        )

    def _span_bounds(self, length: int, max_spans: int, rng: np.random.Generator) -> Ints:
        """Return the spans' starts and ends, interleaved. No two spans touch."""
        removed = max(round(length * self.rate), 1)
        count = min(max(round(removed / self.mean_span), 1), max_spans, length - removed + 1)
        inner_ends = np.sort(rng.choice(removed - 1, count - 1, replace=False)) + 1
        removed_before = np.concatenate([[0], inner_ends, [removed]])
        kept_before = np.sort(rng.choice(length - removed + 1, count, replace=False))
        return (np.stack([removed_before[:-1], removed_before[1:]]) + kept_before).T.ravel()
