"""The unigram model that SLOR subtracts (Pauls and Klein, 2012; Lau et al., 2017)."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.token_store import TokenStore
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import find_sources


@dataclass(frozen=True)
class Unigrams:
    """Where the tokens are counted: in `corpus`, or else in the model's own training text."""

    corpus: str | None = None
    _by_tokenizer: dict[str, NDArray[np.int64]] = field(default_factory=dict, repr=False)

    @property
    def variant(self) -> str:
        return f"unigrams-{Path(self.corpus).stem.replace('*', '')}" if self.corpus else ""

    def check(self, reduction: str | None) -> None:
        if self.corpus and reduction != "slor":
            raise InputError("--unigrams is for --reduction slor. Add that, or leave it out.")
        if self.corpus:
            find_sources([self.corpus])

    def logprobs(self, model: LanguageModel) -> NDArray[np.float64]:
        """Return each token's log relative frequency, after one is added to every count."""
        counts = self._count(self.corpus, model) if self.corpus else model.unigram_counts
        if counts is None:
            raise InputError(
                "SLOR needs to know how frequent each token is, and this model does not have the "
                "counts of its corpus. Name that corpus, or a like one, with --unigrams."
            )
        return np.log((counts + 1) / (counts + 1).sum())

    def _count(self, corpus: str, model: LanguageModel) -> NDArray[np.int64]:
        if (key := model.tokenizer.fingerprint) not in self._by_tokenizer:
            text = build_corpus(
                find_sources([corpus]), CorpusSettings(held_out=0, bare_speech=True)
            )
            self._by_tokenizer[key] = TokenStore(text, model.tokenizer, "none").counts
        return self._by_tokenizer[key]
