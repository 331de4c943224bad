"""Counts the tokens for which a tokenizer has no entry. All of those look alike to a model."""

from dataclasses import dataclass
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import shortened

from .tokenizer import Tokenizer


@dataclass
class UnknownTokens:
    """A tally of encoded texts, with the place and the text of the first unknown token."""

    tokenizer: Tokenizer
    unknown: int = 0
    total: int = 0
    place: str = ""
    example: str = ""

    def add(self, place: str, text: str, encoding: Any) -> None:
        self.total += len(encoding)
        if (id_ := self.tokenizer.unknown_id) is not None and id_ in encoding.ids:
            self.unknown += encoding.ids.count(id_)
            if not self.place:
                start, end = encoding.offsets[encoding.ids.index(id_)]
                self.place, self.example = place, text[start:end].strip()

    def warn(self) -> None:
        if self.unknown:
            say(
                f"Warning: the tokenizer cannot spell {shortened(self.example)!r} ({self.place}). "
                f"Unknown tokens, which the model cannot tell apart: {self.unknown:,} of "
                f"{self.total:,} ({100 * self.unknown / self.total:.3g}%). To add such text to a "
                "model's vocabulary, train on it with --init MODEL --extend-vocabulary N."
            )
