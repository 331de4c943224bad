"""The base classes of every objective: its settings, and the module that computes its loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from firstwords.models.examples import Examples, Negatives
from firstwords.models.language_model import LanguageModel
from firstwords.models.prefix_tree import shared_at_targets
from firstwords.text.batches.inputs import Batch, Ints
from firstwords.text.tokenizer.tokenizer import Framing
from firstwords.training.protocols import ParameterGroup

from .head_loss import CrossEntropy, LossRule, head_loss, inclusion_probabilities, sampled_head_loss
from .masking import TargetHistory


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A pre-training objective. Its fields are the keys of a recipe's `objective` section.

    To write one, subclass it as a frozen, keyword-only dataclass, and train with
    `--set objective.kind=my_module:MyObjective`. Implement `examples`, which turns a batch of text
    into inputs, targets and weights; the loss is then the targets' weighted cross-entropy. For any
    other loss, or for extra parameters, also override `learner`. To vary masked or causal language
    modelling, subclass `Masked` or `Causal` instead.

    Attributes:
        feeds: The kinds of input that `examples` makes, which the architecture must support:
            `masked` (bidirectional attention), `causal`, `encoder-decoder`, or `gapped` (the
            masked tokens are removed from the encoder's input).
        framing: The special tokens around each input: `start`, `end` or `both`.
        rivals: The number of negatives for a sampled softmax, or None for the full softmax.
            It applies only to plain cross-entropy in training. With another loss, a run warns.
        rivals_exponent: Negatives are drawn by this power of their unigram frequencies.

    Examples:
        Mask every fourth token of a batch, from a random offset::

            @dataclass(frozen=True, kw_only=True)
            class EveryNth(Objective):
                n: int = 4  # the recipe's objective.n

                def examples(self, batch, model, rng, progress):
                    offsets = np.arange(len(batch.ids)) % self.n
                    is_target = batch.is_text & (offsets == rng.integers(self.n))
                    return Examples(
                        lengths=batch.lengths,
                        inputs=np.where(is_target, model.vocabulary.mask, batch.ids),
                        targets=batch.ids,
                        weights=(is_target / max(is_target.sum(), 1)).astype(np.float32),
                        causal=np.zeros(len(batch.lengths), dtype=bool),
                    )
    """

    feeds: ClassVar[frozenset[str]] = frozenset({"masked"})
    framing: ClassVar[Framing] = "both"
    rivals: Annotated[int, Field(ge=16)] | None = None
    rivals_exponent: Annotated[float, Field(ge=0, le=1)] = 0.5

    @property
    def methods(self) -> tuple[str, ...]:
        """The scoring methods that suit a model trained this way, the default first.

        A method reads particular outputs, so name only those that this objective trains. Scores by
        any other are meaningless, and nothing can detect that.

        - `pll`, `pll-word-l2r`, `holistic`: the output at a position predicts the token there.
        - `causal`: it predicts the next token, from the left context.
        - `mntp`: it predicts the next token, which is masked, from both sides.
        - `enc-dec`: the decoder predicts a token that is hidden from the encoder.

        Outputs that mean something else need a new `Method` in `evaluation/scoring/methods.py`.
        """
        return ("pll", "holistic")

    @property
    def counts_targets(self) -> bool:
        """Whether `examples` uses `Batch.times_targeted`, which is then kept across steps."""
        return False

    @abstractmethod
    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        """Turn one step's batch into the model's inputs, its targets and their loss weights.

        Args:
            batch: The whole step's uncorrupted sequences, concatenated without padding.
            model: The model in training, for its `tokenizer` and `vocabulary`. Do not run it
                here: on a GPU, this is called in another thread, a step ahead.
            rng: This step's generator. Draw from no other, or a resumed run will differ.
            progress: The fraction of training that is done, from 0 to 1.

        Returns:
            The examples. The output at a position predicts `targets` at that same position,
            wherever its weight is not zero. Weights that sum to 1 make the loss a mean. A shifted
            target must stay within its own sequence, which `batch.owners` tells.
        """

    def loss_rule(self, examples: Examples, device: torch.device) -> LossRule:
        """Return the loss as a function of the logits. By default it is weighted cross-entropy.

        A rule computes its own gradient, to save memory. Overriding `Learner.forward` is simpler.

        Args:
            examples: One micro-batch, with N targets.
            device: The device that the logits will be on.

        Returns:
            A function of a chunk's [n, V] logits, which it may overwrite, and of the chunk's slice
            of the N targets. It returns their summed loss, and that loss's [n, V] gradient.
        """
        return CrossEntropy(examples, device, self._z_loss)

    @property
    def _z_loss(self) -> float:
        return 0.0

    def learner(self, model: LanguageModel) -> "Learner":
        """Return the module that trains `model`. Override this to use a subclass of `Learner`."""
        return Learner(self, model)


