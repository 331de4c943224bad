"""The loss on tensors of fixed shapes, so that it can be compiled and replayed as a CUDA graph."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from firstwords.models.examples import Examples
from firstwords.models.rows import Rows, pack_fixed_width, segment_attention_mask

from .objective import Learner

# Each new shape is recompiled, so shapes only grow, and by this factor more than is needed.
HEADROOM = 1.03


class StaticBatch(NamedTuple):
    """A micro-batch, packed into rows and padded to fixed shapes.

    The first four fields are [B, T], and the rest [N]. `at` has the targets' flat indices. Targets
    that are only padding have a weight of zero.
    """

    ids: Tensor
    positions: Tensor
    segment_ids: Tensor
    causal: Tensor
    at: Tensor
    targets: Tensor
    weights: Tensor


class StaticLoss:
    """A learner's compiled loss, always with the full softmax. `options` go to `torch.compile`."""

    def __init__(self, learner: Learner, device: torch.device, **options: Any) -> None:
        self.learner, self.device = learner, device
        self._z_loss = rule.z_loss if (rule := learner.plain_rule) else 0.0
        self._shapes: dict[int, tuple[int, int]] = {}  # from T to (B, N)
        options = options or {"mode": "reduce-overhead" if device.type == "cuda" else "default"}
        self._loss = torch.compile(self._plain_loss, dynamic=False, **options)

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Return whether this class computes the same loss as the learner."""
        return bool(learner.plain_rule) and learner.objective.feeds <= {"masked", "causal"}

    def pack(self, examples: Examples) -> StaticBatch:
        """Pack and pad the examples on the host. For CUDA they are pinned, so no copy blocks."""
        longest = int(examples.lengths.max())
        # Never shorter than before, or a batch without a long input would need its own graph.
        length = max([2 ** (longest - 1).bit_length(), *self._shapes])
        flat_indices, grids = pack_fixed_width(examples, length)
        scored = np.flatnonzero(examples.weights)
        rows, count = self._shapes.get(length, (0, 0))
        if len(grids[0]) > rows or len(scored) > count or not rows:
            rows = max(rows, int(HEADROOM * len(grids[0])) + 1)
            count = max(count, 128 * (int(HEADROOM**2 * len(scored)) // 128 + 1))
            self._shapes[length] = rows, count
        per_target = (flat_indices[scored], examples.targets[scored], examples.weights[scored])
        arrays = [
            *(np.pad(grid, ((0, rows - len(grid)), (0, 0))) for grid in grids),
            *(np.pad(values, (0, count - len(values))) for values in per_target),
        ]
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
        torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(recompile_limit=64):
            return self._loss(*(part.to(self.device, non_blocking=True) for part in packed))

    def _plain_loss(self, *parts: Tensor) -> Tensor:
        ids, positions, segment_ids, causal, at, targets, weights = parts
        flat_indices = torch.arange(ids.numel(), device=ids.device)
        mask = segment_attention_mask(segment_ids, causal)
        rows = Rows(ids.flatten(), positions.flatten(), flat_indices, mask)
        backbone = self.learner.backbone
        logits = backbone.logits(backbone(rows, at)).float()  # [N, V]
        losses = F.cross_entropy(logits, targets, reduction="none")
        if self._z_loss:
            losses = losses + self._z_loss * logits.logsumexp(-1) ** 2
        return (losses * weights).sum()
