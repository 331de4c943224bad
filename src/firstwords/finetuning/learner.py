"""The batch sampler, the loss and the dev-set callback that fine-tuning gives the training loop."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from firstwords.core.console import say
from firstwords.text.batches.sampler import RngStream
from firstwords.training.protocols import ParameterGroup
from firstwords.training.settings import TrainSettings
from firstwords.training.state import TrainingState

from .features import Feature, Features, Ints
from .task_model import TaskModel

# Features are sorted by length within so many batches, and not in all, to keep batches random.
BATCHES_PER_POOL = 8


class FeatureSampler:
    """A batch sampler that shuffles the features in each epoch, reproducibly from the seed.

    With `by_length`, a batch's features are of similar lengths, so that an LSTM reads little
    padding.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        settings: TrainSettings,
        seed: int,
        by_length: bool = False,
    ) -> None:
        self.features, self._seed, self._size = features, seed, settings.batch_size or 1
        self.epoch_steps = math.ceil(len(features) / self._size)
        by_epochs = math.ceil(round((settings.epochs or 0) * self.epoch_steps, 6))
        self.steps = by_epochs if settings.steps is None else settings.steps
        self._by_length, self._epoch, self._batches = by_length, -1, list[Ints]()

    def batch(self, step: int) -> Features:
        epoch, index = divmod(step, self.epoch_steps)
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, RngStream.ORDER, epoch])
            self._epoch, self._batches = epoch, self._shuffled_batches(rng)
        return Features.of([self.features[number] for number in self._batches[index]])

    def _shuffled_batches(self, rng: np.random.Generator) -> list[Ints]:
        order = rng.permutation(len(self.features))
        if self._by_length:
            pools = np.arange(len(order)) // (BATCHES_PER_POOL * self._size)
            order = order[np.lexsort((Features.of(self.features).sizes[order], pools))]
        batches: list[Ints] = [*np.split(order, range(self._size, len(order), self._size))]
        return [batches[n] for n in rng.permutation(len(batches))] if self._by_length else batches

    @property
    def step_tokens(self) -> float:
        """The mean number of tokens in a batch."""
        return float(Features.of(self.features).sizes.sum() / self.epoch_steps)

    def sample(self) -> Features:
        return Features.of(self.features[:4])


class TaskLearner(nn.Module):
    """The module that the loop trains, and also its callback, which scores the dev set.

    The best epoch's weights are kept as the module's extra state, so checkpoints include them.
    """

    def __init__(
        self, model: TaskModel, sampler: FeatureSampler, dev: Sequence[Any], lr_factor: float = 1.0
    ) -> None:
        super().__init__()
        self.decoder_lr_factor = lr_factor
        self.model, self.sampler, self.dev = model, sampler, dev
        self.best: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker process needs only the model."""
        return {**super().__getstate__(), "sampler": None, "dev": (), "best": {}}

    def examples(self, batch: Features, rng: np.random.Generator, progress: float) -> Features:
        return batch

    def forward(self, features: Features) -> Tensor:
        return self.model(features)

    def held_out_loss(self, features: Features) -> Tensor:
        return self.model(features)

    def parameter_groups(self) -> list[ParameterGroup]:
        new = [*self.model.network.fast_parameters(), *self.model.decoder.parameters()]
        return [ParameterGroup(new, self.decoder_lr_factor)]

    def commit_examples(self) -> None:
        """Do nothing: a batch does not depend on those before it."""

    def after_step(self, progress: float) -> None:
        """Do nothing: fine-tuning has no state to update between steps."""

    def is_due(self, seen: range, state: TrainingState) -> bool:
        return state.steps % self.sampler.epoch_steps == 0 or state.steps == self.sampler.steps

    def on_step_end(self, seen: range, state: TrainingState) -> dict[str, float]:
        scores = self.model.task.score_predictions(
            self.dev, self.model.predict(self.dev, Counter(), "Dev")
        )
        metric, score = scores.metric, scores.score(np.ones(len(self.dev)))
        epoch = state.steps / self.sampler.epoch_steps
        say(f"Epoch {epoch:.3g}: dev {metric} {score:.4g}.")
        if not self.best or score >= self.best["score"]:
            weights = {name: w.to("cpu", copy=True) for name, w in self.model.state_dict().items()}
            self.best = {"epoch": epoch, "metric": metric, "score": score, "weights": weights}
        return {"dev": score}

    def restore_best(self) -> dict[str, Any]:
        """Load the best epoch's weights, and return its number, metric and score."""
        if self.best:
            self.model.load_state_dict(self.best["weights"])
        return {name: value for name, value in self.best.items() if name != "weights"}

    def get_extra_state(self) -> dict[str, Any]:
        return self.best

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.best = state
