"""Span-based semantic role labelling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from firstwords.core.errors import InputError
from firstwords.finetuning.crf.tree_crf import Arguments
from firstwords.finetuning.features import Feature, FeatureEncoder
from firstwords.finetuning.readers.items import Data, Frame, Sentence, Span
from firstwords.finetuning.readers.roles import read_roles
from firstwords.finetuning.readers.unlabelled import raw_sentences

from .metrics import f1_by_label, span_f1
from .role_decoders import BioDecoder, TreeDecoder
from .task import Decoder, Judgement, Row, Task

# The chart's cost grows with the cube of the length.
MAX_WORDS = 300

# A predicate, the pieces of one of its arguments, and their role.
Argument = tuple[int, tuple[tuple[int, int], ...], str]


@dataclass(frozen=True, kw_only=True)
class Srl(Task[Sentence]):
    """Finding predicates is always learned; `predicates` says which are used in a test."""

    head = None
    decoder_operations = 1e7  # from its time on sentences of web text

    crf: Literal["tree", "bio"] = "tree"
    order: Annotated[int, Field(ge=1, le=2)] = 1
    predicates: Literal["predicted", "gold"] = "predicted"

    def __post_init__(self) -> None:
        if self.crf == "bio" and self.order == 2:
            raise ValueError("order is 2, which only the tree CRF has. Leave it out.")

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Sentence]:
        data = read_roles(path, encoding)
        _check_lengths(data.items)
        if for_training and not any(f.arguments for item in data.items for f in item.frames):
            raise InputError(f"{path} has no arguments to learn from. Give sentences with roles.")
        return data

    def unlabelled(self, given: Any, encoding: str) -> list[Sentence]:
        return _check_lengths(raw_sentences(given, encoding))

    def labels_in(self, item: Sentence) -> Iterable[str]:
        return (span.label for frame in item.frames for span in frame.arguments)

    def features(
        self, items: Sequence[Sentence], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        numbers, features = {label: n for n, label in enumerate(self.labels, 1)}, []
        for item, parts in zip(items, encoder.by_word(items), strict=True):
            windows, words = zip(*parts, strict=True)
            counts["read_in_windows"] += len(windows) > 1
            gold = _expressible(item.frames, numbers, counts)
            features.append(Feature(item, [*windows], np.concatenate(words), gold, len(item.words)))
        return features

    def decoder(self, width: int) -> Decoder:
        if self.crf == "bio":
            return BioDecoder(width, self.labels, self.predicates == "gold")
        return TreeDecoder(width, self.labels, self.predicates == "gold", self.order)

    def judge(self, items: Sequence[Sentence], predictions: Sequence[list[Frame]]) -> Judgement:
        gold, said = [arguments(item.frames) for item in items], list(map(arguments, predictions))
        rows: list[Row] = [
            {"text": item.texts[0], "roles": _written(frames), "gold": _written(item.frames)}
            | {"correct": len(g & p), "predicted_count": len(p), "gold_count": len(g)}
            for item, frames, g, p in zip(items, predictions, gold, said, strict=True)
        ]
        once, correct = np.ones(len(items)), sum(row["correct"] for row in rows)
        true, found = (
            [{frame.predicate for frame in frames} for frames in each]
            for each in ([item.frames for item in items], predictions)
        )
        return Judgement(
            metric="f1",
            score=span_f1(gold, said),
            baseline=span_f1(gold, [arguments(_neighbours(item)) for item in items])(once),
            rows=rows,
            subsets=f1_by_label(gold, said),
            details={
                "precision": 100 * correct / max(sum(map(len, said)), 1),
                "recall": 100 * correct / max(sum(map(len, gold)), 1),
                "predicate_f1": span_f1(true, found)(once),
            },
            warnings=["the model predicts no argument at all"] * (not any(said)),
        )

    def describe(self, item: Sentence, prediction: list[Frame]) -> list[Row]:
        """Words count from 1 here. A sentence or a predicate without arguments keeps a row."""
        rows: list[Row] = []
        for predicate, spans in prediction:
            verb = {"predicate": item.words[predicate], "position": predicate + 1}
            rows += [
                {
                    **verb,
                    "role": role,
                    "argument": " ".join(item.words[a:b]),
                    "first": a + 1,
                    "last": b,
                }
                for a, b, role in spans
            ] or [verb]
        empty = dict.fromkeys(("predicate", "position", "role", "argument", "first", "last"))
        return [{"text": item.texts[0], **empty, **row} for row in rows or [{}]]


def arguments(frames: Iterable[Frame]) -> set[Argument]:
    """As CoNLL's scorer counts them: a C-X is a further piece of the X before it."""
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
) -> dict[int, Arguments]:
    """Neither CRF lets a predicate's arguments overlap it or each other. Scoring keeps those."""
    gold: dict[int, list[tuple[int, int, int]]] = {}
    for predicate, spans in frames:
        kept = gold.setdefault(predicate, [])
        for start, end, label in spans:
            if start <= predicate < end or any(a < end and start < b for a, b, _ in kept):
                counts["inexpressible_arguments"] += 1
            elif label in numbers:
                kept.append((start, end, numbers[label]))
    return dict(gold)


def _neighbours(item: Sentence) -> list[Frame]:
    """The trivial baseline: around each gold predicate, ARG0 is one word and ARG1 one word."""
    sides = ((-1, "ARG0"), (1, "ARG1"))
    return [
        Frame(p, tuple(Span(p + d, p + d + 1, r) for d, r in sides if 0 <= p + d < len(item.words)))
        for p, _ in item.frames
    ]


def _written(frames: Iterable[Frame]) -> str:
    return "; ".join(
        " ".join([f"V={predicate + 1}", *(f"{role}={a + 1}-{b}" for a, b, role in spans)])
        for predicate, spans in frames
    )


def _check_lengths(sentences: list[Sentence]) -> list[Sentence]:
    for sentence in sentences:
        if len(sentence.words) > MAX_WORDS:
            raise InputError(
                f"{sentence.place}: the sentence has {len(sentence.words):,} words, and roles are "
                f"found in up to {MAX_WORDS}. Split it."
            )
    return sentences
