"""A tag for each word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, Sentence, bio_spans
from firstwords.finetuning.readers.tags import BIO_TAG, read_tags
from firstwords.finetuning.readers.unlabelled import raw_sentences

from .metrics import f1_by_label, percent, span_f1
from .task import Decoder, Judgement, Row, Task

UNSEEN = -100


@dataclass(frozen=True, kw_only=True)
class Tag(Task[Sentence]):
    """`column` chooses among CoNLL-U's. Tags in the BIO scheme are scored as spans."""

    head = "TokenClassification"

    column: Literal["upos", "xpos", "deprel"] = "upos"

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Sentence]:
        return read_tags(path, self.column, encoding)

    def unlabelled(self, given: Any, encoding: str) -> list[Sentence]:
        return raw_sentences(given, encoding)

    def labels_in(self, item: Sentence) -> Sequence[str]:
        return item.tags

    def features(
        self, items: Sequence[Sentence], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        numbers, features = {label: n for n, label in enumerate(self.labels)}, []
        for item, parts in zip(items, encoder.by_word(items), strict=True):
            counts["read_in_windows"] += len(parts) > 1
            words = np.concatenate([words for _, words in parts])
            # A word's first piece; in a causal model its last, which alone has seen all of it.
            chosen = np.diff(words, append=-1) if encoder.causal else np.diff(words, prepend=-1)
            kept = np.split(chosen != 0, np.cumsum([len(words) for _, words in parts]))
            windows = [w._replace(read=w.read[k]) for (w, _), k in zip(parts, kept, strict=False)]
            gold = [numbers.get(tag, UNSEEN) for tag in item.tags]
            features.append(Feature(item, windows, gold=gold, weight=len(item.words)))
        return features

    def decoder(self, width: int) -> Decoder:
        return _Tagger(self.labels)

    def judge(self, items: Sequence[Sentence], predictions: Sequence[list[str]]) -> Judgement:
        pairs = list(zip(items, predictions, strict=True))
        hits = [sum(map(str.__eq__, item.tags, tags)) for item, tags in pairs]
        lengths = [len(item.words) for item in items]
        is_bio = all(map(BIO_TAG.fullmatch, self.labels))
        entries: Any = bio_spans if is_bio else lambda tags: list(enumerate(tags))
        gold, said = [entries(item.tags) for item in items], list(map(entries, predictions))
        rows = [
            {"text": item.texts[0], "tags": " ".join(tags), "gold": " ".join(item.tags)}
            | {"correct": len({*g} & {*p}), "predicted_count": len(p), "gold_count": len(g)}
            for (item, tags), g, p in zip(pairs, gold, said, strict=True)
        ]
        truth, used = Counter(t for i in items for t in i.tags), {t for p in predictions for t in p}
        return Judgement(
            metric="f1" if is_bio else "accuracy",
            score=span_f1(gold, said) if is_bio else percent(hits, lengths),
            # The commonest tag everywhere. In BIO that is O, which finds no span.
            baseline=0.0 if is_bio else 100 * max(truth.values()) / truth.total(),
            rows=rows,
            subsets=f1_by_label(gold, said),
            details={"accuracy": 100 * sum(hits) / sum(lengths), "words": sum(lengths)},
            warnings=[f"the model predicts {min(used)} for every word"]
            * (len(used) == 1 < len(truth)),
        )

    def describe(self, item: Sentence, prediction: list[str]) -> list[Row]:
        tagged = enumerate(zip(item.words, prediction, strict=True), 1)
        return [{"position": n, "word": word, "tag": tag} for n, (word, tag) in tagged]


class _Tagger(Decoder):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self.labels = labels

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        gold = torch.tensor([tag for f in features for tag in f.gold], device=outputs.device)
        return F.cross_entropy(outputs, gold, ignore_index=UNSEEN, reduction="sum")

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[list[str]]:
        best = outputs.argmax(-1).cpu().split([feature.reads for feature in features])
        return [[self.labels[number] for number in tags.tolist()] for tags in best]
