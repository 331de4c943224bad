"""The interface that every fine-tuning task implements."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.settings import BelowOne
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, ItemT
from firstwords.finetuning.readers.labels import label_key
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.models.word_encoder import HeadShape
from firstwords.results.stats.item_statistics import Metric

UNSEEN_LABEL = -100
# How many of the last layers a network without a head returns.
MIXED_LAYERS = 4
TUNED_HEAD_SETTINGS = ("head_width", "head_layers", "head_dropout", "word_dropout")
Head = Literal["published", "tuned"]
Row = dict[str, Any]
# YAML reads the name 0 as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value))]


@dataclass(frozen=True, kw_only=True)
class TaskScores:
    """How well a set of predictions did, with a row for each item.

    `score` is a function of the items' weights, so that a bootstrap can resample them. `baseline`
    is the score of a trivial answer.
    """

    metric: str
    score: Metric
    baseline: float
    rows: list[Row]
    subsets: dict[str, float] = field(default_factory=dict)
    details: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Decoder(nn.Module, ABC):
    """Turns the network's outputs, concatenated over the features, into a loss or predictions."""

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        """Return the summed loss. By default it is the cross-entropy of [N, classes] logits."""
        gold = torch.tensor(np.hstack([f.gold for f in features]), device=outputs.device).long()
        return F.cross_entropy(outputs, gold, ignore_index=UNSEEN_LABEL, reduction="sum")

    @abstractmethod
    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[Any]:
        """Return a prediction for each feature."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC, Generic[ItemT]):
    """A kind of task. Its fields are the `task` section of a fine-tuning recipe.

    Attributes:
        head_type: The ending of transformers' `AutoModelFor...` class. With None, the decoder is
            given hidden states instead of logits.
        decoder_flops: The cost of training the decoder on one word, for estimates of time.
        label_limits: The fewest and the most labels that the task can learn.
        head: `published` is the head of the papers and of transformers. `tuned` is our own, which
            scores higher with a small model.
        head_width: The size of the tuned head's word vectors.
        head_layers: The number of its BiLSTM layers.
        head_dropout: Its dropout rate.
        word_dropout: The share of the words that it is trained to take for unknown.
        max_length: The most tokens in an input. The model's own limit applies if it is lower.
        labels: The labels in the order of the head's outputs. Default: those in the training file.
        reading_version: The rules by which files are read. A run of the first release keeps 1,
            which takes the first of several columns that fit, merges only classes that differ in
            case, and holds out dev items without regard to an `item` column.
    """

    head_type: ClassVar[str | None]
    decoder_flops: ClassVar[float] = 0
    label_limits: ClassVar[tuple[int, int]] = (2, 10_000)

    head: Head = "published"
    head_width: Annotated[int, Field(ge=8, le=4096, multiple_of=2)] = 128
    head_layers: Annotated[int, Field(ge=1, le=16)] = 2
    head_dropout: BelowOne = 0.3
    word_dropout: BelowOne = 0.1
    max_length: Annotated[int, Field(ge=8)] = 512
    labels: tuple[Name, ...] = ()
    reading_version: Annotated[int, Field(ge=1, le=2)] = 2

    @abstractmethod
    def read(self, path: Path, encoding: str, for_training: bool) -> Data[ItemT]:
        """Read a labelled file."""

    @abstractmethod
    def read_unlabelled(self, given: Any, encoding: str, cutter: WordCutter) -> Data[ItemT]:
        """Read items to label from a path, from Python values or, given None, standard input."""

    @abstractmethod
    def features(
        self, items: Sequence[ItemT], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        """Tokenize the items. Whatever is cut or cannot be learned is added to `counts`."""

    @abstractmethod
    def decoder(self, width: int) -> Decoder:
        """Build the decoder, for a network whose hidden states have this width."""

    @abstractmethod
    def score_predictions(self, items: Sequence[ItemT], predictions: Sequence[Any]) -> TaskScores:
        """Score the predictions against the items' gold labels."""

    @abstractmethod
    def prediction_rows(self, item: ItemT, prediction: Any) -> list[Row]:
        """Return the rows that `predict` outputs for one item."""

    @property
    def variant(self) -> str:
        """The name of a test condition whose scores are not comparable with the default's."""
        return ""

    def head_shape(self) -> HeadShape:
        """Return what a new tuned head is built from."""
        return HeadShape(
            width=self.head_width,
            layers=self.head_layers,
            dropout=self.head_dropout,
            outputs=len(self.labels),
        )

    def labels_in(self, item: ItemT) -> Iterable[str]:
        return ()

    def respelled(self, item: ItemT, spellings: Mapping[str, str]) -> ItemT:
        """Return the item with each of its labels replaced by its entry in `spellings`."""
        return item

    def label_key(self, label: str) -> str:
        """Return what the spellings of one label have in common."""
        return label if self.reading_version == 1 else label_key(label)

    def distinct_labels(self, counts: Counter[str]) -> list[str]:
        """Return the labels in the head's order, each in its commonest spelling."""
        commonest = {self.label_key(label): label for label, _ in reversed(counts.most_common())}
        return sorted(commonest.values())

    def with_labels_from(self, items: Sequence[ItemT]) -> Self:
        """Return the task with the labels of these training items, unless it has labels already."""
        if repeated := [label for label, n in Counter(self.labels).items() if n > 1]:
            raise InputError(f"task.labels has {repeated[0]} twice. Give each label once.")
        counts = Counter(label for item in items for label in self.labels_in(item))
        labels, (fewest, most) = self.labels or self.distinct_labels(counts), self.label_limits
        if not fewest <= len(labels) <= most:
            source = "task.labels" if self.labels else items[0].place.rpartition(",")[0]
            raise InputError(
                f"{source} has {len(labels):,} distinct labels ({', '.join(labels[:9]):.40}), but "
                f"the task takes from {fewest} to {most:,}. Check which column holds the labels."
            )
        return replace(self, labels=tuple(labels))

    def spellings(self, data: Data[ItemT]) -> dict[str, str]:
        """Map the file's labels to the task's, and say which differ. Unknown ones are left out."""
        exact, by_key = set(self.labels), {self.label_key(s): s for s in reversed(self.labels)}
        used = dict.fromkeys(label for item in data.items for label in self.labels_in(item))
        keys = {label: self.label_key(label) for label in used if label not in exact}
        others = {label: by_key[key] for label, key in keys.items() if key in by_key}
        if others:
            first = next(item for item in data.items if others.keys() & self.labels_in(item))
            pairs = ", ".join(f"{old!r} as {new!r}" for old, new in list(others.items())[:5])
            say(
                f"{first.place}: labels that differ only in case, spacing or Unicode form are read "
                f"as one: {pairs}. To keep them apart, list them all in task.labels."
            )
        return {label: label for label in used if label in exact} | others

    def check_labels(self, data: Data[ItemT]) -> Data[ItemT]:
        """Respell each label as in `labels`, and report and count those that are not there.

        Treebanks have some such, so they are allowed.
        """
        spellings, items = self.spellings(data), data.items
        labelled = ((item, label) for item in items for label in self.labels_in(item))
        unseen = [(item, label) for item, label in labelled if label not in spellings]
        if unseen:
            item, label = unseen[0]
            say(
                f"{item.place}: the model was not trained on the label {label}. "
                f"Such labels count as errors: {len(unseen):,} of them."
            )
        if any(old != new for old, new in spellings.items()):
            spellings |= {label: label for _, label in unseen}
            items = [self.respelled(item, spellings) for item in items]
        counts = data.counts + Counter(unseen_labels=len(unseen))
        return replace(data, items=items, counts=counts, as_read=data.items)
