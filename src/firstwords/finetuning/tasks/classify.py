"""Classification of a text or a pair of texts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from firstwords.core.errors import InputError
from firstwords.core.tables.read import is_table
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers import classes
from firstwords.finetuning.readers.items import Classed, Data
from firstwords.finetuning.readers.labels import label_key
from firstwords.finetuning.readers.unlabelled import as_table
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.models.linear import Linear
from firstwords.models.word_encoder import HeadShape

from .metrics import class_score
from .task import Decoder, Name, Row, Task, TaskScores

# What R, pandas, spreadsheets and databases write in a cell that has no value.
_MISSING = ("na", "nan", "#n/a", "null")
Prediction = tuple[int, float]  # the class and its probability


@dataclass(frozen=True, kw_only=True)
class Classify(Task[Classed]):
    """Sequence classification. A file may give a label by its index in `labels`.

    Attributes:
        metric: `bias` is MSGS's linguistic bias score: the MCC on the items whose linguistic and
            surface features disagree, or on all items if there are none such.
        text_columns: The one or two columns of text. Default: found by their usual names.
        label_column: The column of labels. Default: found by its usual names.
        pairs: Whether the model was trained on pairs of texts, if that is known.
    """

    head_type: ClassVar[str | None] = "SequenceClassification"

    metric: Literal["accuracy", "f1", "mcc", "bias"] = "accuracy"
    text_columns: Annotated[tuple[Name, ...], Field(max_length=2)] = ()
    label_column: Name | None = None
    pairs: bool | None = None

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Classed]:
        columns = [*self.text_columns, self.label_column or "label"]
        table = classes.class_table(path, columns, encoding)
        return classes.labelled_texts(
            table, self.text_columns, self.label_column, for_training, self.reading_version == 1
        )

    def read_unlabelled(self, given: Any, encoding: str, cutter: WordCutter) -> Data[Classed]:
        if isinstance(given, Path) and is_table(given):
            table = classes.class_table(given, self.text_columns, encoding)
        else:
            usual = [name for names in classes.TEXTS for name in names]
            table = as_table(given, self.text_columns or usual, encoding)
        data = classes.unlabelled_texts(table, self.text_columns)
        self._check_texts(data.items[0])
        return data

    def labels_in(self, item: Classed) -> list[str]:
        return [label for label in (item.label, item.surface) if label is not None]

    def label_key(self, label: str) -> str:
        return label.casefold() if self.reading_version == 1 else label_key(label)

    def distinct_labels(self, counts: Counter[str]) -> list[str]:
        if self.reading_version == 1:  # the first spelling, and not the commonest
            counts = Counter(counts.keys())
        labels = sorted(super().distinct_labels(counts), key=self.label_key)
        # Shorter first, so that numbers stand in their order.
        return sorted(labels, key=lambda label: len(label) if label.isdecimal() else 0)

    def with_labels_from(self, items: Sequence[Classed]) -> Self:
        self._check_texts(items[0])
        for item in () if self.labels else items:
            label = str(item.label)
            if re.fullmatch(r"-?\d+[.,]\d+", label):
                raise InputError(
                    f"{item.place}: the label {label} looks like a measurement, not a class. "
                    "Give names or whole numbers."
                )
            if label.lower() in _MISSING and self.reading_version > 1:
                raise InputError(
                    f"{item.place}: the label {label} may mean that there is none. Add the label "
                    "or remove the row. If it is a class, list all the classes in task.labels."
                )
        is_msgs = self.metric == "accuracy" and items[0].surface is not None
        metric = "bias" if is_msgs else self.metric
        return replace(
            super().with_labels_from(items), metric=metric, pairs=len(items[0].texts) == 2
        )

    def numbered_labels(self, data: Data[Classed]) -> dict[str, str]:
        """Map the numbers and truth values that a file has in place of names to the classes."""
        keys, names = set(map(self.label_key, self.labels)), {}
        if not any(map(str.isdecimal, self.labels)):
            names = {str(number): label for number, label in enumerate(self.labels)}
        by_number = names or {label: label for label in self.labels}
        if {"0", "1"} <= set(by_number):
            names |= {"false": by_number["0"], "true": by_number["1"]}
        used = {label for item in data.items for label in self.labels_in(item)}
        stand_ins = sorted(label for label in used if self.label_key(label) not in keys)
        return {label: names[label.lower()] for label in stand_ins if label.lower() in names}

    def require_named_labels(self, data: Data[Classed]) -> None:
        """Refuse numbers in place of names, for when nobody has said in which order those are."""
        if set(map(label_key, self.labels)) in ({"false", "true"}, {"0", "1"}):
            return
        numbered = self.numbered_labels(data)
        for item in data.items:
            if item.label in numbered:
                raise InputError(
                    f"{item.place}: the label is {item.label}, but the training file names its "
                    f"classes ({', '.join(self.labels[:9])}). Use those names, or give them in the "
                    "order of their numbers with --set task.labels=NAME,NAME."
                )

    def check_labels(self, data: Data[Classed]) -> Data[Classed]:
        """Respell each label as in `labels`, and refuse one that is not there."""
        self._check_texts(data.items[0])
        names = self.spellings(data) | self.numbered_labels(data)

        def spelled(label: str | None, item: Classed) -> str | None:
            if label is not None and label not in names:
                raise InputError(
                    f"{item.place}: the label {label!r} is unseen in training, whose labels are "
                    f"{', '.join(self.labels[:20])}. Correct it, or train on examples of it."
                )
            return label and names[label]

        items = [
            replace(item, label=spelled(item.label, item), surface=spelled(item.surface, item))
            for item in data.items
        ]
        return replace(data, items=items, as_read=data.as_read or data.items)

    def _check_texts(self, item: Classed) -> None:
        if self.pairs is not None and self.pairs != (len(item.texts) == 2):
            advice = "two columns, such as text1 and text2" if self.pairs else "one column, text"
            raise InputError(
                f"{item.place} has {len(item.texts)} text(s), but the model was trained on "
                f"{1 + self.pairs}. Give a table with {advice}."
            )

    def features(
        self, items: Sequence[Classed], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        encodings = iter(encoder.tokenizer.encode([text for item in items for text in item.texts]))
        numbers, features = {label: n for n, label in enumerate(self.labels)}, []
        for item in items:
            texts = [next(encodings).ids for _ in item.texts]
            total, capacity = sum(map(len, texts)), encoder.capacity(len(texts))
            if total > capacity:
                counts["truncated"] += 1
                # The longer text is truncated first.
                first = min(len(texts[0]), max(capacity - (total - len(texts[0])), capacity // 2))
                texts = [texts[0][:first], *(text[: capacity - first] for text in texts[1:])]
            window, _ = encoder.add_special_tokens(*texts)
            pooled = window.output_positions[[self._pooled_position(encoder)]]
            gold = numbers.get(item.label or "")
            features.append(Feature(item, [window._replace(output_positions=pooled)], gold=gold))
        return features

    def _pooled_position(self, encoder: FeatureEncoder) -> int:
        """In a causal model, only the last token has seen the whole text."""
        return -1 if encoder.causal else 0

    def head_shape(self) -> HeadShape:
        return replace(super().head_shape(), pairs=bool(self.pairs))

    def decoder(self, width: int) -> Decoder:
        return _Classifier()

    def score_predictions(
        self, items: Sequence[Classed], predictions: Sequence[Prediction]
    ) -> TaskScores:
        numbers = {label: n for n, label in enumerate(self.labels)}
        gold, predicted = [numbers[str(item.label)] for item in items], [n for n, _ in predictions]
        details = {"accuracy": 100 * float(np.equal(gold, predicted).mean())}
        warnings, rows = [], []
        metric = "mcc" if self.metric == "bias" else self.metric
        conflicts = [item.surface not in (None, item.label) for item in items]
        counted = conflicts if self.metric == "bias" and any(conflicts) else None
        if counted:
            details["conflicting_items"] = sum(conflicts)
        if len(set(predicted)) == 1 < len(set(gold)):
            warnings.append(f"the model predicts {self.labels[predicted[0]]} for every item")
        for item, prediction, number in zip(items, predictions, gold, strict=True):
            (row,) = self.prediction_rows(item, prediction)
            rows.append({**row, "gold": item.label, "correct": int(prediction[0] == number)})
            if item.surface is not None:
                rows[-1]["surface"] = item.surface
        score = partial(class_score, metric, gold, classes=len(numbers), counted=counted)
        constants = {Counter(gold).most_common(1)[0][0], 1}
        return TaskScores(
            metric="bias" if counted else metric,
            score=score(predicted),
            baseline=max(score([n] * len(gold))(np.ones(len(gold))) for n in constants),
            rows=rows,
            details=details,
            warnings=warnings,
        )

    def prediction_rows(self, item: Classed, prediction: Prediction) -> list[Row]:
        names = ("text",) if len(item.texts) == 1 else ("text1", "text2")
        number, probability = prediction
        texts = dict(zip(names, item.texts, strict=True))
        return [{**texts, "label": self.labels[number], "probability": probability}]


class _Classifier(Decoder):
    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[Prediction]:
        probabilities, numbers = outputs.softmax(-1).max(-1)
        return list(zip(numbers.tolist(), probabilities.tolist(), strict=True))


@dataclass(frozen=True, kw_only=True)
class BabyLmClassify(Classify):
    """Classification as in BabyLM's evaluator: a two-layer head on any model's last token."""

    head_type = None

    def __post_init__(self) -> None:
        if self.head == "tuned":
            raise ValueError("kind is babylm-classify, which has a head of its own. Use classify.")

    def _pooled_position(self, encoder: FeatureEncoder) -> int:
        return -1

    def decoder(self, width: int) -> Decoder:
        return _TwoLayerClassifier(width, len(self.labels))


class _TwoLayerClassifier(_Classifier):
    """Classifies the last layer of [N, L, D] hidden states."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        norm = nn.LayerNorm(width, elementwise_affine=False)
        hidden = norm, Linear(width, width), nn.GELU(), norm, nn.Dropout(0.1)
        self.layers = nn.Sequential(*hidden, Linear(width, classes))

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        return super().loss(self.layers(outputs[:, -1]), features)

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[Prediction]:
        return super().decode(self.layers(outputs[:, -1]), features)
