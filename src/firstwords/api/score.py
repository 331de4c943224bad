"""`firstwords.score`."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, overload

from firstwords.core.console import progress
from firstwords.core.errors import InputError, suggestion
from firstwords.evaluation.scoring.scorer import ScoredText
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.scoring.stimulus_files import Columns, StimulusRow, Texts, read_stimuli
from firstwords.results.types import SentenceScore, TokenScore, WordScore

from .evaluate import Model, open_scorer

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
    """The log-probability of each text, or the surprisal of each word or token.

    `texts` is one text, several, a table as mappings or a data frame, a `Path`, or None for
    standard input. The other arguments are the flags of `firstwords score`.
    """
    for flag, value, known in (("by", by, ("sentence", "word", "token")), ("unit", unit, NATS_IN)):
        if value not in known:
            raise InputError(f"--{flag} is {value}. {suggestion(value, known)}")
    if by != "sentence" and reduction == "mean":
        raise InputError(f"--reduction mean is for sentences, and --by is {by}. Leave one out.")
    scoring = Scoring(
        method=method,
        reduction=reduction,
        temperature=temperature,
        word_boundary=word_boundary,
        start_token=start_token,
    )
    items = read_stimuli(texts, Columns(column, prefix_column), encoding)
    if prefix and any(item.stimulus.prefix for item in items):
        raise InputError("The table has prefixes of its own. Leave out --prefix.")
    stimuli = [s._replace(prefix=prefix) if prefix else s for s, _ in items]
    scorer = open_scorer(model, scoring, device, trust_remote_code)
    if by != "sentence":
        scorer.require_surprisals()
    scorer.check(stimuli)

    rows: list[Score] = []
    with progress("Scoring", len(items)) as advance:
        for number, (item, scored) in enumerate(zip(items, scorer.score(stimuli), strict=True), 1):
            scored.logprobs[:] /= NATS_IN[unit]
            if by == "sentence":
                total, count = float(scored.total(scorer.reduction())[0]), len(scored.logprobs)
                rows.append(SentenceScore(item.stimulus.text, total, count, columns=item.columns))
            else:
                rows.extend((_words if by == "word" else _tokens)(number, item, scored))
            advance(number, "")
    return rows


def _words(number: int, item: StimulusRow, scored: ScoredText) -> Iterator[Score]:
    words = list(re.compile(r"\S+").finditer(scored.text, scored.start))
    surprisals = scored.surprisals([word.end() for word in words])
    for position, (word, surprisal) in enumerate(zip(words, surprisals, strict=True), 1):
        yield WordScore(number, position, word[0], surprisal, columns=item.columns)


def _tokens(number: int, item: StimulusRow, scored: ScoredText) -> Iterator[Score]:
    pieces = zip(
        scored.encoding.tokens[scored.first :], scored.logprobs[:, 0].tolist(), strict=True
    )
    for position, (token, logprob) in enumerate(pieces, 1):
        yield TokenScore(number, position, token, -logprob, columns=item.columns)
