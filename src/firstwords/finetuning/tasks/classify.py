"""Classification of a text or a pair of texts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.tables.read import is_table
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers import classes
from firstwords.finetuning.readers.items import Classed, Data
from firstwords.finetuning.readers.unlabelled import as_table

from .metrics import class_score
from .task import Decoder, Name, Row, Task, TaskScores

MAX_CLASSES = 10_000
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

    head = "SequenceClassification"

    metric: Literal["accuracy", "f1", "mcc", "bias"] = "accuracy"
    text_columns: Annotated[tuple[Name, ...], Field(max_length=2)] = ()
    label_column: Name | None = None
    pairs: bool | None = None

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Classed]:
        columns = [*self.text_columns, self.label_column or "label"]
        table = classes.class_table(path, columns, encoding)
        return classes.labelled_texts(table, self.text_columns, self.label_column, for_training)

    def read_unlabelled(self, given: Any, encoding: str) -> list[Classed]:
        if isinstance(given, Path) and is_table(given):
            table = classes.class_table(given, self.text_columns, encoding)
        else:
            usual = [name for names in classes.TEXTS for name in names]
            table = as_table(given, self.text_columns or usual, encoding)
        items = classes.unlabelled_texts(table, self.text_columns)
        self._check_texts(items[0])
        return items

    def with_labels_from(self, items: Sequence[Classed]) -> Self:
        spellings: dict[str, str] = {}
        for item in items:
            label = str(item.label)
            if re.fullmatch(r"-?\d+[.,]\d+", label):
                raise InputError(
                    f"{item.place}: the label {label} looks like a measurement, not a class. "
                    "Give names or whole numbers."
                )
            spellings.setdefault(label.casefold(), label)
        # Shorter first, so that numbers stand in their order.
        order = sorted(spellings, key=lambda name: (len(name) if name.isdecimal() else 0, name))
        labels = self.labels or tuple(spellings[name] for name in order)
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise InputError(
                f"{items[0].place.rpartition(',')[0]} has {len(labels):,} distinct labels. "
                f"Give from 2 to {MAX_CLASSES:,} classes."
            )
        is_msgs = self.metric == "accuracy" and items[0].surface is not None
        metric = "bias" if is_msgs else self.metric
        return replace(self, labels=labels, metric=metric, pairs=len(items[0].texts) == 2)

    def check_labels(self, data: Data[Classed]) -> Data[Classed]:
        """Respell each label as in `labels`, and refuse one that is not there."""
        self._check_texts(data.items[0])
        names = {label.casefold(): label for label in self.labels}
        if not any(map(str.isdecimal, self.labels)):
            names |= {str(number): label for number, label in enumerate(self.labels)}
        if {"0", "1"} <= set(names):
            names = {"false": names["0"], "true": names["1"], **names}

        def spelled(label: str | None, item: Classed) -> str | None:
            if label is not None and label.casefold() not in names:
                raise InputError(
                    f"{item.place}: the label {label!r} is unseen in training, whose labels are "
                    f"{', '.join(self.labels[:20])}. Correct it, or train on examples of it."
                )
            return label and names[label.casefold()]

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
            # In a causal model, only the last token has seen the whole text.
            pooled = window.output_positions[-1:] if encoder.causal else window.output_positions[:1]
            gold = numbers.get(item.label or "")
            features.append(Feature(item, [window._replace(output_positions=pooled)], gold=gold))
        return features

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
