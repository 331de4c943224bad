"""A class for one text, or for a pair."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.tables.read import is_table
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.classes import (
    TEXTS,
    class_table,
    labelled_texts,
    unlabelled_texts,
)
from firstwords.finetuning.readers.items import Classed, Data
from firstwords.finetuning.readers.unlabelled import as_table

from .metrics import class_score
from .task import Decoder, Judgement, Name, Row, Task

MAX_CLASSES = 10_000


@dataclass(frozen=True, kw_only=True)
class Classify(Task[Classed]):
    """A file may give a label by its number in `labels`.

    `bias` is MSGS's score: the MCC where the two features disagree, or everywhere if none do.
    """

    head = "SequenceClassification"

    metric: Literal["accuracy", "f1", "mcc", "bias"] = "accuracy"
    text_columns: Annotated[tuple[Name, ...], Field(max_length=2)] = ()
    label_column: Name | None = None
    # Whether it was trained on pairs, if that is known.
    pairs: bool | None = None

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Classed]:
        table = class_table(path, [*self.text_columns, self.label_column or "label"], encoding)
        return labelled_texts(table, self.text_columns, self.label_column, for_training)

    def unlabelled(self, given: Any, encoding: str) -> list[Classed]:
        if isinstance(given, Path) and is_table(given):
            table = class_table(given, self.text_columns, encoding)
        else:
            table = as_table(given, self.text_columns or [n for ns in TEXTS for n in ns], encoding)
        items = unlabelled_texts(table, self.text_columns)
        self._check_texts(items[0])
        return items

    def fitted(self, items: Sequence[Classed]) -> Self:
        spellings: dict[str, str] = {}
        for item in items:
            if re.fullmatch(r"-?\d+[.,]\d+", label := str(item.label)):
                raise InputError(
                    f"{item.place}: the label {label} is a measurement, and no class. "
                    "Give names or whole numbers."
                )
            spellings.setdefault(label.casefold(), label)
        # Shorter first, so that numbers stand in their order.
        order = sorted(spellings, key=lambda name: (len(name) * name.isdecimal(), name))
        labels = self.labels or tuple(spellings[name] for name in order)
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise InputError(
                f"{items[0].place.rpartition(',')[0]} has {len(labels):,} distinct labels. "
                f"Give from 2 to {MAX_CLASSES:,} classes."
            )
        is_msgs = self.metric == "accuracy" and items[0].surface is not None
        metric = "bias" if is_msgs else self.metric
        return replace(self, labels=labels, metric=metric, pairs=len(items[0].texts) == 2)

    def checked(self, data: Data[Classed]) -> Data[Classed]:
        """With each label spelled as in `labels`."""
        self._check_texts(data.items[0])
        names = {label.casefold(): label for label in self.labels}
        if not any(map(str.isdecimal, self.labels)):
            names |= {str(number): label for number, label in enumerate(self.labels)}
        if {"0", "1"} <= set(names):
            names = {"false": names["0"], "true": names["1"], **names}

        def spelled(label: str | None, item: Classed) -> str | None:
            if label is not None and label.casefold() not in names:
                raise InputError(
                    f"{item.place}: the label {label!r} is unseen. The model's are "
                    f"{', '.join(self.labels[:20])}. Correct it, or train on examples of it."
                )
            return label and names[label.casefold()]

        items = [
            replace(item, label=spelled(item.label, item), surface=spelled(item.surface, item))
            for item in data.items
        ]
        return Data(items, data.counts)

    def _check_texts(self, item: Classed) -> None:
        if self.pairs is not None and self.pairs != (len(item.texts) == 2):
            advice = "two columns, such as text1 and text2" if self.pairs else "one column, text"
            raise InputError(
                f"{item.place} has {len(item.texts)} of the texts, and the model was trained on "
                f"{1 + self.pairs}. Give a table with {advice}."
            )

    def features(
        self, items: Sequence[Classed], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        encodings = iter(encoder.tokenizer.encode([text for item in items for text in item.texts]))
        numbers, features = {label: n for n, label in enumerate(self.labels)}, []
        for item in items:
            texts, room = [next(encodings).ids for _ in item.texts], encoder.room(len(item.texts))
            if (total := sum(map(len, texts))) > room:
                counts["truncated"] += 1
                # The longer text gives way first.
                first = min(len(texts[0]), max(room - (total - len(texts[0])), room // 2))
                texts = [texts[0][:first], *(text[: room - first] for text in texts[1:])]
            window, _ = encoder.frame(*texts)
            # In a causal model, only the last token has seen the whole.
            pooled = window.read[-1:] if encoder.causal else window.read[:1]
            gold = numbers.get(item.label or "")
            features.append(Feature(item, [window._replace(read=pooled)], gold=gold))
        return features

    def decoder(self, width: int) -> Decoder:
        return _Classifier()

    def judge(
        self, items: Sequence[Classed], predictions: Sequence[tuple[int, float]]
    ) -> Judgement:
        numbers = {label: n for n, label in enumerate(self.labels)}
        gold, said = [numbers[str(i.label)] for i in items], [number for number, _ in predictions]
        conflicts = np.array([item.surface not in (None, item.label) for item in items])
        is_bias = self.metric == "bias" and conflicts.any()
        counted, once = conflicts.tolist() if is_bias else None, np.ones(len(items))
        metric = "mcc" if self.metric == "bias" else self.metric
        score = class_score(metric, gold, said, len(numbers), counted)
        constants = {Counter(gold).most_common(1)[0][0], 1}
        baselines = (
            class_score(metric, gold, [n] * len(gold), len(numbers), counted) for n in constants
        )
        rows = [
            {**self.describe(item, prediction)[0], "gold": item.label, "correct": int(n == number)}
            | ({} if item.surface is None else {"surface": item.surface})
            for item, prediction, n, number in zip(items, predictions, gold, said, strict=True)
        ]
        is_constant = len(set(said)) == 1 < len(set(gold))
        return Judgement(
            metric="bias" if is_bias else metric,
            score=score,
            baseline=max(baseline(once) for baseline in baselines),
            rows=rows,
            details={"accuracy": 100 * float(np.mean(np.equal(gold, said)))}
            | ({"conflicting_items": int(conflicts.sum())} if is_bias else {}),
            warnings=[f"the model predicts {self.labels[said[0]]} for every item"] * is_constant,
        )

    def describe(self, item: Classed, prediction: tuple[int, float]) -> list[Row]:
        names = ("text",) if len(item.texts) == 1 else ("text1", "text2")
        number, probability = prediction
        texts = dict(zip(names, item.texts, strict=True))
        return [{**texts, "label": self.labels[number], "probability": probability}]


class _Classifier(Decoder):
    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        gold = torch.tensor([feature.gold for feature in features], device=outputs.device)
        return F.cross_entropy(outputs, gold, reduction="sum")

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[tuple[int, float]]:
        probabilities, numbers = outputs.softmax(-1).max(-1)
        return list(zip(numbers.tolist(), probabilities.tolist(), strict=True))
