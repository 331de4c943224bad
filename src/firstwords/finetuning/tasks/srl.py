"""Span-based semantic role labelling, and the decoders that score hidden states for its CRFs.

Shapes: B sentences, T words, D width, N selected tokens or words, L layers, P predicates.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from firstwords.core.errors import InputError
from firstwords.finetuning.crf.bio_crf import BioCrf
from firstwords.finetuning.crf.tree_crf import IMPOSSIBLE, Arguments, TreeScores
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.networks import MIXED_LAYERS
from firstwords.finetuning.readers.items import Data, Frame, Sentence, Span
from firstwords.finetuning.readers.roles import read_roles
from firstwords.finetuning.readers.unlabelled import raw_sentences
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.models.dropout import Dropout
from firstwords.models.linear import Linear

from .metrics import f1_by_label, span_f1
from .task import Decoder, Row, Task, TaskScores

# The chart's cost grows with the cube of the length.
MAX_WORDS, MAX_CHART_CELLS = 300, 2**21
ARC_WIDTH, ROLE_WIDTH, SIBLING_WIDTH, BIO_WIDTH = 500, 100, 100, 256
MAX_DISTANCE = 16
DROPOUT = 0.1

# A predicate, the pieces of one of its arguments, and their role.
Argument = tuple[int, tuple[tuple[int, int], ...], str]
Gold = Sequence[Arguments]


@dataclass(frozen=True, kw_only=True)
class Srl(Task[Sentence]):
    """Finds predicates, and labels their arguments with a latent-tree CRF or a BIO CRF.

    `order` 2 adds sibling scores to the tree CRF (Zhang et al., 2022). The model always learns to
    find predicates, and `predicates` says whether a test uses those or the gold ones.
    """

    head = None
    decoder_flops = 1e7  # estimated from its speed on sentences of web text
    label_limits = (1, 500)  # PropBank has about a hundred

    crf: Literal["tree", "bio"] = "tree"
    order: Annotated[int, Field(ge=1, le=2)] = 1
    predicates: Literal["predicted", "gold"] = "predicted"

    def __post_init__(self) -> None:
        if self.crf == "bio" and self.order == 2:
            raise ValueError("order is 2, which only the tree CRF has. Leave it out.")

    @property
    def variant(self) -> str:
        return "gold-predicates" if self.predicates == "gold" else ""

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Sentence]:
        data = _check_lengths(read_roles(path, encoding))
        if for_training and not any(f.arguments for item in data.items for f in item.frames):
            raise InputError(f"{path} has no arguments to learn from. Give sentences with roles.")
        return data

    def read_unlabelled(self, given: Any, encoding: str, cutter: WordCutter) -> Data[Sentence]:
        return _check_lengths(raw_sentences(given, encoding, cutter))

    def labels_in(self, item: Sentence) -> Iterable[str]:
        return (span.label for frame in item.frames for span in frame.arguments)

    def respelled(self, item: Sentence, spellings: Mapping[str, str]) -> Sentence:
        frames = (
            Frame(predicate, tuple(span._replace(label=spellings[span.label]) for span in spans))
            for predicate, spans in item.frames
        )
        return replace(item, frames=tuple(frames))

    def features(
        self, items: Sequence[Sentence], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        numbers = {label: n for n, label in enumerate(self.labels, 1)}
        features = encoder.by_word(items, counts)
        return [f._replace(gold=_expressible(f.item.frames, numbers, counts)) for f in features]

    def decoder(self, width: int) -> Decoder:
        return BioDecoder(self, width) if self.crf == "bio" else TreeDecoder(self, width)

    def score_predictions(
        self, items: Sequence[Sentence], predictions: Sequence[list[Frame]]
    ) -> TaskScores:
        gold = [arguments(item.frames) for item in items]
        predicted = [arguments(frames) for frames in predictions]
        rows: list[Row] = [
            {"text": item.texts[0], "roles": _as_text(frames), "gold": _as_text(item.frames)}
            | {"correct": len(g & p), "predicted_count": len(p), "gold_count": len(g)}
            for item, frames, g, p in zip(items, predictions, gold, predicted, strict=True)
        ]
        ones, correct = np.ones(len(items)), sum(row["correct"] for row in rows)
        true = [{frame.predicate for frame in item.frames} for item in items]
        found = [{frame.predicate for frame in frames} for frames in predictions]
        return TaskScores(
            metric="f1",
            score=span_f1(gold, predicted),
            baseline=span_f1(gold, [arguments(_baseline_frames(item)) for item in items])(ones),
            rows=rows,
            subsets=f1_by_label(gold, predicted),
            details={
                "precision": 100 * correct / max(sum(map(len, predicted)), 1),
                "recall": 100 * correct / max(sum(map(len, gold)), 1),
                "predicate_f1": span_f1(true, found)(ones),
            },
            warnings=[] if any(predicted) else ["the model predicts no argument at all"],
        )

    def prediction_rows(self, item: Sentence, prediction: list[Frame]) -> list[Row]:
        """Return a row for each argument, with words counted from 1.

        A sentence or a predicate without arguments still gets one row.
        """
        rows: list[Row] = []
        offsets = item.offsets
        for predicate, spans in prediction:
            verb = {"predicate": item.words[predicate], "position": predicate + 1}
            for a, b, role in spans:
                text = " ".join(item.words[a:b])
                place = {
                    "first": a + 1,
                    "last": b,
                    "start": offsets[a][0],
                    "end": offsets[b - 1][1],
                }
                rows.append({**verb, "role": role, "argument": text, **place})
            if not spans:
                rows.append(verb)
        empty = dict.fromkeys(("predicate", "position", "role", "argument"))
        empty |= dict.fromkeys(("first", "last", "start", "end"))
        return [{"text": item.texts[0], **empty, **row} for row in rows or [{}]]


def arguments(frames: Iterable[Frame]) -> set[Argument]:
    """Return the arguments as CoNLL's scorer counts them: a C-X continues the X before it."""
    found = set()
    for predicate, spans in frames:
        merged: list[tuple[list[tuple[int, int]], str]] = []
        for start, end, label in sorted(spans):
            role = label.removeprefix("C-")
            earlier = [pieces for pieces, other in merged if other == role and role != label]
            if earlier:
                earlier[-1].append((start, end))
            else:
                merged.append(([(start, end)], role))
        found |= {(predicate, tuple(pieces), role) for pieces, role in merged}
    return found


