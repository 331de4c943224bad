"""Span-based semantic role labelling: its settings, its features and its scores."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from firstwords.finetuning.word_cutting import WordCutter

from .metrics import f1_by_label, span_f1
from .role_decoders import BioDecoder, RereadingDecoder, TreeDecoder
from .task import Decoder, Row, Task, TaskScores

# The tree CRF's cost grows with the cube of the length.
MAX_WORDS = 300

# A predicate, the pieces of one of its arguments, and their role.
Argument = tuple[int, tuple[tuple[int, int], ...], str]


@dataclass(frozen=True, kw_only=True)
class Srl(Task[Sentence]):
    """Finds predicates, and labels their arguments with a latent-tree CRF or a BIO CRF.

    `order` 2 adds sibling scores to the tree CRF (Zhang et al., 2022). The model always learns to
    find predicates, and `predicates` says whether a test uses those or the gold ones.
    """

    head_type = None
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
        if self.crf == "tree":
            return TreeDecoder(self, width)
        return (RereadingDecoder if self.head == "tuned" else BioDecoder)(self, width)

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
