"""The decoders of semantic role labelling, which score hidden states for its CRFs.

Shapes: B sentences, T words, D width, N selected tokens or words, L layers, P predicates.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from firstwords.finetuning.crf.bio_crf import BioCrf
from firstwords.finetuning.crf.tree_crf import IMPOSSIBLE, Arguments, TreeScores
from firstwords.finetuning.features import Feature
from firstwords.finetuning.readers.items import Frame, Span
from firstwords.models.dropout import Dropout
from firstwords.models.linear import Linear
from firstwords.models.word_encoder import BiLstm, Layout

from .task import MIXED_LAYERS, Decoder

if TYPE_CHECKING:
    from .srl import Srl

# The chart's cost grows with the cube of the length.
MAX_CHART_CELLS = 2**21
ARC_WIDTH, ROLE_WIDTH, SIBLING_WIDTH = 500, 100, 100
MAX_DISTANCE = 16
DROPOUT = 0.1

Gold = Sequence[Arguments]


class SentenceBatch(NamedTuple):
    """Sentences of similar lengths, as [N, D] word vectors and each sentence's size.

    `sentences`, `predicates` and `lengths` are [P]: each predicate's sentence, its position, and
    that sentence's length.
    """

    words: Tensor
    sizes: list[int]
    sentences: Tensor
    predicates: Tensor
    lengths: Tensor

    def padded(self, per_word: Tensor) -> Tensor:
        """Turn [N, D] into [B, T, D]."""
        return pad_sequence(list(per_word.split(self.sizes)), batch_first=True)


class RoleDecoder(Decoder):
    """Finds predicates with a binary classifier, and leaves their arguments to a subclass's CRF.

    A feature's `alignment` gives each token's word, and its `gold` the arguments by predicate.
    """

    def __init__(self, task: "Srl", width: int) -> None:
        super().__init__()
        self.task = task
        self.mixture = nn.Parameter(torch.zeros(MIXED_LAYERS))
        self.is_predicate = nn.Sequential(
            Linear(width, ROLE_WIDTH), nn.LeakyReLU(0.1), nn.Linear(ROLE_WIDTH, 1)
        )

    @abstractmethod
    def log_partitions(self, batch: SentenceBatch, gold: Gold) -> tuple[Tensor, Tensor]:
        """Return the [P] log-sums over all structures and over those with the gold arguments."""

    @abstractmethod
    def best(self, batch: SentenceBatch) -> list[list[Span]]:
        """Return the best arguments for each predicate."""

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        words = self._words(outputs, features)
        marked = [n in f.gold for f in features for n in range(len(f.item.words))]
        logits = self.is_predicate(torch.cat(words))[:, 0]
        targets = logits.new_tensor(marked)
        loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        for members, batch in _batches(words, [list(feature.gold) for feature in features]):
            gold = [arguments for n in members for arguments in features[n].gold.values()]
            all_structures, gold_structures = self.log_partitions(batch, gold)
            loss = loss + (all_structures - gold_structures).sum()
        return loss

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[list[Frame]]:
        words = self._words(outputs, features)
        if self.task.predicates == "gold":
            predicates = [list(feature.gold) for feature in features]
        else:
            predicates = [(self.is_predicate(w)[:, 0] > 0).nonzero()[:, 0].tolist() for w in words]
        frames: list[list[Frame]] = [[] for _ in features]
        for members, batch in _batches(words, predicates):
            found = iter(self.best(batch))
            for n in members:
                frames[n] = [Frame(predicate, tuple(next(found))) for predicate in predicates[n]]
        return frames

    def project(self, layer: nn.Module, words: Tensor) -> Tensor:
        return Dropout(DROPOUT, self.training)(F.leaky_relu(layer(words), 0.1))

    def _words(self, outputs: Tensor, features: Sequence[Feature]) -> tuple[Tensor, ...]:
        """Mix the layers of [N, L, D] and average each word's tokens: [T, D] for each sentence."""
        weights = self.mixture[-outputs.shape[1] :].softmax(0)
        pieces = (F.layer_norm(outputs, outputs.shape[-1:]) * weights[:, None]).sum(1)
        counts = torch.from_numpy(np.concatenate([np.bincount(f.alignment) for f in features]))
        counts = counts.to(pieces.device)
        sums = pieces.new_zeros(len(counts), pieces.shape[1])
        sums.index_add_(0, torch.repeat_interleave(counts), pieces)
        return (sums / counts[:, None]).split([len(feature.item.words) for feature in features])


