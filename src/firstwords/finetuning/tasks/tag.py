"""Token classification: a tag for each word."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, Sentence
from firstwords.finetuning.readers.tag_schemes import marks_spans, tag_spans
from firstwords.finetuning.readers.tags import CONLLU, TagReader
from firstwords.finetuning.readers.unlabelled import raw_sentences
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.models.word_encoder import HeadShape

from .metrics import f1_by_label, percent, span_f1
from .task import UNSEEN_LABEL, Decoder, Name, Row, Task, TaskScores

# A CRF's time grows with the square of the number of tags.
MAX_CRF_TAGS = 200


@dataclass(frozen=True, kw_only=True)
class Tag(Task[Sentence]):
    """Tags each word. Tags that mark spans are scored by their spans.

    Attributes:
        column: The column to learn, in CoNLL-U.
        word_column: The column of words in any other file, by its name or its number from 1.
        tag_column: The column of tags, likewise.
        tag_names: The tags that the numbers from 0 stand for, in a file with lists of numbers.
        spans: If false, tags are scored word by word, even if they look like those of spans.
    """

    head_type = "TokenClassification"

    column: Literal["upos", "xpos", "deprel"] = "upos"
    word_column: Name | None = None
    tag_column: Name | None = None
    tag_names: tuple[Name, ...] = ()
    spans: bool = True

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Sentence]:
        chosen, is_first = (self.word_column, self.tag_column), self.reading_version == 1
        reader = TagReader(
            self.column, chosen, self.tag_names, self.spans and not is_first, is_first
        )
        data = reader.read(path, encoding)
        if for_training and self.column != "upos" and not data.layout.startswith(CONLLU):
            raise InputError(
                f"task.column is for CoNLL-U, and {path} is not that. Leave it out, and choose "
                "with task.tag_column."
            )
        return data

    def read_unlabelled(self, given: Any, encoding: str, cutter: WordCutter) -> Data[Sentence]:
        return raw_sentences(given, encoding, cutter)

    @property
    def has_spans(self) -> bool:
        return self.spans and marks_spans(self.labels)

    def piece_read(self, is_causal: bool) -> Literal["first", "last"]:
        """In a causal model only a word's last piece has seen it all. The tuned head pools them."""
        return "last" if is_causal and self.head == "published" else "first"

    def head_shape(self) -> HeadShape:
        """Other tags depend too little on each other to gain by a CRF."""
        has_crf = self.has_spans and len(self.labels) <= MAX_CRF_TAGS
        return replace(super().head_shape(), crf=has_crf)

    def labels_in(self, item: Sentence) -> Sequence[str]:
        return item.tags

    def respelled(self, item: Sentence, spellings: Mapping[str, str]) -> Sentence:
        return replace(item, tags=tuple(spellings[tag] for tag in item.tags))

    def label_key(self, label: str) -> str:
        # Some treebanks' own tags, such as the Czech ones, differ only in case.
        return label if self.column == "xpos" else super().label_key(label)

    def features(
        self, items: Sequence[Sentence], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        numbers = {label: n for n, label in enumerate(self.labels)}
        features = encoder.by_word(items, counts, self.piece_read(encoder.causal))
        gold = ([numbers.get(tag, UNSEEN_LABEL) for tag in item.tags] for item in items)
        return [feature._replace(gold=tags) for feature, tags in zip(features, gold, strict=True)]

    def decoder(self, width: int) -> Decoder:
        return _Tagger(self.labels)

    def score_predictions(
        self, items: Sequence[Sentence], predictions: Sequence[list[str]]
    ) -> TaskScores:
        pairs = list(zip(items, predictions, strict=True))
        hits = [sum(map(str.__eq__, item.tags, tags)) for item, tags in pairs]
        lengths = [len(item.words) for item in items]
        has_spans = self.has_spans
        entries: Any = tag_spans if has_spans else lambda tags: list(enumerate(tags))
        gold, predicted = [entries(item.tags) for item in items], list(map(entries, predictions))
        rows = [
            {"text": item.texts[0], "tags": " ".join(tags), "gold": " ".join(item.tags)}
            | {"correct": len({*g} & {*p}), "predicted_count": len(p), "gold_count": len(g)}
            for (item, tags), g, p in zip(pairs, gold, predicted, strict=True)
        ]
        truth, used = Counter(t for i in items for t in i.tags), {t for p in predictions for t in p}
        is_constant = len(used) == 1 < len(truth)
        return TaskScores(
            metric="f1" if has_spans else "accuracy",
            score=span_f1(gold, predicted) if has_spans else percent(hits, lengths),
            # The commonest tag everywhere. In BIO that is O, which finds no span.
            baseline=0.0 if has_spans else 100 * max(truth.values()) / truth.total(),
            rows=rows,
            subsets=f1_by_label(gold, predicted),
            details={"accuracy": 100 * sum(hits) / sum(lengths), "words": sum(lengths)},
            warnings=[f"the model predicts {min(used)} for every word"] if is_constant else [],
        )

    def prediction_rows(self, item: Sentence, prediction: list[str]) -> list[Row]:
        tagged = enumerate(zip(item.words, prediction, item.offsets, strict=True), 1)
        return [
            {"position": n, "word": word, "tag": tag, "start": start, "end": end}
            for n, (word, tag, (start, end)) in tagged
        ]


class _Tagger(Decoder):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self.labels = labels

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[list[str]]:
        best = outputs.argmax(-1).cpu().split([feature.reads for feature in features])
        return [[self.labels[number] for number in tags.tolist()] for tags in best]
