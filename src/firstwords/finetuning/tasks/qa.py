"""Extractive question answering, as in Yang et al. (2023)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from firstwords.core.errors import InputError
from firstwords.core.settings import PositiveCount
from firstwords.finetuning.features import Feature, FeatureEncoder, Ints
from firstwords.finetuning.readers.items import Data, Question
from firstwords.finetuning.readers.questions import (
    QUESTION_COLUMNS,
    find_answer,
    read_questions,
    unanswered,
)
from firstwords.finetuning.readers.unlabelled import as_table
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.models.word_encoder import HeadShape

from .metrics import answer_scores, percent
from .task import Decoder, Name, Row, Task, TaskScores

MAX_OVERLAP = 128
Prediction = tuple[int, int]  # the answer's range of characters


class ContextWindow(NamedTuple):
    """The part of a context in one window: its start there, and its tokens' character offsets."""

    start: int
    offsets: Ints


@dataclass(frozen=True, kw_only=True)
class Qa(Task[Question]):
    """Finds the span of a context that answers a question. Long contexts are read in windows.

    `context_column` names a table's column of contexts. Default: found by its usual names.
    """

    head_type = "QuestionAnswering"
    label_limits = (0, 0)

    max_answer_tokens: PositiveCount = 30
    context_column: Name | None = None

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Question]:
        return read_questions(path, encoding, self.context_column, self.reading_version == 1)

    def read_unlabelled(self, given: Any, encoding: str, cutter: WordCutter) -> Data[Question]:
        table = as_table(given, [*QUESTION_COLUMNS, self.context_column or "context"], encoding)
        return unanswered(table, self.context_column)

    def features(
        self, items: Sequence[Question], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        contexts = list(dict.fromkeys(item.texts[1] for item in items))
        # Pre-training saw only plain spaces. Replacing one for one keeps the offsets valid.
        spaced = [re.sub(r"\s", " ", text) for text in contexts]
        encodings = zip(contexts, encoder.tokenizer.encode(spaced), strict=True)
        encoded = {text: (each.ids, _trimmed(text, each.offsets)) for text, each in encodings}
        questions = encoder.tokenizer.encode([" ".join(item.texts[0].split()) for item in items])
        capacity, features = encoder.capacity(2), []
        for item, question in zip(items, questions, strict=True):
            context, offsets = encoded[item.texts[1]]
            max_question = max(capacity // 2, capacity - len(context))
            if len(question.ids) > max_question:
                counts["truncated_questions"] += 1
            spans = _answer_spans(item) if self.head == "tuned" else [item.span or (0, 0)]
            feature = _feature(item, spans, question.ids[:max_question], context, offsets, encoder)
            counts["read_in_windows"] += len(feature.windows) > 1
            is_found = any(map(np.any, feature.gold))
            counts["answers_in_no_window"] += item.span is not None and not is_found
            features.append(feature)
        return features

    def head_shape(self) -> HeadShape:
        return replace(super().head_shape(), pairs=True)

    def decoder(self, width: int) -> Decoder:
        return _SpanDecoder(self.max_answer_tokens)

    def score_predictions(
        self, items: Sequence[Question], predictions: Sequence[Prediction]
    ) -> TaskScores:
        rows = []
        for item, prediction in zip(items, predictions, strict=True):
            (row,) = self.prediction_rows(item, prediction)
            f1, exact = answer_scores(row["answer"], item.answers)
            rows.append({**row, "gold": list(item.answers), "f1": f1, "exact_match": int(exact)})
        return TaskScores(
            metric="f1",
            score=percent([row["f1"] for row in rows]),
            # The baseline answers with the whole context.
            baseline=100 * fmean(answer_scores(item.texts[1], item.answers)[0] for item in items),
            rows=rows,
            details={"exact_match": 100 * fmean(row["exact_match"] for row in rows)},
        )

    def prediction_rows(self, item: Question, prediction: Prediction) -> list[Row]:
        (question, context), (start, end) = item.texts, prediction
        answer = {"answer": context[start:end], "start": start, "end": end}
        return [{"question": question, "context": context, **answer}]


def _trimmed(text: str, offsets: Sequence[tuple[int, int]]) -> Ints:
    """Return [T, 2] offsets, without the leading space that some tokenizers include in a token."""
    starts = [end - len(text[start:end].lstrip()) for start, end in offsets]
    return np.array([starts, [end for _, end in offsets]], np.int32).T


def _answer_spans(item: Question) -> list[Prediction]:
    """Return each answer's characters. A later one is taken where it is nearest to the first."""
    first = item.span or (0, 0)
    others = (find_answer(answer, item.texts[1]) for answer in item.answers[1:])
    return [first, *(min(each, key=lambda s: abs(s[0] - first[0])) for each in others if each)]


def _feature(
    item: Question,
    spans: Sequence[Prediction],
    question: list[int],
    context: list[int],
    offsets: Ints,
    encoder: FeatureEncoder,
) -> Feature:
    """Cut the context into overlapping windows, each with the question and its gold positions."""
    has_text = offsets[:, 0] < offsets[:, 1]
    if not has_text.any():
        raise InputError(f"{item.place}: the context has no tokens. Remove the question.")
    size = encoder.capacity(2) - len(question)
    overlap = min(size // 2, MAX_OVERLAP)
    covering = (has_text & (offsets[:, 0] < end) & (offsets[:, 1] > start) for start, end in spans)
    answers = [tokens[[0, -1]] for tokens in map(np.flatnonzero, covering) if len(tokens)]
    windows, alignment, gold = [], [], []
    for first in range(0, max(len(context) - overlap, 1), size - overlap):
        window, position = encoder.add_special_tokens(question, context[first : first + size])
        windows.append(window)
        alignment.append(ContextWindow(position, offsets[first : first + size]))
        whole = [ends for ends in answers if first <= ends[0] and ends[1] < first + size]
        # A window that has no whole answer points at its first token.
        gold.append([(ends - first + position).tolist() for ends in whole] or [[0, 0]])
    return Feature(item, windows, alignment, gold, len(windows))


class _SpanDecoder(Decoder):
    """Scores answer spans from the [N, 2] logits for their start and their end.

    A window with several answers gives each an equal share of its loss.
    """

    def __init__(self, max_tokens: int) -> None:
        super().__init__()
        self.max_tokens = max_tokens

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        lengths = [len(window.ids) for feature in features for window in feature.windows]
        logits = pad_sequence(list(outputs.split(lengths)), True, -torch.inf)  # [windows, T, 2]
        by_window = [answers for feature in features for answers in feature.gold]
        sizes = torch.tensor(list(map(len, by_window)), device=logits.device)
        gold = sizes.new_tensor([ends for answers in by_window for ends in answers])
        losses = F.cross_entropy(logits.repeat_interleave(sizes, 0), gold, reduction="none")
        return (losses / sizes.repeat_interleave(sizes)[:, None]).sum() / 2

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[Prediction]:
        lengths = [len(window.ids) for feature in features for window in feature.windows]
        logits = iter(np.split(outputs.cpu().numpy(), np.cumsum(lengths)))
        return [max(self._best(next(logits), s) for s in f.alignment)[1] for f in features]

    def _best(self, logits: Any, window: ContextWindow) -> tuple[float, Prediction]:
        """Return the score and the character range of the best span in one window's context."""
        offsets = window.offsets
        context = logits[window.start : window.start + len(offsets)]
        starts, ends = np.where(offsets[:, 0] < offsets[:, 1], context.T, -np.inf)
        extent = np.arange(len(offsets)) - np.arange(len(offsets))[:, None]
        sums = np.where((extent >= 0) & (extent < self.max_tokens), starts[:, None] + ends, -np.inf)
        first, last = np.unravel_index(sums.argmax(), sums.shape)
        return float(sums[first, last]), (int(offsets[first, 0]), int(offsets[last, 1]))
