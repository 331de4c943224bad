"""The rows that `score`, `embed` and `generate` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .result_table import ResultTable

if TYPE_CHECKING:  # numpy would slow down `firstwords --help`
    import numpy as np
    from numpy.typing import NDArray

# A user's column of one of these names keeps it, and ours then starts with `token_`.
_YIELDING = ("start", "end", "piece")
_OPTIONAL = (*_YIELDING, "entropy", "rank", "top")


def merge_columns(own: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Add a user's columns to a row of results.

    The user's `item` replaces ours. Any other name that is taken gets the prefix `input_`.
    """
    row = dict(own)
    for name, value in columns.items():
        while name != "item" and name in row:
            name = f"input_{name}"
        row[name] = value
    return row


def with_labels(labels: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    """Put a model's labels before a row. A label whose name is taken gets the prefix `model_`."""
    return {**{f"model_{k}" if k in row else k: value for k, value in labels.items()}, **row}


@dataclass(frozen=True)
class _ScoreRow:
    """The base of the rows that `score` returns."""

    columns: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False, hash=False)
    labels: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the model's labels, the fields, and the other cells of the stimulus's row."""
        return self._with_columns(self._own())

    def _flat_row(self) -> dict[str, Any]:
        """Do as `to_dict`, with two columns for each of the `top` tokens."""
        own = self._own()
        for number, each in enumerate(own.pop("top", ()), 1):
            own |= {f"top{number}": each["piece"], f"top{number}_probability": each["probability"]}
        return self._with_columns(own)

    def _own(self) -> dict[str, Any]:
        """Return the fields. One that only some calls fill is left out where it is None."""
        declared = self.__dataclass_fields__
        names = [name for name in declared if not declared[name].kw_only]
        names += (name for name in _OPTIONAL if getattr(self, name, None) is not None)
        taken = self.columns.keys() & _YIELDING
        return {f"token_{name}" if name in taken else name: getattr(self, name) for name in names}

    def _with_columns(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return with_labels(self.labels, merge_columns(own, self.columns))


@dataclass(frozen=True)
class _MeasuredRow(_ScoreRow):
    """The base of the rows that can describe the model's prediction of their first token."""

    entropy: float | None = field(default=None, kw_only=True, repr=False, compare=False)
    rank: int | None = field(default=None, kw_only=True, repr=False, compare=False)
    top: list[dict[str, Any]] | None = field(default=None, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class SentenceScore(_ScoreRow):
    """The log-probability of one text.

    Attributes:
        text: The text, without its prefix.
        logprob: The sum or the mean of its tokens' log-probabilities, or its SLOR, in nats or bits.
        tokens: The number of tokens that were scored.
        columns: The other cells of the stimulus's row, if it came from a table.
        labels: With milestones or a study, the model's factors, `seed` and `words_seen`.
    """

    text: str
    logprob: float
    tokens: int


@dataclass(frozen=True)
class WordScore(_MeasuredRow):
    """The surprisal of one whitespace-separated word.

    Attributes:
        item: The number of the text, counting from 1.
        position: The number of the word in its text, counting from 1.
        word: The word, with any punctuation that is attached to it.
        surprisal: The sum of its tokens' negative log-probabilities, in nats or bits.
        entropy: That of its first token, as in `TokenScore`.
        rank: That of its first token.
        top: The top candidates for its first token.
        columns: The other cells of the stimulus's row, if it came from a table.
        labels: With milestones or a study, the model's factors, `seed` and `words_seen`.
    """

    item: int
    position: int
    word: str
    surprisal: float


@dataclass(frozen=True)
class TokenScore(_MeasuredRow):
    """The surprisal of one token.

    Attributes:
        item: The number of the text, counting from 1.
        position: The number of the token in its text, counting from 1.
        token: The token, as the tokenizer's vocabulary spells it.
        surprisal: Its negative log-probability, in nats or bits.
        start: The offset of its first character in the text, not counting any prefix.
        end: The offset after its last character.
        piece: `text[start:end]`. Tokens that are parts of one character each have all of it.
        entropy: If asked for, that of the distribution that the token was drawn from.
        rank: If asked for, the token's rank in that distribution. The most probable has 1.
        top: If asked for, its most probable tokens, each with `token`, `piece` and `probability`.
        columns: The other cells of the stimulus's row, if it came from a table.
        labels: With milestones or a study, the model's factors, `seed` and `words_seen`.
    """

    item: int
    position: int
    token: str
    surprisal: float
    start: int | None = field(default=None, kw_only=True, repr=False, compare=False)
    end: int | None = field(default=None, kw_only=True, repr=False, compare=False)
    piece: str | None = field(default=None, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class RegionScore(_MeasuredRow):
    """The surprisal of one region of a sentence.

    Attributes:
        item: The item's label or, if the table has none, the number of the sentence.
        condition: The condition's label. It is empty if the table has none.
        position: The number of the region in its sentence, counting from 1.
        region: The region's name.
        text: Its text, which is empty for a gap.
        tokens: The number of its tokens.
        surprisal: The sum of their negative log-probabilities, in nats or bits. A gap has 0.
        entropy: That of its first token, as in `TokenScore`.
        rank: That of its first token.
        top: The top candidates for its first token.
        columns: The other cells of the sentence's or the region's row.
        labels: With milestones or a study, the model's factors, `seed` and `words_seen`.
    """

    item: int | str
    condition: str
    position: int
    region: str
    text: str
    tokens: int
    surprisal: float


class Embeddings(ResultTable[dict[str, Any]]):
    """What `embed` returns: a row for each sentence or word, and their vectors in the same order.

    Attributes:
        vectors: [rows, width] for one layer, or [rows, layers, width] for a list of layers.
        layers: The numbers of the layers. 0 is the embeddings.
    """

    vectors: "NDArray[np.float32]"
    layers: list[int]
