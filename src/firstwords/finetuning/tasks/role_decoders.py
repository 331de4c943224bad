"""From hidden states to semantic roles, through either CRF."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from firstwords.finetuning.crf.bio_crf import BioCrf
from firstwords.finetuning.crf.tree_crf import IMPOSSIBLE, Arguments, TreeScores
from firstwords.finetuning.features import Feature
from firstwords.finetuning.networks import MIXED_LAYERS
from firstwords.finetuning.readers.items import Frame, Span
from firstwords.models.dropout import Dropout
from firstwords.models.linear import Linear

from .task import Decoder

ARC_WIDTH, ROLE_WIDTH, SIBLING_WIDTH, BIO_WIDTH = 500, 100, 100, 256
FARTHEST = 16
DROPOUT = 0.1
# Of the cube of their padded length, summed over the sentences that are handled together.
CELLS_AT_ONCE = 2**21


class Group(NamedTuple):
    """Sentences of like length. `words` are their [N, D] vectors; the tensors after are [P]."""

    words: Tensor
    sizes: list[int]
    sentences: Tensor
    predicates: Tensor
    lengths: Tensor

    def padded(self, per_word: Tensor) -> Tensor:
        return pad_sequence(list(per_word.split(self.sizes)), batch_first=True)


class RoleDecoder(Decoder):
    """A feature's layout has the word of each piece; its gold, the arguments by predicate."""

    def __init__(self, width: int, labels: Sequence[str], gold_predicates: bool) -> None:
        super().__init__()
        self.labels, self.gold_predicates = labels, gold_predicates
        self.mixture = nn.Parameter(torch.zeros(MIXED_LAYERS))
        self.is_predicate = nn.Sequential(
            Linear(width, ROLE_WIDTH), nn.LeakyReLU(0.1), nn.Linear(ROLE_WIDTH, 1)
        )

    @abstractmethod
    def log_partitions(self, group: Group, gold: Sequence[Arguments]) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def best(self, group: Group) -> list[list[Span]]: ...

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        words = self._words(outputs, features)
        marked = [n in f.gold for f in features for n in range(len(f.item.words))]
        logits = self.is_predicate(torch.cat(words))[:, 0]
        loss = F.binary_cross_entropy_with_logits(
            logits, logits.new_tensor(marked), reduction="sum"
        )
        for members, group in _groups(words, [list(feature.gold) for feature in features]):
            gold = [arguments for n in members for arguments in features[n].gold.values()]
            everything, agreeing = self.log_partitions(group, gold)
            loss = loss + (everything - agreeing).sum()
        return loss

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[list[Frame]]:
        words = self._words(outputs, features)
        predicates = [
            list(feature.gold)
            if self.gold_predicates
            else (self.is_predicate(own)[:, 0] > 0).nonzero()[:, 0].tolist()
            for feature, own in zip(features, words, strict=True)
        ]
        frames: list[list[Frame]] = [[] for _ in features]
        for members, group in _groups(words, predicates):
            found = iter(self.best(group))
            for n in members:
                frames[n] = [Frame(predicate, tuple(next(found))) for predicate in predicates[n]]
        return frames

    def project(self, layer: nn.Module, words: Tensor) -> Tensor:
        return Dropout(DROPOUT, self.training)(F.leaky_relu(layer(words), 0.1))

    def _words(self, outputs: Tensor, features: Sequence[Feature]) -> tuple[Tensor, ...]:
        """From [pieces, layers, D]: each word's mean piece, in a learned mixture of the layers."""
        shares = self.mixture[-outputs.shape[1] :].softmax(0)
        pieces = (F.layer_norm(outputs, outputs.shape[-1:]) * shares[:, None]).sum(1)
        counts = torch.from_numpy(np.concatenate([np.bincount(f.layout) for f in features]))
        counts = counts.to(pieces.device)
        sums = pieces.new_zeros(len(counts), pieces.shape[1])
        sums.index_add_(0, torch.repeat_interleave(counts), pieces)
        return (sums / counts[:, None]).split([len(feature.item.words) for feature in features])


