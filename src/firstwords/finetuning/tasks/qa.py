"""Extractive question answering, as in Yang et al. (2023)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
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
from firstwords.finetuning.readers.questions import CLUES, read_questions, unanswered_questions
from firstwords.finetuning.readers.unlabelled import as_table

from .metrics import answer_scores, percent
from .task import Decoder, Judgement, Row, Task

MOST_OVERLAP = 128


class Stretch(NamedTuple):
    """The part of the context in one window: its first place there, and its tokens' offsets."""

    place: int
    offsets: Ints


@dataclass(frozen=True, kw_only=True)
class Qa(Task[Question]):
    head = "QuestionAnswering"

    max_answer_tokens: PositiveCount = 30

    def read(self, path: Path, encoding: str, for_training: bool) -> Data[Question]:
        return read_questions(path, encoding)

    def unlabelled(self, given: Any, encoding: str) -> list[Question]:
        return unanswered_questions(as_table(given, CLUES, encoding))

    def features(
        self, items: Sequence[Question], encoder: FeatureEncoder, counts: Counter[str]
    ) -> list[Feature]:
        contexts = list(dict.fromkeys(item.texts[1] for item in items))
        # Pre-training knows only the plain space. One for one, so that offsets stay true.
        spaced = [re.sub(r"\s", " ", text) for text in contexts]
        encodings = zip(contexts, encoder.tokenizer.encode(spaced), strict=True)
        encoded = {text: (each.ids, _trimmed(text, each.offsets)) for text, each in encodings}
        questions = encoder.tokenizer.encode([" ".join(item.texts[0].split()) for item in items])
        return [
            _feature(item, question.ids, *encoded[item.texts[1]], encoder, counts)
            for item, question in zip(items, questions, strict=True)
        ]

    def decoder(self, width: int) -> Decoder:
        return _Pointer(self.max_answer_tokens)

    def judge(self, items: Sequence[Question], predictions: Sequence[tuple[int, int]]) -> Judgement:
        rows = []
        for item, prediction in zip(items, predictions, strict=True):
            (row,) = self.describe(item, prediction)
            f1, exact = answer_scores(row["answer"], item.answers)
            rows.append({**row, "gold": list(item.answers), "f1": f1, "exact_match": int(exact)})
        return Judgement(
            metric="f1",
            score=percent([row["f1"] for row in rows]),
            # The whole context as the answer.
            baseline=100 * fmean(answer_scores(item.texts[1], item.answers)[0] for item in items),
            rows=rows,
            details={"exact_match": 100 * fmean(row["exact_match"] for row in rows)},
        )

    def describe(self, item: Question, prediction: tuple[int, int]) -> list[Row]:
        (question, context), (start, end) = item.texts, prediction
        answer = {"answer": context[start:end], "start": start, "end": end}
        return [{"question": question, "context": context, **answer}]


def _trimmed(text: str, offsets: Sequence[tuple[int, int]]) -> Ints:
    """[tokens, 2], without the white space that some tokenizers count as part of a token."""
    starts = [end - len(text[start:end].lstrip()) for start, end in offsets]
    return np.array([starts, [end for _, end in offsets]], np.int32).T


def _feature(
    item: Question,
    question: list[int],
    context: list[int],
    offsets: Ints,
    encoder: FeatureEncoder,
    counts: Counter[str],
) -> Feature:
    if not (has_text := offsets[:, 0] < offsets[:, 1]).any():
        raise InputError(f"{item.place}: the tokenizer finds no text in the context. Remove it.")
    if len(question) > (most := max(encoder.room(2) // 2, encoder.room(2) - len(context))):
        counts["truncated_questions"] += 1
        question = question[:most]
    room = encoder.room(2) - len(question)
    overlap = min(room // 2, MOST_OVERLAP)
    start, end = item.span or (0, 0)
    covering = np.flatnonzero(has_text & (offsets[:, 0] < end) & (offsets[:, 1] > start))
    windows, stretches, gold = [], [], []
    for first in range(0, max(len(context) - overlap, 1), room - overlap):
        window, place = encoder.frame(question, context[first : first + room])
        windows.append(window)
        stretches.append(Stretch(place, offsets[first : first + room]))
        # A window that lacks any of the answer points at its first place.
        is_whole = len(covering) and first <= covering[0] and covering[-1] < first + room
        gold.append((covering[[0, -1]] - first + place).tolist() if is_whole else [0, 0])
    counts["read_in_windows"] += len(windows) > 1
    counts["answers_in_no_window"] += item.span is not None and not np.any(gold)
    return Feature(item, windows, stretches, gold, len(windows))


class _Pointer(Decoder):
    def __init__(self, longest: int) -> None:
        super().__init__()
        self.longest = longest

    def loss(self, outputs: Tensor, features: Sequence[Feature]) -> Tensor:
        lengths = [len(window.read) for feature in features for window in feature.windows]
        logits = pad_sequence(list(outputs.split(lengths)), True, -torch.inf)  # [windows, T, 2]
        gold = torch.tensor([ends for feature in features for ends in feature.gold])
        return F.cross_entropy(logits, gold.to(logits.device), reduction="sum") / 2

    def decode(self, outputs: Tensor, features: Sequence[Feature]) -> list[tuple[int, int]]:
        lengths = [len(window.read) for feature in features for window in feature.windows]
        logits = iter(np.split(outputs.cpu().numpy(), np.cumsum(lengths)))
        return [max(self._best(next(logits), s) for s in f.layout)[1] for f in features]

    def _best(self, logits: Any, stretch: Stretch) -> tuple[float, tuple[int, int]]:
        """The highest sum of a start's and an end's logits in the context, and its characters."""
        offsets = stretch.offsets
        own = logits[stretch.place : stretch.place + len(offsets)]
        starts, ends = np.where(offsets[:, 0] < offsets[:, 1], own.T, -np.inf)
        reach = np.arange(len(offsets)) - np.arange(len(offsets))[:, None]
        sums = np.where((reach >= 0) & (reach < self.longest), starts[:, None] + ends, -np.inf)
        first, last = np.unravel_index(sums.argmax(), sums.shape)
        return float(sums[first, last]), (int(offsets[first, 0]), int(offsets[last, 1]))
