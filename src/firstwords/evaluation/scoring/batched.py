"""Computing requested log-probabilities in batches, with one forward pass per distinct input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.core.errors import FirstwordsError
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.prefix_tree import ROW_TOKENS, prefix_tree_batches
from firstwords.training.device import CHUNK_SIZES

from .measures import Measures
from .methods import LogprobRequest
from .windows import Ids

# With fewer hidden states at a time, the output matrix is fetched from memory too often.
MIN_STATES = 256
# glibc maps a block of 32 MB afresh each time, and its page faults cost as much as the product.
MAX_REUSED_LOGITS = 8_300_000

Indices = NDArray[np.int64]
Input = tuple[Ids, Ids]


@dataclass(frozen=True)
class BatchedScorer:
    """Computes the log-probabilities that a scoring method requests of a model.

    Attributes:
        model: The language model.
        causal: Whether each token attends only to those before it.
        temperatures: The temperatures at which to compute each log-probability.
        token_sets: A [sets, V] mask. A negative target indexes it, and requests the total
            probability of the tokens in that set.
        measures: What else to compute, at the first temperature.
    """

    model: LanguageModel
    causal: bool
    temperatures: Sequence[float] = (1.0,)
    token_sets: NDArray[np.bool_] | None = None
    measures: Measures = field(default_factory=Measures)

    @torch.inference_mode()
    def logprobs(self, requests: Sequence[LogprobRequest]) -> NDArray[np.float32]:
        """Return the [requests, temperatures] log-probabilities in nats, and then any measures."""
        backbone = self.model.backbone.eval()
        targets = np.array([request.target for request in requests])
        logprobs = np.empty(
            (len(requests), len(self.temperatures) + self.measures.width), np.float32
        )
        chunk_size = CHUNK_SIZES[backbone.device.type].logits // self.model.vocabulary.size
        reused = MAX_REUSED_LOGITS // self.model.vocabulary.size
        chunk_size = max(
            chunk_size, reused if MIN_STATES // 2 <= reused < MIN_STATES else MIN_STATES
        )
        for states, indices, rows in self._hidden_states(requests):
            for first in range(0, len(states), chunk_size):
                in_chunk = (first <= rows) & (rows < first + chunk_size)
                logits = backbone.logits(states[first : first + chunk_size])
                done = indices[in_chunk]
                logprobs[done] = self._gather(logits, rows[in_chunk] - first, targets[done])
        if not np.isfinite(logprobs).all():
            raise FirstwordsError(
                "The model gives NaN or infinite scores, so its weights are broken. "
                "Train it again with a lower train.lr."
            )
        return logprobs

    def _gather(self, logits: Tensor, rows: Indices, targets: Indices) -> NDArray[np.float32]:
        """Pick the [targets, temperatures] log-probabilities from rows of [N, V] logits."""
        row, target = (torch.from_numpy(a).to(logits.device) for a in (rows, targets))
        columns, measured = [], list[Tensor]()
        for temperature in self.temperatures:
            logprobs = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
            if self.measures.width and not measured:
                measured = [self.measures.compute(logprobs, row, target)]
            if self.token_sets is not None:
                sets = torch.from_numpy(self.token_sets).to(logits.device)
                masses = [logprobs.where(members, -torch.inf).logsumexp(-1) for members in sets]
                logprobs = torch.column_stack([logprobs, *masses])
            columns.append(logprobs[row, target])
        return torch.column_stack([*columns, *measured]).cpu().numpy()

    def _hidden_states(
        self, requests: Sequence[LogprobRequest]
    ) -> Iterator[tuple[Tensor, Indices, Indices]]:
        """Yield [N, D] hidden states, the requests that they answer, and each request's row.

        An input is a pair of the encoder's ids, if any, and the ids that the model continues or
        fills in. Causal inputs share their common prefixes in a tree, if the backbone allows it.
        """
        by_input: dict[Input, list[int]] = {}
        for index, request in enumerate(requests):
            by_input.setdefault((request.source, request.inputs), []).append(index)
        positions = np.array([request.output_position for request in requests])
        backbone = self.model.backbone
        budget = CHUNK_SIZES[backbone.device.type].inference_tokens

        def locate(batch: Sequence[Input]) -> tuple[Indices, Indices]:
            """Return the requests about these inputs, and their flat indices in the batch."""
            groups = [by_input[key] for key in batch]
            indices = np.fromiter(chain.from_iterable(groups), np.int64)
            starts = np.cumsum([0, *(len(ids) for _, ids in batch[:-1])])
            return indices, positions[indices] + np.repeat(starts, list(map(len, groups)))

        if self.causal and "branching" in self.model.architecture.reads:
            for keys in _split_by_length(sorted(by_input)):
                remaining = iter(keys)
                for tree, paths in prefix_tree_batches(
                    [ids for _, ids in keys], budget, backbone.device
                ):
                    indices, tokens = locate(list(islice(remaining, len(paths))))
                    used, rows = np.unique(np.concatenate(paths)[tokens], return_inverse=True)
                    at = None if len(used) == len(tree.ids) else torch.as_tensor(used).to(tree.ids)
                    yield backbone(tree, at), indices, rows
            return
        for keys in _batches_by_length(list(by_input), budget):
            indices, tokens = locate(keys)
            selected, rows = np.unique(tokens, return_inverse=True)
            yield backbone.at_targets(self._examples(keys, selected)), indices, rows

    def _examples(self, keys: Sequence[Input], selected: Indices) -> Examples:
        """Pack inputs into one batch, whose targets are at the `selected` flat indices."""
        source, examples = (_concatenated(part) for part in zip(*keys, strict=True))
        examples.weights[selected] = 1
        has_source = bool(len(source.inputs))
        examples.causal[:] = self.causal or has_source
        return replace(examples, source=source if has_source else None)


def _concatenated(sequences: Sequence[Ids]) -> Examples:
    lengths = np.array([len(ids) for ids in sequences])
    return Examples.unscored(lengths, np.fromiter(chain.from_iterable(sequences), np.int64))


def _split_by_length(keys: list[Input]) -> list[list[Input]]:
    """Separate short inputs from long ones, since one long input would end their batch early."""
    short = [key for key in keys if len(key[1]) <= ROW_TOKENS]
    long = [key for key in keys if len(key[1]) > ROW_TOKENS]
    return [short, sorted(long, key=lambda key: -len(key[1]))]


def _batches_by_length(keys: list[Input], budget: int) -> Iterator[list[Input]]:
    """Yield batches of inputs of similar length, with about `budget` tokens in each."""
    keys.sort(key=lambda key: (-len(key[0]), -len(key[1]), key))
    first = 0
    while first < len(keys):
        count = max(budget // sum(map(len, keys[first])), 1)
        yield keys[first : first + count]
        first += count
