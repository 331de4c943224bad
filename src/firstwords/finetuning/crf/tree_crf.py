"""The latent-tree CRF of Zhang et al. (2022), for all the predicates of a batch at once.

Below a predicate's children, trees are free, so one chart serves all of a sentence's predicates.
What is left for each is a chain: its children, and itself, from left to right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from firstwords.finetuning.readers.items import Span

from .eisner import Chart, chart

# Finite, so that sums over nothing have a gradient.
IMPOSSIBLE = -1e9
# The start, the end and the role's number of each argument. Role 0 is O.
Arguments = Sequence[tuple[int, int, int]]


@dataclass(frozen=True)
class TreeScores:
    """`arcs` is [B, n, n] and `siblings` [B, n, n, n]. The rest have a row for each predicate.

    `roles` holds the [P, n, R] log-probabilities of each word's role, were it a child.
    """

    arcs: Tensor
    siblings: Tensor | None
    roles: Tensor
    sentences: Tensor
    predicates: Tensor
    lengths: Tensor

    def log_partitions(self, gold: Sequence[Arguments]) -> tuple[Tensor, Tensor]:
        """Over all trees, and over those that agree with the gold arguments, with their roles."""
        tables = chart(self.arcs, self.siblings)
        reach = tables.complete[self.sentences, self.predicates]
        everything = reach[:, 0] + reach.gather(1, self.lengths[:, None] - 1)[:, 0]
        bounds = self._segments(gold)
        starts, steps, ends = self._chain(
            tables, bounds, self.roles.gather(2, bounds[2, ..., None])
        )
        totals, places = starts, torch.arange(starts.shape[1], device=starts.device)
        for word, step in enumerate(steps.unbind(2)):
            arriving = torch.logaddexp(totals, (totals + step).logsumexp(1, True))
            totals = torch.where(places == word, arriving, totals)
        return everything, (totals + ends).logsumexp(1)

    @torch.no_grad()
    def best(self, labels: Sequence[str]) -> list[list[Span]]:
        """For each predicate, the subtrees of its children in the best labelled tree."""
        tables = chart(self.arcs, self.siblings, best=True)
        logprobs, roles = self.roles.max(2, keepdim=True)
        totals, steps, ends = self._chain(tables, self._segments([[]] * len(roles)), logprobs)
        before = torch.full_like(totals, -1, dtype=torch.long)
        for word in range(1, totals.shape[1]):
            arriving, source = (totals + steps[:, :, word]).max(1)
            before[:, word] = torch.where(arriving > totals[:, word], source, -1)
            totals[:, word] = torch.maximum(arriving, totals[:, word])
        complete, found = tables.complete.cpu().numpy(), []
        columns = (self.sentences, self.predicates, self.lengths, before, roles[..., 0])
        for last, sentence, predicate, length, sources, numbers in zip(
            (totals + ends).argmax(1).tolist(), *(c.tolist() for c in columns), strict=True
        ):
            heads = [last]
            while sources[heads[0]] >= 0:
                heads.insert(0, sources[heads[0]])
            cuts = [_cut(complete[sentence], a, b, predicate) for a, b in pairwise(heads)]
            spans = zip(heads, [0, *cuts], [*cuts, length], strict=True)
            found.append(
                [
                    Span(a, b, labels[numbers[h] - 1])
                    for h, a, b in spans
                    if numbers[h] and h != predicate
                ]
            )
        return found

    def _segments(self, gold: Sequence[Arguments]) -> Tensor:
        """[3, P, n]: the first word, the last word and the role of the segment around each word.

        The predicate, each argument and each stretch between them is a segment.
        """
        n = self.arcs.shape[1]
        bounds = np.stack(
            np.broadcast_arrays(np.arange(n), np.arange(n), np.zeros((len(gold), n), int))
        )
        rows = zip(gold, self.predicates.tolist(), self.lengths.tolist(), strict=True)
        for row, (arguments, predicate, length) in enumerate(rows):
            roles = {start: role for start, _, role in arguments}
            cuts = {0, predicate, predicate + 1, length, *roles, *(end for _, end, _ in arguments)}
            for start, end in pairwise(sorted(cuts)):
                bounds[:, row, start:end] = [[start], [end - 1], [roles.get(start, 0)]]
        return torch.from_numpy(bounds).to(self.arcs.device)

    def _chain(self, tables: Chart, bounds: Tensor, roles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The scores of starting at a word, of stepping from a to b, and of ending at a word."""
        firsts, lasts, gold_roles = bounds
        words, sentence = (
            torch.arange(firsts.shape[1], device=firsts.device),
            self.sentences[:, None],
        )
        is_child = words != self.predicates[:, None]
        own = (self.arcs[self.sentences, self.predicates] + roles[..., 0]) * is_child
        left, right = (tables.complete[sentence, words, edge] for edge in (firsts, lasts))
        adjacent = lasts[:, :, None] + 1 == firsts[:, None, :]
        # Only a stretch without a role may hold several subtrees.
        together = (firsts[:, :, None] == firsts[:, None, :]) & (words[:, None] < words)
        together &= (gold_roles == 0)[:, :, None]
        steps = torch.where(
            together, tables.between[self.sentences], right[:, :, None] + left[:, None, :]
        )
        if self.siblings is not None:
            scores = self.siblings[self.sentences, self.predicates]
            outward = torch.where(words > self.predicates[:, None, None], scores, scores.mT)
            steps = steps + outward * (is_child[:, :, None] & is_child[:, None, :])
        return (
            torch.where(firsts == 0, left + own, IMPOSSIBLE),
            torch.where(adjacent | together, steps + own[:, None, :], IMPOSSIBLE),
            torch.where(lasts == self.lengths[:, None] - 1, right, IMPOSSIBLE),
        )


def _cut(complete: np.ndarray, a: int, b: int, predicate: int) -> int:
    """The first word of b's subtree, when a's stands right before it."""
    if predicate in (a, b):
        return b if b == predicate else a + 1
    return a + 1 + int((complete[a, a:b] + complete[b, a + 1 : b + 1]).argmax())
