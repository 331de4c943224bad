"""The loss on tensors of fixed shapes, so that it can be compiled and replayed as a CUDA graph."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from firstwords.models.backbone import Backbone
from firstwords.models.examples import Examples
from firstwords.models.linear import linear
from firstwords.models.rows import Rows, pack_fixed_width, segment_attention_mask

from .objective import Learner

# Each new shape is recompiled, so shapes only grow, and by this factor more than is needed.
HEADROOM = 1.03
NO_TOKEN = -1


class StaticBatch(NamedTuple):
    """A micro-batch, packed into rows and padded to fixed shapes.

    The first four fields are [B, T], and the next three [N]. `at` has the targets' flat indices.
    Targets that are only padding have a weight of zero. A sampled softmax also has its [K]
    `negatives`, padded with `NO_TOKEN`, and every token's [V] log inclusion probability.
    """

    ids: Tensor
    positions: Tensor
    segment_ids: Tensor
    causal: Tensor
    at: Tensor
    targets: Tensor
    weights: Tensor
    negatives: Tensor | None = None
    log_inclusion: Tensor | None = None


class StaticLoss:
    """A learner's loss on fixed shapes, compiled by default. `options` go to `torch.compile`."""

    def __init__(
        self, learner: Learner, device: torch.device, compiled: bool = True, **options: Any
    ) -> None:
        self.learner, self.device = learner, device
        self._z_loss = rule.z_loss if (rule := learner.plain_rule) else 0.0
        # For each limit on a micro-batch's tokens, from T to (B, N).
        self._shapes: dict[int, dict[int, tuple[int, int]]] = {}
        self._negatives = 0  # K
        self._compiled_shapes: set[object] = set()
        options = options or {"mode": "reduce-overhead" if device.type == "cuda" else "default"}
        self._compiled = None
        if compiled:
            self._compiled = torch.compile(self._plain_loss, dynamic=False, **options)

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Return whether this class computes the same loss as the learner."""
        is_plain = bool(learner.plain_rule) and learner.objective.feeds <= {"masked", "causal"}
        return is_plain and _passes_trial(learner)

    def must_compile(self, packed: StaticBatch) -> bool:
        """Say whether no batch of this shape has been met before."""
        return bool(self._compiled) and _shape_of(packed) not in self._compiled_shapes

    def stop_compiling(self) -> None:
        self._compiled = None

    def pack(self, examples: Examples, max_tokens: int = 0) -> StaticBatch:
        """Pack and pad the examples on the host. For CUDA they are pinned, so no copy blocks.

        Shapes start afresh when `max_tokens` is lowered, or else no memory would be saved.
        """
        longest, shapes = int(examples.lengths.max()), self._shapes.setdefault(max_tokens, {})
        # Never shorter than before, or a batch without a long input would need its own graph.
        length = max([2 ** (longest - 1).bit_length(), *shapes])
        flat_indices, grids = pack_fixed_width(examples, length)
        scored = np.flatnonzero(examples.weights)
        rows, count = shapes.get(length, (0, 0))
        if len(grids[0]) > rows or len(scored) > count or not rows:
            rows = max(rows, int(HEADROOM * len(grids[0])) + 1)
            count = max(count, 128 * (int(HEADROOM**2 * len(scored)) // 128 + 1))
            shapes[length] = rows, count
        per_target = (flat_indices[scored], examples.targets[scored], examples.weights[scored])
        arrays = [
            *(np.pad(grid, ((0, rows - len(grid)), (0, 0))) for grid in grids),
            *(np.pad(values, (0, count - len(values))) for values in per_target),
        ]
        if examples.rivals:
            drawn, log_inclusion = examples.rivals
            if len(drawn) > self._negatives:
                # Their number varies from step to step, with a variance below its mean.
                self._negatives = 64 * math.ceil((len(drawn) + 8 * len(drawn) ** 0.5) / 64)
            negatives = np.pad(drawn, (0, self._negatives - len(drawn)), constant_values=NO_TOKEN)
            arrays += [negatives, log_inclusion.astype(np.float32)]
        tensors = map(torch.from_numpy, arrays)
        return StaticBatch(*(t.pin_memory() if self.device.type == "cuda" else t for t in tensors))

    def clear_gradients(self) -> None:
        """Zero the gradients in buffers of their own, as a replay overwrites its outputs."""
        parameters = [p for p in self.learner.parameters() if p.requires_grad]
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.empty_like(parameter)
        torch._foreach_zero_([p.grad for p in parameters if p.grad is not None])

    def __call__(self, packed: StaticBatch) -> Tensor:
        parts = [part.to(self.device, non_blocking=True) for part in packed if part is not None]
        if not self._compiled:
            return self._plain_loss(*parts)
        self._compiled_shapes.add(_shape_of(packed))
        torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(recompile_limit=64):
            return self._compiled(*parts)

    def _plain_loss(self, *parts: Tensor) -> Tensor:
        ids, positions, segment_ids, causal, at, targets, weights, *sample = parts
        backbone = self.learner.backbone
        features = backbone.head(backbone(_rows(ids, positions, segment_ids, causal), at))
        if sample:
            return (_sampled_losses(backbone, features, targets, *sample) * weights).sum()
        logits = linear(features, *backbone.projection()).float()  # [N, V]
        losses = F.cross_entropy(logits, targets, reduction="none")
        if self._z_loss:
            losses = losses + self._z_loss * logits.logsumexp(-1) ** 2
        return (losses * weights).sum()


def _shape_of(packed: StaticBatch) -> object:
    return tuple(part.shape for part in packed if part is not None)


def _rows(ids: Tensor, positions: Tensor, segment_ids: Tensor, causal: Tensor) -> Rows:
    """Return [B, T] grids as a backbone's input, whose tokens include the padding."""
    flat_indices = torch.arange(ids.numel(), device=ids.device)
    mask = segment_attention_mask(segment_ids, causal)
    return Rows(ids.flatten(), positions.flatten(), flat_indices, mask)