def _groups(
    words: Sequence[Tensor], predicates: Sequence[Sequence[int]]
) -> Iterator[tuple[list[int], Group]]:
    waiting = sorted((n for n, own in enumerate(predicates) if own), key=lambda n: -len(words[n]))
    while waiting:
        count = max(CELLS_AT_ONCE // len(words[waiting[0]]) ** 3, 1)
        members, waiting = waiting[:count], waiting[count:]
        rows = [(row, p, len(words[n])) for row, n in enumerate(members) for p in predicates[n]]
        vectors, sizes = torch.cat([words[n] for n in members]), [len(words[n]) for n in members]
        yield members, Group(vectors, sizes, *torch.tensor(rows, device=vectors.device).T)


def _with_one(x: Tensor) -> Tensor:
    return F.pad(x, (0, 1), value=1.0)


def _zeros(inputs: int, outputs: int) -> Linear:
    """The matrix of a biaffine or triaffine scorer, which starts at zero."""
    layer = Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class TreeDecoder(RoleDecoder):
    """Biaffine arcs and roles and, in the second order, triaffine adjacent siblings."""

    def __init__(
        self, width: int, labels: Sequence[str], gold_predicates: bool, order: int
    ) -> None:
        super().__init__(width, labels, gold_predicates)
        self.arc_parts, self.arcs = Linear(width, 2 * ARC_WIDTH), _zeros(ARC_WIDTH, ARC_WIDTH)
        self.role_parts = Linear(width, 2 * ROLE_WIDTH)
        self.roles = _zeros(ROLE_WIDTH, (ROLE_WIDTH + 1) * len(labels))
        self.order = order
        if order == 2:
            self.sibling_parts = Linear(width, 3 * SIBLING_WIDTH)
            self.siblings = _zeros(SIBLING_WIDTH, (SIBLING_WIDTH + 1) ** 2)

    def log_partitions(self, group: Group, gold: Sequence[Arguments]) -> tuple[Tensor, Tensor]:
        return self._scores(group).log_partitions(gold)

    def best(self, group: Group) -> list[list[Span]]:
        return self._scores(group).best(self.labels)

    def _scores(self, group: Group) -> TreeScores:
        heads, children = self.project(self.arc_parts, group.words).chunk(2, -1)
        arcs = group.padded(heads) @ group.padded(self.arcs(children)).mT
        heads, children = group.padded(self.project(self.role_parts, group.words)).chunk(2, -1)
        by_role = self.roles(heads[group.sentences, group.predicates])
        logits = _with_one(children)[group.sentences] @ by_role.view(
            len(by_role), ROLE_WIDTH + 1, -1
        )
        # The role O has the logit 0.
        roles = F.pad(logits, (1, 0)).log_softmax(-1)
        siblings = self._siblings(group) if self.order == 2 else None
        return TreeScores(arcs, siblings, roles, group.sentences, group.predicates, group.lengths)

    def _siblings(self, group: Group) -> Tensor:
        """Sentence by sentence, since padding would multiply the work."""
        heads, nearer, children = self.project(self.sibling_parts, group.words).chunk(3, -1)
        matrices = self.siblings(heads).view(len(heads), SIBLING_WIDTH + 1, -1)
        parts = (
            each.split(group.sizes) for each in (_with_one(nearer), matrices, _with_one(children))
        )
        longest = group.sizes[0]
        return torch.stack(
            [F.pad(a @ m @ b.T, (0, longest - len(a)) * 3) for a, m, b in zip(*parts, strict=True)]
        )


class BioDecoder(RoleDecoder):
    """A sentence is encoded once. Tags are scored from a word, the predicate and their distance."""

    def __init__(self, width: int, labels: Sequence[str], gold_predicates: bool) -> None:
        super().__init__(width, labels, gold_predicates)
        self.parts = Linear(width, 2 * BIO_WIDTH)
        self.distances = nn.Parameter(torch.randn(2 * FARTHEST + 1, BIO_WIDTH) / 2)
        self.tags, self.crf = _zeros(BIO_WIDTH, 2 * len(labels) + 1), BioCrf(len(labels))

    def log_partitions(self, group: Group, gold: Sequence[Arguments]) -> tuple[Tensor, Tensor]:
        return self.crf.log_partitions(self._emissions(group), group.lengths, gold)

    def best(self, group: Group) -> list[list[Span]]:
        return self.crf.best(self._emissions(group), group.lengths, self.labels)

    def _emissions(self, group: Group) -> Tensor:
        heads, words = group.padded(self.parts(group.words)).chunk(2, -1)
        offsets = torch.arange(words.shape[1], device=words.device) - group.predicates[:, None]
        joint = words[group.sentences] + heads[group.sentences, group.predicates][:, None]
        joint = joint + F.embedding(offsets.clamp(-FARTHEST, FARTHEST) + FARTHEST, self.distances)
        emissions = self.tags(self.project(nn.Identity(), joint.flatten(0, 1)))
        # The predicate is in none of its arguments.
        is_role = torch.arange(emissions.shape[1], device=words.device) > 0
        barred = (offsets == 0)[..., None] & is_role
        return emissions.view(*offsets.shape, -1).masked_fill(barred, IMPOSSIBLE)
