"""`firstwords.score`: log-probabilities of sentences, and surprisals of words and tokens."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from firstwords.core.errors import InputError, suggestion
from firstwords.evaluation.run import Model, open_scorer
from firstwords.evaluation.scoring.scorer import ScoredText
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.scoring.stimulus import continuation
from firstwords.evaluation.scoring.stimulus_files import StimulusRow, Texts, read_stimuli
from firstwords.results.types import SentenceScore, TokenScore, WordScore

from .spec import Spec

Score = SentenceScore | WordScore | TokenScore
NATS_IN = {"nats": 1.0, "bits": math.log(2)}


@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["sentence"] = ..., **options: Any
) -> list[SentenceScore]: ...
@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["word"], **options: Any
) -> list[WordScore]: ...
@overload
def score(
    model: Model, texts: Texts | None, *, by: Literal["token"], **options: Any
) -> list[TokenScore]: ...
def score(  # type: ignore[misc]  # the overloads do not repeat the options
    model: Model,
    texts: Texts | None,
    *,
    by: str = "sentence",
    method: str | None = None,
    reduction: str | None = None,
    unit: str = "nats",
    temperature: float = 1.0,
    word_boundary: bool = False,
    start_token: bool = True,
    prefix: str | None = None,
    column: str | None = None,
    prefix_column: str | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Sequence[Score]:
    """Compute the log-probability of each text, or the surprisal of each word or token.

    Args:
        model: A run, a Hugging Face folder, a Hub id, or a model from `load`.
        texts: One text, several, a table as mappings or a data frame, a `Path` to a file, or None
            for standard input. A table's other columns are passed through to the result.
        by: `sentence`, `word` or `token`: what each row of the result is about.
        method: `causal`, `pll` (pseudo-log-likelihood), `pll-word-l2r`, `mntp`, `enc-dec` or
            `holistic`. Default: the one that the model was trained for.
        reduction: `sum` or `mean`, over a sentence's tokens.
        unit: `nats` or `bits`.
        temperature: The number by which the logits are divided.
        word_boundary: Count the probability of a space for the word before it (causal models).
        start_token: Condition the first word on the start token (causal models).
        prefix: A context that comes before every text, and is not scored.
        column: The table's column to score. Default: `text` or `sentence`.
        prefix_column: The table's column with each text's context. Default: `prefix`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list of `SentenceScore`, `WordScore` or `TokenScore`, in the order of the texts.

    Example:
        >>> rows = firstwords.score("runs/a", "the dog sleeps", by="word", unit="bits")
        >>> [(row.word, row.surprisal > 0) for row in rows]
        [('the', True), ('dog', True), ('sleeps', True)]
    """
    scoring = Scoring(
        method=method,
        reduction=reduction,
        temperature=temperature,
        word_boundary=word_boundary,
        start_token=start_token,
    )
    items = read_stimuli(texts, column, prefix_column, encoding)
    spec = ScoreSpec(model, items, prefix, by, unit, scoring, device, trust_remote_code)
    return spec.check_and_run()


@dataclass(frozen=True)
class ScoreSpec(Spec[list[Score]]):
    """A call of `score`."""

    model: Model
    items: Sequence[StimulusRow]
    prefix: str | None
    by: str
    unit: str
    scoring: Scoring
    device: str | None
    trust_remote_code: bool

    def check(self) -> None:
        if self.by not in (levels := ("sentence", "word", "token")):
            raise InputError(f"--by is {self.by}. {suggestion(self.by, levels)}")
        if self.unit not in NATS_IN:
            raise InputError(f"--unit is {self.unit}. {suggestion(self.unit, NATS_IN)}")
        if self.by != "sentence" and self.scoring.reduction == "mean":
            raise InputError(f"--reduction mean does not work with --by {self.by}. Leave one out.")
        if not isinstance(self.prefix, str | None):
            raise InputError(f"The prefix is {self.prefix!r}, which is not a text. Give a string.")
        if self.prefix and any(stimulus.prefix for stimulus, _ in self.items):
            raise InputError("The table has prefixes of its own. Leave out --prefix.")

    def run(self) -> list[Score]:
        stimuli = [continuation(s.text, self.prefix or s.prefix, s.place) for s, _ in self.items]
        scorer = open_scorer(self.model, self.scoring, self.device, self.trust_remote_code)
        if self.by != "sentence":
            scorer.require_surprisals()
        scorer.check(stimuli)
        rows: list[Score] = []
        scores = zip(self.items, scorer.score_with_progress(stimuli, "Scoring"), strict=True)
        for item, ((stimulus, columns), scored) in enumerate(scores, 1):
            scored.logprobs[:] /= NATS_IN[self.unit]
            if self.by == "sentence":
                total, count = float(scored.total(scorer.reduction())[0]), len(scored.logprobs)
                rows.append(SentenceScore(stimulus.text, total, count, columns=columns))
                continue
            row_type = WordScore if self.by == "word" else TokenScore
            for position, (text, surprisal) in enumerate(_surprisals(scored, self.by), 1):
                rows.append(row_type(item, position, text, surprisal, columns=columns))
        return rows


def _surprisals(scored: ScoredText, by: str) -> Iterator[tuple[str, float]]:
    """Pair each token, or each whitespace-separated word, after the prefix with its surprisal."""
    if by == "token":
        tokens = scored.encoding.tokens[scored.first :]
        return zip(tokens, (-scored.logprobs[:, 0]).tolist(), strict=True)
    words = list(re.compile(r"\S+").finditer(scored.text, scored.start))
    return zip((w[0] for w in words), scored.surprisals([w.end() for w in words]), strict=True)
