"""Puts questions to a model. Each distinct input is read once, and only where it is asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.core.errors import FirstwordsError
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.prefix_tree import ROW_TOKENS, forests
from firstwords.training.device import CHUNK_SIZES

from .methods import LogprobRequest
from .windows import Ids

# With fewer states at a time, the output matrix is fetched from memory too often.
LEAST_STATES = 256

Numbers = NDArray[np.int64]
# Hidden states, the numbers of the questions that they answer, and the state for each of those.
Reading = tuple[Tensor, Numbers, Numbers]


@dataclass(frozen=True)
class BatchedScorer:
    """`token_sets` is a [S, V] mask, which negative targets index."""

    model: LanguageModel
    causal: bool
    temperatures: Sequence[float] = (1.0,)
    token_sets: NDArray[np.bool_] | None = None

    @torch.inference_mode()
    def logprobs(self, questions: Sequence[LogprobRequest]) -> NDArray[np.float32]:
        """[questions, temperatures] log-probabilities."""
        backbone = self.model.backbone.eval()
        targets = np.array([question.target for question in questions])
        answers = np.empty((len(questions), len(self.temperatures)), np.float32)
        at_once = CHUNK_SIZES[backbone.device.type].logits // self.model.vocabulary.size
        at_once = max(at_once, LEAST_STATES)
        for states, numbers, rows in self._readings(questions):
            for first in range(0, len(states), at_once):
                here = (first <= rows) & (rows < first + at_once)
                logits = backbone.logits(states[first : first + at_once])
                asked = numbers[here]
                answers[asked] = self._logprobs(logits, rows[here] - first, targets[asked])
        if not np.isfinite(answers).all():
            raise FirstwordsError(
                "The model gives NaN or infinite scores, so its weights are broken. "
                "Train it again with a lower train.lr."
            )
        return answers

    def _logprobs(self, logits: Tensor, rows: Numbers, targets: Numbers) -> NDArray[np.float32]:
        row, target = (torch.from_numpy(a).to(logits.device) for a in (rows, targets))
        columns = []
        for temperature in self.temperatures:
            logprobs = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
            if self.token_sets is not None:
                sets = torch.from_numpy(self.token_sets).to(logits.device)
                masses = [logprobs.where(members, -torch.inf).logsumexp(-1) for members in sets]
                logprobs = torch.column_stack([logprobs, *masses])
            columns.append(logprobs[row, target])
        return torch.stack(columns, 1).cpu().numpy()

    def _readings(self, questions: Sequence[LogprobRequest]) -> Iterator[Reading]:
        askers: dict[tuple[Ids, Ids], list[int]] = {}
        for number, question in enumerate(questions):
            askers.setdefault((question.source, question.inputs), []).append(number)
        places = np.array([question.at for question in questions])
        backbone = self.model.backbone
        budget = CHUNK_SIZES[backbone.device.type].inference_tokens

        def wanted(keys: Sequence[tuple[Ids, Ids]]) -> tuple[Numbers, Numbers]:
            """The questions about these inputs, and their places when those lie end to end."""
            numbers = np.fromiter(chain.from_iterable(askers[key] for key in keys), np.int64)
            starts = np.cumsum([0, *(len(inputs) for _, inputs in keys[:-1])])
            return numbers, places[numbers] + np.repeat(starts, [len(askers[k]) for k in keys])

        if self.causal and "branching" in self.model.architecture.reads:
            for keys in _short_and_long(sorted(askers)):
                done = 0
                for rows, paths in forests([k[1] for k in keys], budget, backbone.device):
                    numbers, tokens = wanted(keys[done : done + len(paths)])
                    read, which = np.unique(np.concatenate(paths)[tokens], return_inverse=True)
                    at = None if len(read) == len(rows.ids) else torch.as_tensor(read).to(rows.ids)
                    yield backbone(rows, at), numbers, which
                    done += len(paths)
            return
        for keys in _of_like_length(list(askers), budget):
            numbers, tokens = wanted(keys)
            read, which = np.unique(tokens, return_inverse=True)
            yield backbone.at_targets(self._examples(keys, read)), numbers, which

    def _examples(self, keys: Sequence[tuple[Ids, Ids]], read: Numbers) -> Examples:
        source, examples = (_end_to_end(part) for part in zip(*keys, strict=True))
        examples.weights[read] = 1
        has_source = bool(len(source.inputs))
        examples.causal[:] = self.causal or has_source
        return replace(examples, source=source if has_source else None)


def _end_to_end(sequences: Sequence[Ids]) -> Examples:
    lengths = np.array([len(ids) for ids in sequences])
    return Examples.unscored(lengths, np.fromiter(chain.from_iterable(sequences), np.int64))


def _short_and_long(keys: list[tuple[Ids, Ids]]) -> list[list[tuple[Ids, Ids]]]:
    """A long sequence among short ones would cut their batch short."""
    short = [key for key in keys if len(key[1]) <= ROW_TOKENS]
    long = [key for key in keys if len(key[1]) > ROW_TOKENS]
    return [short, sorted(long, key=lambda key: -len(key[1]))]


def _of_like_length(keys: list[tuple[Ids, Ids]], budget: int) -> Iterator[list[tuple[Ids, Ids]]]:
    keys.sort(key=lambda key: (-len(key[0]), -len(key[1]), key))
    first = 0
    while first < len(keys):
        count = max(budget // sum(map(len, keys[first])), 1)
        yield keys[first : first + count]
        first += count
