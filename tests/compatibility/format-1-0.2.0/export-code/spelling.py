"""Token embeddings that share prefixes and suffixes, as in fastText (Bojanowski et al., 2017)."""

from collections import Counter
from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SUFFIX_LENGTHS, PREFIX_LENGTHS = (1, 2, 3), (3, 4, 6)
PARTS = 1 + len(SUFFIX_LENGTHS) + len(PREFIX_LENGTHS)
PART_WEIGHT = 0.5
# A stem is listed twice, and so weighs as much as the token's own vector.
STEM_PARTS = 2


def spelling_feature_ids(texts: Sequence[str], rows: int, stems: bool) -> Tensor:
    """Return the [V, features] ids, all below `rows`, of each token's spelling features ("parts").

    A text starts with a space if its token begins a word. A feature that no other token has, or
    that the token is too short for, gets its slot's own "unknown" id, which is below PARTS. With
    `stems`, the last features are the token's stem, and tokens with one stem count as one.
    """
    listed = [list(enumerate(_parts(text))) for text in texts]
    names: Sequence[Hashable] = (
        [text.strip().lower() for text in texts] if stems else range(len(texts))
    )
    owned = dict.fromkeys(
        (name, part) for name, parts in zip(names, listed, strict=True) for part in parts
    )
    counts = Counter(part for _, part in owned if part[1])
    stem_ids = {name: id_ for id_, name in enumerate(dict.fromkeys(names), PARTS)} if stems else {}
    first = PARTS + len(stem_ids)
    shared = (part for part, count in counts.most_common(rows - first) if count > 1)
    part_ids = {part: number for number, part in enumerate(shared, first)}
    ids = torch.tensor([[part_ids.get(part, part[0]) for part in parts] for parts in listed])
    if not stems:
        return ids
    return torch.cat([ids, torch.tensor([[stem_ids[name]] * STEM_PARTS for name in names])], 1)


def _parts(text: str) -> list[str]:
    """Return a token's capitalisation, suffixes and prefixes, with "" where it is too short."""
    word, space = text.strip(), " " if text.startswith(" ") else ""
    casing, word = f"{space}{word[:1].isupper()}", word.lower()
    suffixes = [word[-n:] if len(word) > n else "" for n in SUFFIX_LENGTHS]
    prefixes = [space + word[:n] if len(word) >= n else "" for n in PREFIX_LENGTHS]
    return [casing, *suffixes, *prefixes]


class Spelling(nn.Module):
    """Adds the embeddings of [N, features] spelling features to [N, D] token embeddings."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.parts = nn.Embedding(size, width)
        nn.init.zeros_(self.parts.weight)

    def forward(self, vectors: Tensor, part_ids: Tensor) -> Tensor:
        return vectors.add(self.parts(part_ids).sum(1), alpha=PART_WEIGHT)

    def whole_vocabulary(self, vectors: Tensor, part_ids: Tensor) -> Tensor:
        """Compute `forward` for all V tokens, without a large [V, features, D] intermediate."""
        if part_ids.is_mps:  # which has no `embedding_bag` before PyTorch 2.10
            summed = sum(map(self.parts, part_ids.T[1:]), self.parts(part_ids[:, 0]))
        else:
            summed = F.embedding_bag(part_ids, self.parts.weight, mode="sum")  # [V, D]
        return vectors.add(summed, alpha=PART_WEIGHT)
