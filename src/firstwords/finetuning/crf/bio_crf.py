"""A linear-chain CRF over BIO tags.

Tag 0 is O. Role r, counted from 1, has its B tag at 2r - 1 and its I tag at 2r.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from firstwords.finetuning.readers.items import Span
from firstwords.finetuning.readers.tag_schemes import tag_spans
from firstwords.models.chain_crf import log_partition, path_score

from .tree_crf import IMPOSSIBLE, Arguments


class BioCrf(nn.Module):
    """A CRF in which an I tag may follow only the B or I tag of the same role.

    Emissions are [P, T, tags], with a row for each of P predicates. `lengths` is [P].
    """

    def __init__(self, roles: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(2 * roles + 1, 2 * roles + 1))

    def log_partitions(
        self, emissions: Tensor, lengths: Tensor, gold: Sequence[Arguments]
    ) -> tuple[Tensor, Tensor]:
        """Return the [P] log-sum over all paths (forward algorithm) and the gold path's score."""
        first, transitions = self._constrained(emissions)
        chain = (torch.cat([first[:, None], emissions[:, 1:]], 1), transitions, lengths)
        tags = torch.zeros(emissions.shape[:2], dtype=torch.long)
        for row, arguments in enumerate(gold):
            for start, end, role in arguments:
                tags[row, start:end], tags[row, start] = 2 * role, 2 * role - 1
        return log_partition(*chain), path_score(*chain, tags.to(emissions.device))

    @torch.no_grad()
    def best(self, emissions: Tensor, lengths: Tensor, labels: Sequence[str]) -> list[list[Span]]:
        """Return the spans of each predicate's best path, by the Viterbi algorithm."""
        alpha, transitions = self._constrained(emissions)
        backpointers = torch.zeros_like(emissions, dtype=torch.long)
        for word in range(1, emissions.shape[1]):
            active = word < lengths
            arriving, backpointers[active, word] = (alpha[active, None] + transitions.T).max(2)
            alpha[active] = arriving + emissions[active, word]
        names = ["O", *(f"{mark}-{label}" for label in labels for mark in "BI")]
        found = []
        ends = zip(alpha.argmax(1).tolist(), lengths.tolist(), strict=True)
        for (last, length), sources in zip(ends, backpointers.cpu().numpy(), strict=True):
            tags = [last]
            for word in range(length - 1, 0, -1):
                tags.append(sources[word, tags[-1]])
            found.append(tag_spans([names[tag] for tag in reversed(tags)]))
        return found

    def _constrained(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first word's scores and the transitions, with illegal I tags ruled out."""
        tags = torch.arange(len(self.transitions), device=emissions.device)
        is_inside = (tags % 2 == 0) & (tags > 0)
        forbidden = is_inside & ((tags[:, None] + 1) // 2 != tags // 2)
        first = emissions[:, 0].masked_fill(is_inside, IMPOSSIBLE)
        return first, self.transitions.masked_fill(forbidden, IMPOSSIBLE)