class Learner(nn.Module):
    """The module that the training loop optimizes: a backbone, with whatever its loss needs.

    Subclass it and override `forward` for a loss of your own. Modules that you add are trained
    and saved in checkpoints, but only the backbone is exported.

    Attributes:
        objective: The objective whose examples it trains on.
        model: The language model in training.
        backbone: That model's network.
        history: How often each corpus token has been a target, if the objective counts that.
        shares: The [V] unigram frequencies of the corpus, for sampling negatives.
    """

    def __init__(self, objective: Objective, model: LanguageModel) -> None:
        super().__init__()
        self.objective, self.model = objective, model
        self.backbone = model.backbone
        self.history = TargetHistory() if objective.counts_targets else None
        self.shares = np.ones(model.vocabulary.size)

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> Examples:
        """Return `Objective.examples`, with the step's negatives if the softmax is sampled."""
        if self.history is not None:
            batch = self.history.with_counts(batch)
        examples = self.objective.examples(batch, self.model, rng, progress)
        if (probabilities := self._inclusion_probabilities) is None:
            return examples
        negatives = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
        return replace(examples, rivals=Negatives(negatives, self._log_inclusion))

    def forward(self, examples: Examples) -> Tensor:
        """Return the loss of one micro-batch, as a scalar.

        It must be a sum weighted by `examples.weights`, never a mean, because the losses of a
        step's micro-batches and processes are added up.
        """
        architecture = self.model.architecture
        # Common prefixes are computed once, unless that would give them the same dropout.
        if examples.causal.all() and "branching" in architecture.reads and not architecture.dropout:
            hidden = shared_at_targets(self.backbone, examples)
        else:
            hidden = self.backbone.at_targets(examples)  # [N, D]
        if examples.rivals:
            return sampled_head_loss(self.backbone, hidden, examples)
        return head_loss(self.backbone, hidden, self.objective.loss_rule(examples, hidden.device))

    @property
    def plain_rule(self) -> CrossEntropy | None:
        """The loss rule if the loss is only the targets' cross-entropy, or else None."""
        # An own rule may return ours for changed weights, so its result would prove nothing.
        has_own_rule = type(self.objective).loss_rule is not Objective.loss_rule
        if has_own_rule or type(self).forward is not Learner.forward:
            return None
        empty = Examples.unscored(np.zeros(0, np.int64), np.zeros(0, np.int64))
        return CrossEntropy(empty, torch.device("cpu"), self.objective._z_loss)

    @cached_property
    def _inclusion_probabilities(self) -> NDArray[np.float64] | None:
        """Each token's probability of being a negative, or None if the full softmax is used."""
        count = self.objective.rivals
        if count and count < len(self.shares) and can_sample(self):
            return inclusion_probabilities(self.shares, count, self.objective.rivals_exponent)
        return None

    @cached_property
    def _log_inclusion(self) -> NDArray[np.float64]:
        assert self._inclusion_probabilities is not None
        return np.log(self._inclusion_probabilities)

    def held_out_loss(self, examples: Examples) -> Tensor:
        """Return plain cross-entropy on these targets, whatever the training loss is."""
        hidden = self.backbone.at_targets(examples)
        return head_loss(self.backbone, hidden, CrossEntropy(examples, hidden.device))

    def parameter_groups(self) -> list[ParameterGroup]:
        """Return the parameters that have a learning rate of their own. Here, none does."""
        return []

    def commit_examples(self) -> None:
        """Called by the thread that made a step's examples, before it makes the next step's."""
        if self.history is not None:
            self.history.commit()

    def after_step(self, progress: float) -> None:
        """Called after each optimizer step, with the fraction of training that is done."""


def can_sample(learner: Learner) -> bool:
    """Return whether a sampled softmax can stand in for the learner's loss."""
    rule = learner.plain_rule
    return rule is not None and not rule.z_loss


def mean_weights(is_target: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the loss weights that make a weighted sum the mean over these targets."""
    return (is_target / max(int(is_target.sum()), 1)).astype(np.float32)


def masked_examples(
    lengths: Ints, inputs: Ints, targets: Ints, is_target: NDArray[np.bool_]
) -> Examples:
    """Return examples with bidirectional attention, whose loss is the mean over the targets."""
    examples = Examples.unscored(lengths, inputs)
    return replace(examples, targets=targets, weights=mean_weights(is_target))