def _batches(
    words: Sequence[Tensor], predicates: Sequence[Sequence[int]]
) -> Iterator[tuple[list[int], SentenceBatch]]:
    """Batch the sentences that have predicates by length, and yield each batch with its indices.

    A batch's size times the cube of its padded length stays within `MAX_CHART_CELLS`.
    """
    remaining = sorted((n for n, p in enumerate(predicates) if p), key=lambda n: -len(words[n]))
    while remaining:
        count = max(MAX_CHART_CELLS // len(words[remaining[0]]) ** 3, 1)
        members, remaining = remaining[:count], remaining[count:]
        rows = [(row, p, len(words[n])) for row, n in enumerate(members) for p in predicates[n]]
        vectors, sizes = torch.cat([words[n] for n in members]), [len(words[n]) for n in members]
        yield members, SentenceBatch(vectors, sizes, *torch.tensor(rows, device=vectors.device).T)


def _with_bias(x: Tensor) -> Tensor:
    """Append a constant 1 to each vector, which gives a bilinear form its bias terms."""
    return F.pad(x, (0, 1), value=1.0)


def _zero_linear(inputs: int, outputs: int) -> Linear:
    """Return the weights of a biaffine or triaffine scorer, initialized to zero."""
    layer = Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class TreeDecoder(RoleDecoder):
    """Scores arcs and roles with biaffine layers and, in order 2, siblings with a triaffine one."""

    def __init__(self, task: "Srl", width: int) -> None:
        super().__init__(task, width)
        self.arc_parts = Linear(width, 2 * ARC_WIDTH)
        self.arcs = _zero_linear(ARC_WIDTH, ARC_WIDTH)
        self.role_parts = Linear(width, 2 * ROLE_WIDTH)
        self.roles = _zero_linear(ROLE_WIDTH, (ROLE_WIDTH + 1) * len(task.labels))
        if task.order == 2:
            self.sibling_parts = Linear(width, 3 * SIBLING_WIDTH)
            self.siblings = _zero_linear(SIBLING_WIDTH, (SIBLING_WIDTH + 1) ** 2)

    def log_partitions(self, batch: SentenceBatch, gold: Gold) -> tuple[Tensor, Tensor]:
        return self._scores(batch).log_partitions(gold)

    def best(self, batch: SentenceBatch) -> list[list[Span]]:
        return self._scores(batch).best(self.task.labels)

    def _scores(self, batch: SentenceBatch) -> TreeScores:
        heads, children = self.project(self.arc_parts, batch.words).chunk(2, -1)
        arcs = batch.padded(heads) @ batch.padded(self.arcs(children)).mT
        heads, children = batch.padded(self.project(self.role_parts, batch.words)).chunk(2, -1)
        by_role = self.roles(heads[batch.sentences, batch.predicates])
        by_role = by_role.view(len(by_role), ROLE_WIDTH + 1, -1)
        logits = _with_bias(children)[batch.sentences] @ by_role  # [P, T, roles]
        # The role O has the logit 0.
        roles = F.pad(logits, (1, 0)).log_softmax(-1)
        siblings = self._siblings(batch) if self.task.order == 2 else None
        return TreeScores(arcs, siblings, roles, batch.sentences, batch.predicates, batch.lengths)

    def _siblings(self, batch: SentenceBatch) -> Tensor:
        """Return [B, T, T, T] scores, by sentence since padding would multiply the work."""
        heads, nearer, children = self.project(self.sibling_parts, batch.words).chunk(3, -1)
        matrices = self.siblings(heads).view(len(heads), SIBLING_WIDTH + 1, -1)
        parts = [x.split(batch.sizes) for x in (_with_bias(nearer), matrices, _with_bias(children))]
        scores = (a @ matrix @ b.T for a, matrix, b in zip(*parts, strict=True))
        return torch.stack([F.pad(each, (0, batch.sizes[0] - len(each)) * 3) for each in scores])


class BioDecoder(RoleDecoder):
    """Scores BIO tags from a word, the predicate and their distance, encoding a sentence once."""

    joint_width = 256

    def __init__(self, task: "Srl", width: int) -> None:
        super().__init__(task, width)
        self.parts = Linear(width, 2 * self.joint_width)
        self.distances = nn.Parameter(torch.randn(2 * MAX_DISTANCE + 1, self.joint_width) / 2)
        self.tags = _zero_linear(self.joint_width, 2 * len(task.labels) + 1)
        self.crf = BioCrf(len(task.labels))

    def log_partitions(self, batch: SentenceBatch, gold: Gold) -> tuple[Tensor, Tensor]:
        return self.crf.log_partitions(self._emissions(batch), batch.lengths, gold)

    def best(self, batch: SentenceBatch) -> list[list[Span]]:
        return self.crf.best(self._emissions(batch), batch.lengths, self.task.labels)

    def _emissions(self, batch: SentenceBatch) -> Tensor:
        """Return the [P, T, tags] scores."""
        heads, words = batch.padded(self.parts(batch.words)).chunk(2, -1)
        offsets = torch.arange(words.shape[1], device=words.device) - batch.predicates[:, None]
        joint = words[batch.sentences] + heads[batch.sentences, batch.predicates][:, None]
        distances = offsets.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        joint = joint + F.embedding(distances, self.distances)
        emissions = self._tag_scores(joint, batch.lengths)
        # The predicate is in none of its arguments.
        is_role = torch.arange(emissions.shape[2], device=words.device) > 0
        barred = (offsets == 0)[..., None] & is_role
        return emissions.masked_fill(barred, IMPOSSIBLE)

    def _tag_scores(self, joint: Tensor, lengths: Tensor) -> Tensor:
        """Map the [P, T, D] vectors of each word with its predicate to [P, T, tags] scores."""
        return self.tags(self.project(nn.Identity(), joint.flatten(0, 1))).unflatten(
            0, joint.shape[:2]
        )


class RereadingDecoder(BioDecoder):
    """The tuned head's: a BiLSTM reads the sentence again for each predicate (He et al., 2017)."""

    joint_width = 128

    def __init__(self, task: "Srl", width: int) -> None:
        super().__init__(task, width)
        self.reader = BiLstm(self.joint_width)

    def _tag_scores(self, joint: Tensor, lengths: Tensor) -> Tensor:
        layout, longest = Layout(lengths.cpu().numpy(), joint.device), joint.shape[1]
        x = F.gelu(joint[layout.is_word[:, :longest]])
        x = self.reader.added(x, x, layout)
        return layout.padded(self.tags(Dropout(DROPOUT, self.training)(x)))[:, :longest]
