"""`firstwords.score`."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, overload

from ..console import progress
from ..errors import InputError, suggestion
from ..locations import StrPath
from ..models.language_model import LanguageModel
from ..results import SentenceScore, TokenScore, WordScore
from ..scoring.scorer import ScoredText, Scorer
from .evaluate import open_scorer

Model = StrPath | LanguageModel
Texts = str | Iterable[str]
Score = SentenceScore | WordScore | TokenScore


@overload
def score(
    model: Model,
    texts: Texts,
    *,
    by: Literal["sentence"] = ...,
    method: str | None = ...,
    device: str | None = ...,
) -> list[SentenceScore]: ...
@overload
def score(
    model: Model,
    texts: Texts,
    *,
    by: Literal["word"],
    method: str | None = ...,
    device: str | None = ...,
) -> list[WordScore]: ...
@overload
def score(
    model: Model,
    texts: Texts,
    *,
    by: Literal["token"],
    method: str | None = ...,
    device: str | None = ...,
) -> list[TokenScore]: ...
def score(
    model: Model,
    texts: Texts,
    *,
    by: str = "sentence",
    method: str | None = None,
    device: str | None = None,
) -> Sequence[Score]:
    """The log-probability of each text, or the surprisal of each word or token, in nats."""
    listed = [texts] if isinstance(texts, str) else list(texts)
    places = [f"Item {number}" for number in range(1, len(listed) + 1)]
    for place, text in zip(places, listed, strict=True):
        if not isinstance(text, str):
            raise InputError(f"{place} is {text!r}, which is no text. Remove it.")
    return score_texts(open_scorer(model, method, device), listed, places, by)


def score_texts(
    scorer: Scorer, texts: Sequence[str], places: Sequence[str], by: str
) -> list[Score]:
    units = ("sentence", "word", "token")
    if by not in units:
        raise InputError(f"--by is {by}. {suggestion(by, units)}")
    if by != "sentence" and not scorer.method.by_token:
        raise InputError(
            f"{scorer.method_name} scoring gives no surprisals. Use --by sentence, or --method pll."
        )
    scorer.check_lengths(texts, places)
    rows: list[Score] = []
    with progress("Scoring", len(texts)) as advance:
        for item, (text, scored) in enumerate(zip(texts, scorer.score(texts), strict=True), 1):
            if by == "sentence":
                rows.append(SentenceScore(text, scored.logprob))
            elif by == "word":
                rows.extend(_words(item, scored))
            else:
                pieces = zip(scored.encoding.tokens, scored.token_logprobs.tolist(), strict=True)
                rows.extend(TokenScore(item, token, -logprob) for token, logprob in pieces)
            advance(item, "")
    return rows


def _words(item: int, scored: ScoredText) -> Iterator[WordScore]:
    """A token counts for the word in which it ends; a bare space counts for the next word."""
    words = list(re.finditer(r"\S+", scored.text))
    ends = [word.end() for word in words]
    surprisals = [0.0] * len(words)
    for (_, end), logprob in zip(scored.encoding.offsets, scored.token_logprobs, strict=True):
        surprisals[min(bisect_left(ends, end), len(words) - 1)] -= float(logprob)
    return (WordScore(item, w[0], s) for w, s in zip(words, surprisals, strict=True))
