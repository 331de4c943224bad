"""Eisner's inside algorithm for projective trees, batched over sentences and spans of one width.

All tables lie in one buffer, and each rule of the recurrence names strided views of it. The
backward pass applies the same rules in reverse, as autograd would copy a whole table for each view.
B is the batch size, and n the number of words.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The tables, each [n, n]. The [n, n, n] sibling scores come after them.
_COMPLETE, _BETWEEN, _INCOMPLETE, _ARCS, _SIBLINGS = range(5)

# A view's offset, its stride between spans, and its stride between split points.
_View = tuple[int, int, int]


class Chart(NamedTuple):
    """[B, n, n] log-scores, which do not depend on the words outside their span.

    `complete[h, e]` covers h's descendants on one side, as far as e. `between[a, b]`, for
    a < b, covers the descendants of a and of b that fill the words between the two.
    """

    complete: Tensor
    between: Tensor


class _Rule(NamedTuple):
    """One step of the recurrence, applied to all `spans` spans of one width.

    For each span, the operands are added at each of `terms` split points, and the results are
    reduced into the target.
    """

    spans: int
    terms: int
    target: _View
    operands: tuple[_View, ...]


def chart(arcs: Tensor, siblings: Tensor | None, *, best: bool = False) -> Chart:
    """Fill the chart with log-sums over subtrees or, if `best`, with maxima and no gradient.

    `arcs[b, head, child]` and `siblings[b, head, nearer child, next child]` are scores. Without
    sibling scores the model is of the first order.
    """
    scores = arcs[:, None] if siblings is None else torch.cat([arcs[:, None], siblings], 1)
    tables = _fill(scores.detach(), best=True) if best else _Inside.apply(scores)
    return Chart(*tables[:_INCOMPLETE].permute(0, 3, 1, 2))


def _rules(n: int, second_order: bool) -> Iterator[_Rule]:
    """Yield the rules for sentences of n words, from the narrowest spans to the widest.

    A span of width w runs from word i to word i + w. Rows and columns are given for i = 0.
    """

    def view(table: int, row: int, column: int, within: int = 0) -> _View:
        return (table * n + row) * n + column, n + 1, within

    def sibling(head: int, child: int) -> _View:
        return ((_SIBLINGS + head) * n + 1) * n + child, n * n + n + 1, n

    for w in range(1, n):
        spans, between = n - w, view(_BETWEEN, 0, w)
        yield _Rule(spans, w, between, (view(_COMPLETE, 0, 0, 1), view(_COMPLETE, w, 1, 1)))
        for head, child in ((0, w), (w, 0)):
            target, arc = view(_INCOMPLETE, head, child), view(_ARCS, head, child)
            if not second_order:
                yield _Rule(spans, 1, target, (between, arc))
                continue
            # Either it is the nearest child, or it follows a sibling.
            yield _Rule(spans, 1, target, (view(_COMPLETE, child, w - 1 if head else 1), arc))
            gap = view(_BETWEEN, 0, 1, 1) if head else view(_BETWEEN, 1, w, n)
            if w > 1:
                nearer = view(_INCOMPLETE, head, 1, 1)
                yield _Rule(spans, w - 1, target, (nearer, gap, sibling(head, child), arc))
        for head, end, first in ((0, w, 1), (w, 0, 0)):
            operands = view(_INCOMPLETE, head, first, 1), view(_COMPLETE, first, end, n)
            yield _Rule(spans, w, view(_COMPLETE, head, end), operands)


def _cells(buffer: Tensor, rule: _Rule, view: _View) -> Tensor:
    """Return a [spans, terms or 1, B] view of the buffer."""
    (first, step, within), batch = view, buffer.shape[-1]
    shape = (rule.spans, rule.terms if within else 1, batch)
    return buffer.as_strided(shape, (step * batch, within * batch, 1), first * batch)


def _terms(buffer: Tensor, rule: _Rule) -> Tensor:
    """Return the [spans, terms, B] sums of a rule's operands."""
    first, second, *others = (_cells(buffer, rule, view) for view in rule.operands)
    terms = first + second
    for other in others:
        terms += other
    return terms


def _fill(scores: Tensor, best: bool) -> Tensor:
    """Apply all rules to [B, tables, n, n] scores, and return the [tables, n, n, B] buffer."""
    batch, tables, n, _ = scores.shape
    buffer = scores.new_zeros(_ARCS + tables, n, n, batch)
    buffer[_ARCS:] = scores.permute(1, 2, 3, 0)
    previous = None
    for rule in _rules(n, tables > 1):
        terms, target = _terms(buffer, rule), _cells(buffer, rule, rule.target)
        if rule.terms > 1:
            terms = terms.amax(1, True) if best else terms.logsumexp(1, True)
        if rule.target == previous:
            terms = torch.maximum(terms, target) if best else torch.logaddexp(terms, target)
        target.copy_(terms)
        previous = rule.target
    return buffer


class _Inside(torch.autograd.Function):
    """The inside pass, with the outside pass as its gradient."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        ctx.buffer = _fill(scores, best=False)
        return ctx.buffer[:_INCOMPLETE].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        buffer = ctx.buffer
        gradients = torch.zeros_like(buffer)
        gradients[:_INCOMPLETE] = gradient
        for rule in reversed(list(_rules(buffer.shape[1], len(buffer) > _SIBLINGS))):
            posteriors = _terms(buffer, rule).sub_(_cells(buffer, rule, rule.target)).exp_()
            posteriors *= _cells(gradients, rule, rule.target)
            for view in rule.operands:
                cells = _cells(gradients, rule, view)
                cells += posteriors.sum_to_size(cells.shape)
        return gradients[_ARCS:].permute(3, 0, 1, 2)
