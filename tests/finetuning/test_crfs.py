"""Both CRFs against enumeration."""

from itertools import pairwise, product

import pytest
import torch

from firstwords.finetuning.crf.bio_crf import BioCrf
from firstwords.finetuning.crf.tree_crf import TreeScores
from firstwords.finetuning.readers.items import Span
from firstwords.finetuning.readers.tag_schemes import tag_spans

LABELS = ["A", "B"]
# A sentence's length, a predicate, and its arguments.
CASES = [
    (6, 2, [(0, 2, 1), (4, 6, 2)]),
    (6, 0, [(1, 3, 1), (3, 4, 1)]),
    (6, 5, [(3, 4, 2)]),
    (5, 1, []),
    (1, 0, []),
]


def subtree(heads, word):
    below = [word]
    for member in below:
        below += [child for child, head in enumerate(heads) if head == member]
    return below


def projective_trees(length, root):
    for heads in product(*([-1] if word == root else range(length) for word in range(length))):
        if len(subtree(heads, root)) == length:
            spans = [subtree(heads, word) for word in range(length)]
            if all(max(span) - min(span) + 1 == len(span) for span in spans):
                yield heads, [(min(span), max(span) + 1) for span in spans]


def tree_score(heads, arcs, siblings):
    total = sum(
        (arcs[head, child] for child, head in enumerate(heads) if head >= 0), arcs.sum() * 0
    )
    for head in range(len(heads) * (siblings is not None)):
        for side in (range(head - 1, -1, -1), range(head + 1, len(heads))):
            children = [word for word in side if heads[word] == head]
            total = total + sum(siblings[head, a, b] for a, b in pairwise(children))
    return total


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_tree_crf_equals_enumeration(order, seed):
    torch.manual_seed(seed)
    arcs = torch.randn(3, 6, 6, requires_grad=True)
    siblings = torch.randn(3, 6, 6, 6, requires_grad=True) if order == 2 else None
    roles = torch.randn(len(CASES), 6, 3).log_softmax(-1).requires_grad_()
    lengths, predicates, gold = zip(*CASES, strict=True)
    sentences = [0, 0, 0, 1, 2]
    scores = TreeScores(arcs, siblings, roles, *map(torch.tensor, (sentences, predicates, lengths)))

    everything, agreeing, best = [], [], []
    for row, (length, predicate, arguments) in enumerate(CASES):
        own, wanted = sentences[row], {(start, end): role for start, end, role in arguments}
        totals, compatible, labelled = [], [], []
        for heads, spans in projective_trees(length, predicate):
            totals.append(tree_score(heads, arcs[own], None if order == 1 else siblings[own]))
            children = [word for word in range(length) if heads[word] == predicate]
            if set(wanted) <= {spans[child] for child in children}:
                terms = (roles[row, child, wanted.get(spans[child], 0)] for child in children)
                compatible.append(totals[-1] + sum(terms))
            logprobs, numbers = roles[row].max(-1)
            found = [Span(*spans[c], LABELS[numbers[c] - 1]) for c in children if numbers[c]]
            labelled.append(((totals[-1] + logprobs[children].sum()).item(), found))
        everything.append(torch.stack(totals).logsumexp(0))
        agreeing.append(torch.stack(compatible).logsumexp(0))
        best.append(max(labelled)[1])

    ours, expected = scores.log_partitions(gold), tuple(map(torch.stack, (everything, agreeing)))
    torch.testing.assert_close(ours, expected)
    leaves = [each for each in (arcs, siblings, roles) if each is not None]
    gradients = [torch.autograd.grad((z - n).sum(), leaves) for z, n in (ours, expected)]
    torch.testing.assert_close(*gradients)
    assert scores.best(LABELS) == best


@pytest.mark.parametrize("seed", range(3))
def test_the_bio_crf_equals_enumeration(seed):
    torch.manual_seed(seed)
    names, crf = ["O", "B-A", "I-A", "B-B", "I-B"], BioCrf(2)
    torch.nn.init.normal_(crf.transitions)
    emissions, lengths = 2 * torch.randn(3, 5, 5), torch.tensor([5, 3, 1])
    gold = [[(0, 2, 1), (2, 5, 2)], [(1, 2, 1)], []]
    everything, agreeing = crf.log_partitions(emissions, lengths, gold)
    best = crf.best(emissions, lengths, LABELS)
    for row, length in enumerate(lengths.tolist()):
        paths = {}
        for path in product(range(5), repeat=length):
            tags = [names[tag] for tag in path]
            if all(b[0] != "I" or a[2:] == b[2:] for a, b in pairwise(["O", *tags])):
                score = emissions[row, range(length), path].sum()
                score += sum(crf.transitions[a, b] for a, b in pairwise(path))
                paths[tuple(tag_spans(tags))] = score.item()
        spans = tuple(Span(start, end, LABELS[role - 1]) for start, end, role in gold[row])
        total = torch.tensor([*paths.values()]).logsumexp(0).item()
        assert [everything[row].item(), agreeing[row].item()] == pytest.approx(
            [total, paths[spans]], abs=1e-4
        )
        assert tuple(best[row]) == max(paths, key=paths.get)