def _sampled_losses(
    backbone: Backbone, features: Tensor, targets: Tensor, negatives: Tensor, log_inclusion: Tensor
) -> Tensor:
    """Return the [N] losses of `sampled_head_loss`, in which each target has its own column."""
    ids, sizes = torch.cat([negatives.clamp(min=0), targets]), [len(negatives), len(targets)]
    vectors, bias = backbone.projection_onto(ids)
    bias = -log_inclusion[ids] + (0 if bias is None else bias)
    (shared, own), (shared_bias, own_bias) = vectors.split(sizes), bias.split(sizes)
    own_logits = ((features * own).sum(-1) + own_bias).float()  # [N]
    logits = linear(features, shared, shared_bias).float()  # [N, K]
    is_left_out = (negatives == targets[:, None]) | (negatives == NO_TOKEN)
    logits = torch.cat([own_logits[:, None], logits.masked_fill(is_left_out, -torch.inf)], 1)
    return logits.logsumexp(-1) - own_logits


def _passes_trial(learner: Learner) -> bool:
    """Try a few short sequences, for what only a user's own network can get wrong.

    Its states must not depend on padding, and all its parameters must have a gradient, since the
    compiled step would give the others zeros, and so decay them.
    """
    lengths, backbone, was_training = np.array([4, 1, 2]), learner.backbone, learner.training
    examples = replace(
        Examples.unscored(lengths, np.resize(learner.model.tokenizer.ordinary_ids, lengths.sum())),
        weights=np.ones(lengths.sum(), np.float32),
        causal=np.full(len(lengths), "masked" not in learner.objective.feeds),
    )
    flat_indices, grids = pack_fixed_width(examples, 16)
    at, *parts = (torch.from_numpy(each).to(backbone.device) for each in (flat_indices, *grids))
    parameters = [p for p in learner.parameters() if p.requires_grad]
    learner.eval()
    with torch.enable_grad():
        padded, plain = backbone(_rows(*parts), at), backbone.at_targets(examples)
        gradients = torch.autograd.grad(learner(examples), parameters, allow_unused=True)
    learner.train(was_training)
    uses_all = all(gradient is not None for gradient in gradients)
    return uses_all and torch.allclose(padded, plain, rtol=1e-3, atol=1e-4)
