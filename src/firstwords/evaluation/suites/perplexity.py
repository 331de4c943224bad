"""How well a model predicts a file's text, in units that do not depend on its tokenizer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from firstwords.core.display import counted
from firstwords.core.errors import InputError
from firstwords.core.files import uncompressed_name
from firstwords.core.locations import StrPath, locate
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus, rewritten_together
from firstwords.evaluation.scoring.stimulus_files import read_stimuli
from firstwords.results.stats.estimators import Floats, weighted_mean
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult
from firstwords.text.rewriting import Rewriter

from .suite import Suite, SuiteOptions

# Neighbouring lines are alike, so they are resampled together, in at most so many passages.
MAX_PASSAGES = 200
# A perplexity beyond this many bits would overflow a float.
MAX_BITS_PER_WORD = 1000


@dataclass(frozen=True, kw_only=True)
class Perplexity(Suite):
    """Bits per byte of texts that are each scored on their own, with no end token.

    Attributes:
        texts: The texts as they are scored.
        originals: The texts before any rewriting, by which the test is known.
    """

    texts: list[Stimulus]
    originals: list[Stimulus]

    @classmethod
    def read(cls, name: StrPath, options: SuiteOptions) -> "Perplexity":
        file = locate(name, "corpora") or Path(name)
        if file.is_dir():
            raise InputError(f"--perplexity {name} is a folder. Give a file, with a text a line.")
        rows = read_stimuli(file, None, None, options.encoding)[: options.limit]
        texts = [stimulus for stimulus, _ in rows]
        return cls(
            name=Path(uncompressed_name(file)).stem,
            limit=options.limit,
            options_used=frozenset({"encoding"}),
            texts=texts,
            originals=texts,
        )

    def rewritten(self, rewrite: Rewriter) -> Suite:
        texts = [rewritten_together([text], rewrite)[0] for text in self.texts]
        return replace(self, texts=texts, rewrite=rewrite.variant)

    def check(self, scorer: Scorer) -> None:
        scorer.require_surprisals()
        scorer.check(self.texts)

    def run(self, scorer: Scorer) -> list[TaskResult]:
        unknown_id, unknown, counts = scorer.model.tokenizer.unknown_id, 0, []
        for scored in self.scored(scorer):
            text, bits = scored.text[scored.start :].lstrip(), -scored.total("sum")[0] / math.log(2)
            counts.append((bits, len(text.encode()), len(text.split()), len(scored.logprobs)))
            unknown += scored.encoding.ids[scored.first :].count(unknown_id)
        table = np.array(counts)  # [texts, 4]
        bits, sizes, words, tokens = table.T
        passages = np.arange(len(bits)) * min(MAX_PASSAGES, len(bits)) // len(bits)
        score, interval = weighted_mean(bits / sizes, sizes, passages)
        per_word = float(bits.sum() / words.sum())
        details = {
            "bits_per_word": per_word,
            "word_perplexity": 2 ** min(per_word, MAX_BITS_PER_WORD),
            "bits_per_token": float(bits.sum() / tokens.sum()),
            **dict(zip(("bytes", "words", "tokens"), table[:, 1:].sum(0).tolist(), strict=True)),
        }
        statistics = Metric("mean", table[:, :2]), passages.tolist(), "passage", self.item_texts()
        result = self.result(
            scorer,
            metric="bits_per_byte",
            score=score,
            interval=interval and (max(interval[0], 0.0), interval[1]),
            items=len(self.texts),
            details=details,
            warnings=list(self._warnings(scorer, unknown)),
            rows=partial(self._rows, table),
            _item_statistics=ItemStatistics.of(*statistics),
        )
        return [result]

    def _warnings(self, scorer: Scorer, unknown: int) -> Iterator[str]:
        """Name each reason why the figure is lower than a fair one."""
        if scorer.method != "causal":
            yield f"{scorer.method} scoring sees later words, so this is a pseudo-perplexity"
        if unknown:
            yield f"the tokenizer cannot spell {counted(unknown, 'token')}, whose cost is left out"
        upper, lower = scorer.model.tokenizer.encode(["The", "the"])
        if upper.ids == lower.ids and any(each.text != each.text.lower() for each in self.texts):
            yield "the tokenizer drops letter case, whose cost is left out"

    def _rows(self, table: Floats) -> Iterator[dict[str, Any]]:
        for number, (text, (bits, *counts)) in enumerate(
            zip(self.originals, table, strict=True), 1
        ):
            sizes = dict(zip(("bytes", "words", "tokens"), map(int, counts), strict=True))
            rewritten = {"rewritten": self.texts[number - 1].text} if self.rewrite else {}
            yield {"item": number, "text": text.text, **rewritten, "bits": float(bits), **sizes}

    def stimuli(self) -> list[Stimulus]:
        return self.texts

    def item_texts(self) -> list[list[str]]:
        return [[text.joined()[0]] for text in self.originals]

    def size(self) -> str:
        return counted(len(self.texts), "text")

    def contents(self) -> object:
        return [text.joined() for text in self.originals]
