"""Token embeddings that share prefixes and suffixes, as in fastText (Bojanowski et al., 2017)."""

from collections import Counter
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SUFFIX_LENGTHS, PREFIX_LENGTHS = (1, 2, 3), (3, 4, 6)
PARTS = 1 + len(SUFFIX_LENGTHS) + len(PREFIX_LENGTHS)
PART_WEIGHT = 0.5


def spelling_feature_ids(texts: Sequence[str]) -> Tensor:
    """Return the [V, PARTS] ids, all below V, of each token's spelling features ("parts").

    A text starts with a space if its token begins a word. A feature that no other token has, or
    that the token is too short for, gets its slot's own "unknown" id, which is below PARTS.
    """
    listed = [list(enumerate(_parts(text))) for text in texts]
    counts = Counter(part for parts in listed for part in parts if part[1])
    shared = (part for part, count in counts.most_common(len(texts) - PARTS) if count > 1)
    part_ids = {part: number for number, part in enumerate(shared, PARTS)}
    return torch.tensor([[part_ids.get(part, part[0]) for part in parts] for parts in listed])


def _parts(text: str) -> list[str]:
    """Return a token's capitalisation, suffixes and prefixes, with "" where it is too short."""
    word, space = text.strip(), " " if text.startswith(" ") else ""
    casing, word = f"{space}{word[:1].isupper()}", word.lower()
    suffixes = [word[-n:] if len(word) > n else "" for n in SUFFIX_LENGTHS]
    prefixes = [space + word[:n] if len(word) >= n else "" for n in PREFIX_LENGTHS]
    return [casing, *suffixes, *prefixes]


class Spelling(nn.Module):
    """Adds the embeddings of [N, PARTS] spelling features to [N, D] token embeddings."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.parts = nn.Embedding(size, width)
        nn.init.zeros_(self.parts.weight)

    def forward(self, vectors: Tensor, part_ids: Tensor) -> Tensor:
        return vectors.add(self.parts(part_ids).sum(1), alpha=PART_WEIGHT)

    def whole_vocabulary(self, vectors: Tensor, part_ids: Tensor) -> Tensor:
        """Compute `forward` for all V tokens, without a large [V, PARTS, D] intermediate."""
        summed = F.embedding_bag(part_ids, self.parts.weight, mode="sum")  # [V, D]
        return vectors.add(summed, alpha=PART_WEIGHT)
