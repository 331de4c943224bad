"""A few sentences that a finished model writes or fills in, for its report."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from firstwords.core.errors import FirstwordsError
from firstwords.evaluation.generation import Sample, Sampler
from firstwords.evaluation.scoring.measures import Measures
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.models.language_model import LanguageModel

SAMPLES, CANDIDATES = 5, 3
PROMPT_WORDS, PROMPT_CHARACTERS, WRITTEN_WORDS = 2, 20, 10
SENTENCE_CHARACTERS = range(20, 100)


def samples(model: LanguageModel, held_out: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows of a table. The sentences are spread over the text, and not picked."""
    suitable = [sentence for sentence in held_out if len(sentence) in SENTENCE_CHARACTERS]
    sentences = suitable[:: max(len(suitable) // SAMPLES, 1)][:SAMPLES]
    with suppress(FirstwordsError):  # a model that has diverged writes nothing
        return list((_written if "causal" in model.methods else _filled_in)(model, sentences))
    return []


def _written(model: LanguageModel, sentences: Sequence[str]) -> Iterator[dict[str, str]]:
    prompts = [" ".join(each.split()[:PROMPT_WORDS])[:PROMPT_CHARACTERS] for each in sentences]
    encodings = enumerate(model.tokenizer.encode(prompts))
    begun = (Sample(encoding.ids, np.random.default_rng(n)) for n, encoding in encodings)
    done = Sampler(model, WRITTEN_WORDS, temperature=1.0).complete(begun)
    for prompt, sample in zip(prompts, done, strict=True):
        yield {"held-out beginning": prompt, "the model goes on": sample.text.strip()}


def _filled_in(model: LanguageModel, sentences: Sequence[str]) -> Iterator[dict[str, str]]:
    """Hide each sentence's longest token, which is the likeliest to be a whole word."""
    scorer = Scorer.of(model, measures=Measures(top=CANDIDATES))
    for text in scorer.score(map(Stimulus, sentences if scorer.by_token else ())):
        assert text.measures is not None
        token = int(np.diff(text.encoding.offsets).argmax())
        start, end = text.encoding.offsets[token]
        hidden = text.text[start:end].strip()
        ids = scorer.measures.read(text.measures[token]).top_ids
        guesses = (model.tokenizer.backend.decode([id_], False).strip() for id_ in ids)
        yield {
            "held-out sentence": f"{text.text[: end - len(hidden)]}___{text.text[end:]}",
            "hidden": hidden,
            "the model's best guesses": " | ".join(guesses),
        }
