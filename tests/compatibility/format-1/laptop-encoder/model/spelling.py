"""Word vectors that share what spellings share, as in fastText (Bojanowski et al., 2017)."""

from collections import Counter
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ENDINGS, BEGINNINGS = (1, 2, 3), (3, 4, 6)
PARTS = 1 + len(ENDINGS) + len(BEGINNINGS)
PART_WEIGHT = 0.5


def number_parts(texts: Sequence[str]) -> Tensor:
    """[V, PARTS] numbers below V, for tokens that have a space in front if they begin a word.

    A part that no other token has, or that a token is too short for, is one of the first few.
    """
    listed = [list(enumerate(_parts(text))) for text in texts]
    counts = Counter(part for parts in listed for part in parts if part[1])
    shared = (part for part, count in counts.most_common(len(texts) - PARTS) if count > 1)
    numbers = {part: number for number, part in enumerate(shared, PARTS)}
    return torch.tensor([[numbers.get(part, part[0]) for part in parts] for parts in listed])


def _parts(text: str) -> list[str]:
    word, space = text.strip(), " " * text.startswith(" ")
    shape, word = f"{space}{word[:1].isupper()}", word.lower()
    endings = (word[-n:] * (len(word) > n) for n in ENDINGS)
    return [shape, *endings, *((space + word[:n]) * (len(word) >= n) for n in BEGINNINGS)]


class Spelling(nn.Module):
    """What its parts add to each token's vector."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.parts = nn.Embedding(size, width)
        nn.init.zeros_(self.parts.weight)

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        return vectors.add(self.parts(numbers).sum(1), alpha=PART_WEIGHT)

    def whole(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        """The same, for the whole vocabulary, where a copy of every part would be large."""
        return vectors.add(
            F.embedding_bag(numbers, self.parts.weight, mode="sum"), alpha=PART_WEIGHT
        )
