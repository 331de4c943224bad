"""What every task provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from firstwords.core.console import say
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, ItemT
from firstwords.results.stats.item_statistics import Metric

Row = dict[str, Any]
# YAML reads the name 0 as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value))]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """`score` takes how many times each item counts, which is what a bootstrap varies."""

    metric: str
    score: Metric
    baseline: float
    rows: list[Row]
    subsets: dict[str, float] = field(default_factory=dict)
    details: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Decoder(nn.Module, ABC):
    """Takes the network's outputs at the places that the features read, end to end."""

    @abstractmethod
    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        """A sum, never a mean."""

    @abstractmethod
    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[Any]:
        """A prediction for each feature."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC, Generic[ItemT]):
    """The `task` section of a fine-tuning run. `max_length` gives way to the model's own."""

    # The ending of transformers' Auto class. Without one, the decoder gets hidden states.
    head: ClassVar[str | None]
    # What training the decoder costs for each word, for estimates of time.
    decoder_operations: ClassVar[float] = 0

    max_length: Annotated[int, Field(ge=8)] = 512
    labels: tuple[Name, ...] = ()

    @abstractmethod
    def read(self, path: Path, encoding: str, for_training: bool) -> Data[ItemT]: ...

    @abstractmethod
    def unlabelled(self, given: Any, encoding: str) -> list[ItemT]:
        """New items: from a path, from None for standard input, or from Python's values."""

    @abstractmethod
    def features(
        self, items: Sequence[ItemT], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        """Whatever is cut, or cannot be learned, is added to `counts`."""

    @abstractmethod
    def decoder(self, width: int) -> Decoder: ...

    @abstractmethod
    def judge(self, items: Sequence[ItemT], predictions: Sequence[Any]) -> Judgement: ...

    @abstractmethod
    def describe(self, item: ItemT, prediction: Any) -> list[Row]:
        """The rows that `predict` gives."""

    def labels_in(self, item: ItemT) -> Iterable[str]:
        return ()

    def fitted(self, items: Sequence[ItemT]) -> Self:
        """With the labels of the training file."""
        found = {label for item in items for label in self.labels_in(item)}
        return replace(self, labels=self.labels or tuple(sorted(found)))

    def checked(self, data: Data[ItemT]) -> Data[ItemT]:
        """Treebanks have rare labels that their training part lacks, so those only count."""
        known = set(self.labels)
        unseen = [
            (i, label) for i in data.items for label in self.labels_in(i) if label not in known
        ]
        if unseen:
            item, label = unseen[0]
            say(
                f"{item.place}: the model was not trained on the label {label}. "
                f"Such labels count as errors: {len(unseen):,} of them."
            )
        return Data(data.items, data.counts + Counter(unseen_labels=len(unseen)))
