"""The latent-tree CRF of Zhang et al. (2022), for all the predicates of a batch at once.

Each argument is a subtree under the predicate. The structure inside those subtrees is
unconstrained, so one Eisner chart serves all of a sentence's predicates. What remains for each
predicate is a linear chain over its children and itself, from left to right.

Shapes: B sentences, T words, P predicates, R roles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from firstwords.finetuning.readers.items import Span

from .eisner import Chart, chart

# Stands for log 0. It is finite so that empty sums still have a gradient.
IMPOSSIBLE = -1e9
# The start, the end and the role's number of each argument. Role 0 is O.
Arguments = Sequence[tuple[int, int, int]]


@dataclass(frozen=True)
class TreeScores:
    """The scores of a batch's dependency trees.

    `arcs` is [B, T, T] and `siblings` [B, T, T, T]. `roles` holds the [P, T, R] log-probabilities
    of each word's role, should it be a child of the predicate. `sentences`, `predicates` and
    `lengths` are [P]: each predicate's sentence, its position, and that sentence's length.
    """

    arcs: Tensor
    siblings: Tensor | None
    roles: Tensor
    sentences: Tensor
    predicates: Tensor
    lengths: Tensor

    def log_partitions(self, gold: Sequence[Arguments]) -> tuple[Tensor, Tensor]:
        """Return the [P] log-sums over all trees and over those that yield the gold arguments."""
        tables = chart(self.arcs, self.siblings)
        reach = tables.complete[self.sentences, self.predicates]
        all_structures = reach[:, 0] + reach.gather(1, self.lengths[:, None] - 1)[:, 0]
        bounds = self._segments(gold)
        gold_logprobs = self.roles.gather(2, bounds[2, ..., None])
        starts, steps, ends = self._chain(tables, bounds, gold_logprobs)
        alpha, positions = starts, torch.arange(starts.shape[1], device=starts.device)
        for word, step in enumerate(steps.unbind(2)):
            arriving = torch.logaddexp(alpha, (alpha + step).logsumexp(1, True))
            alpha = torch.where(positions == word, arriving, alpha)
        return all_structures, (alpha + ends).logsumexp(1)

    @torch.no_grad()
    def best(self, labels: Sequence[str]) -> list[list[Span]]:
        """Return each predicate's arguments: its children's subtrees in the best labelled tree."""
        tables = chart(self.arcs, self.siblings, best=True)
        logprobs, roles = self.roles.max(2, keepdim=True)
        alpha, steps, ends = self._chain(tables, self._segments([[]] * len(roles)), logprobs)
        backpointers = torch.full_like(alpha, -1, dtype=torch.long)
        for word in range(1, alpha.shape[1]):
            arriving, source = (alpha + steps[:, :, word]).max(1)
            backpointers[:, word] = torch.where(arriving > alpha[:, word], source, -1)
            alpha[:, word] = torch.maximum(arriving, alpha[:, word])
        complete, found = tables.complete.cpu().numpy(), []
        lasts, roles = (alpha + ends).argmax(1), roles[..., 0]
        columns = (lasts, self.sentences, self.predicates, self.lengths, backpointers, roles)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for last, sentence, predicate, length, sources, role in rows:
            heads = [last]
            while sources[heads[0]] >= 0:
                heads.insert(0, sources[heads[0]])
            cuts = [_cut(complete[sentence], a, b, predicate) for a, b in pairwise(heads)]
            spans = zip(heads, [0, *cuts], [*cuts, length], strict=True)
            arguments = [(a, b, role[h]) for h, a, b in spans if role[h] and h != predicate]
            found.append([Span(a, b, labels[number - 1]) for a, b, number in arguments])
        return found

    def _segments(self, gold: Sequence[Arguments]) -> Tensor:
        """Return the first word, last word and role of the segment around each word: [3, P, T].

        The predicate, each argument and each gap between them is a segment.
        """
        n = self.arcs.shape[1]
        bounds = np.zeros((3, len(gold), n), int)
        bounds[:2] = np.arange(n)
        rows = zip(gold, self.predicates.tolist(), self.lengths.tolist(), strict=True)
        for row, (arguments, predicate, length) in enumerate(rows):
            roles = {start: role for start, _, role in arguments}
            cuts = {0, predicate, predicate + 1, length, *roles, *(end for _, end, _ in arguments)}
            for start, end in pairwise(sorted(cuts)):
                bounds[:, row, start:end] = [[start], [end - 1], [roles.get(start, 0)]]
        return torch.from_numpy(bounds).to(self.arcs.device)

    def _chain(self, tables: Chart, bounds: Tensor, roles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the chain's start scores [P, T], transition scores [P, T, T] and end scores."""
        firsts, lasts, gold_roles = bounds
        words = torch.arange(firsts.shape[1], device=firsts.device)
        sentence = self.sentences[:, None]
        is_child = words != self.predicates[:, None]
        attachment = (self.arcs[self.sentences, self.predicates] + roles[..., 0]) * is_child
        left, right = (tables.complete[sentence, words, edge] for edge in (firsts, lasts))
        adjacent = lasts[:, :, None] + 1 == firsts[:, None, :]
        # Only a gap without a role may hold several subtrees.
        together = (firsts[:, :, None] == firsts[:, None, :]) & (words[:, None] < words)
        together &= (gold_roles == 0)[:, :, None]
        across = right[:, :, None] + left[:, None, :]
        steps = torch.where(together, tables.between[self.sentences], across)
        if self.siblings is not None:
            scores = self.siblings[self.sentences, self.predicates]
            outward = torch.where(words > self.predicates[:, None, None], scores, scores.mT)
            steps = steps + outward * (is_child[:, :, None] & is_child[:, None, :])
        return (
            torch.where(firsts == 0, left + attachment, IMPOSSIBLE),
            torch.where(adjacent | together, steps + attachment[:, None, :], IMPOSSIBLE),
            torch.where(lasts == self.lengths[:, None] - 1, right, IMPOSSIBLE),
        )


def _cut(complete: np.ndarray, a: int, b: int, predicate: int) -> int:
    """Return the first word of b's subtree, where a's subtree comes directly before it."""
    if predicate in (a, b):
        return b if b == predicate else a + 1
    return a + 1 + int((complete[a, a:b] + complete[b, a + 1 : b + 1]).argmax())
