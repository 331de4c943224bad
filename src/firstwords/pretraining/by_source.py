"""How well a run's tokenizer and model fit each source of its corpus, such as each language."""

import math
from itertools import compress

import numpy as np

from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.models.language_model import LanguageModel
from firstwords.results.types import SourceFit
from firstwords.text.batches.token_store import TokenStore

MAX_SOURCES = 20
# A masked model reads a sentence once for each of its tokens.
MASKED_COST = 10


def source_fits(store: TokenStore, model: LanguageModel, held_out_tokens: int) -> list[SourceFit]:
    """Describe the largest sources. They share the held-out tokens that are scored equally."""
    corpus, lengths = store.corpus, np.diff(store.bounds)
    tokens, words, characters = (
        np.bincount(corpus.sources, sizes).astype(int).tolist()
        for sizes in (lengths, corpus.sizes("words"), corpus.characters)
    )
    largest = sorted(np.argsort(characters, kind="stable")[-MAX_SOURCES:].tolist())
    scorer = Scorer.of(model)
    share = held_out_tokens / len(largest) / (1 if scorer.method == "causal" else MASKED_COST)
    held_out = np.flatnonzero(corpus.held_out)
    sentences = dict(zip(held_out.tolist(), corpus.held_out_sentences(), strict=True))
    order, fits = np.random.default_rng(0).permutation(held_out), []
    order = order[(lengths[order] > 0) & (lengths[order] <= model.architecture.context_length)]
    for source in largest:
        own = order[corpus.sources[order] == source]
        taken = compress(own.tolist(), np.cumsum(lengths[own]) - lengths[own] < share)
        texts = [sentences[number] for number in taken] if scorer.by_token else []
        nats = -sum(each.logprobs.sum() for each in scorer.score(map(Stimulus, texts)))
        size = sum(len(text.encode()) for text in texts)
        fits.append(
            SourceFit(
                name=corpus.source_names[source],
                words=words[source],
                pieces_per_word=tokens[source] / words[source],
                pieces_per_character=tokens[source] / characters[source],
                bits_per_byte=float(nats) / math.log(2) / size if size else None,
                held_out_bytes=size,
                method=scorer.method,
            )
        )
    return fits