def _expressible(
    frames: Sequence[Frame], numbers: dict[str, int], counts: Counter[str]
) -> Mapping[int, Arguments]:
    """Return the arguments that a CRF can learn, by predicate.

    Neither CRF lets an argument overlap its predicate or another argument. Those that do are
    counted here, and are still scored in tests.
    """
    gold: dict[int, list[tuple[int, int, int]]] = {}
    for predicate, spans in frames:
        kept = gold.setdefault(predicate, [])
        for start, end, label in spans:
            if start <= predicate < end or any(a < end and start < b for a, b, _ in kept):
                counts["inexpressible_arguments"] += 1
            elif label in numbers:
                kept.append((start, end, numbers[label]))
    return gold


def _baseline_frames(item: Sentence) -> list[Frame]:
    """Label the word before each gold predicate as ARG0, and the word after it as ARG1."""
    sides = ((-1, "ARG0"), (1, "ARG1"))
    return [
        Frame(p, tuple(Span(p + d, p + d + 1, r) for d, r in sides if 0 <= p + d < len(item.words)))
        for p, _ in item.frames
    ]


def _as_text(frames: Iterable[Frame]) -> str:
    """Write frames as `V=2 ARG0=1-1; ...`, with words counted from 1."""
    return "; ".join(
        " ".join([f"V={predicate + 1}", *(f"{role}={a + 1}-{b}" for a, b, role in spans)])
        for predicate, spans in frames
    )


def _check_lengths(data: Data[Sentence]) -> Data[Sentence]:
    for sentence in data.items:
        if len(sentence.words) > MAX_WORDS:
            raise InputError(
                f"{sentence.place}: the sentence has {len(sentence.words):,} words, but the limit "
                f"for semantic roles is {MAX_WORDS}. Split it."
            )
    return data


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

    def __init__(self, task: Srl, width: int) -> None:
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

    def __init__(self, task: Srl, width: int) -> None:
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

    def __init__(self, task: Srl, width: int) -> None:
        super().__init__(task, width)
        self.parts = Linear(width, 2 * BIO_WIDTH)
        self.distances = nn.Parameter(torch.randn(2 * MAX_DISTANCE + 1, BIO_WIDTH) / 2)
        self.tags = _zero_linear(BIO_WIDTH, 2 * len(task.labels) + 1)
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
        emissions = self.tags(self.project(nn.Identity(), joint.flatten(0, 1)))
        # The predicate is in none of its arguments.
        is_role = torch.arange(emissions.shape[1], device=words.device) > 0
        barred = (offsets == 0)[..., None] & is_role
        return emissions.view(*offsets.shape, -1).masked_fill(barred, IMPOSSIBLE)
