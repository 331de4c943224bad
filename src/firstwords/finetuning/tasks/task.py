"""The interface that every fine-tuning task implements."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from firstwords.core.console import say
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, ItemT
from firstwords.results.stats.item_statistics import Metric

UNSEEN_LABEL = -100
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
        head: The ending of transformers' `AutoModelFor...` class. With None, the decoder is
            given hidden states instead of logits.
        decoder_flops: The cost of training the decoder on one word, for estimates of time.
        max_length: The most tokens in an input. The model's own limit applies if it is lower.
        labels: The labels in the order of the head's outputs. Default: those in the training file.
    """

    head: ClassVar[str | None]
    decoder_flops: ClassVar[float] = 0

    max_length: Annotated[int, Field(ge=8)] = 512
    labels: tuple[Name, ...] = ()

    @abstractmethod
    def read(self, path: Path, encoding: str, for_training: bool) -> Data[ItemT]:
        """Read a labelled file."""

    @abstractmethod
    def read_unlabelled(self, given: Any, encoding: str) -> list[ItemT]:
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

    def labels_in(self, item: ItemT) -> Iterable[str]:
        return ()

    def with_labels_from(self, items: Sequence[ItemT]) -> Self:
        """Return the task with the labels of these training items, unless it has labels already."""
        found = {label for item in items for label in self.labels_in(item)}
        return replace(self, labels=self.labels or tuple(sorted(found)))

    def check_labels(self, data: Data[ItemT]) -> Data[ItemT]:
        """Report and count labels that training lacks. Treebanks have some, so they are allowed."""
        known = set(self.labels)
        labelled = ((item, label) for item in data.items for label in self.labels_in(item))
        unseen = [(item, label) for item, label in labelled if label not in known]
        if unseen:
            item, label = unseen[0]
            say(
                f"{item.place}: the model was not trained on the label {label}. "
                f"Such labels count as errors: {len(unseen):,} of them."
            )
        return Data(data.items, data.counts + Counter(unseen_labels=len(unseen)))
