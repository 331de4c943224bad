"""A table of embeddings of which only the rows that training reads are parameters."""

import numpy as np
import torch
from torch import Tensor, nn

from .features import Ints


class SeenRows(nn.Module):
    """Stands in for a multilingual model's table, which is most of its weights.

    The other rows would get no gradient, so all that they miss is weight decay. They then need no
    memory in the optimizer, and no room in a checkpoint.

    Attributes:
        weight: The whole [V, D] table, as it was pre-trained.
        slots: Each token's row in `seen`, or -1: [V].
    """

    weight: Tensor
    slots: Tensor

    def __init__(self, table: nn.Embedding, ids: Ints) -> None:
        super().__init__()
        weight, seen = table.weight.detach(), torch.from_numpy(np.unique(ids)).long()
        slots = torch.full((len(weight),), -1).index_put_((seen,), torch.arange(len(seen)))
        self.register_buffer("weight", weight, persistent=False)
        self.register_buffer("slots", slots, persistent=False)
        self.seen = nn.Embedding(len(seen), weight.shape[1], _weight=weight[seen])

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        return torch.where(slots[:, None] >= 0, self.seen(slots.clamp(min=0)), self.weight[ids])

    @torch.no_grad()
    def whole(self) -> nn.Embedding:
        """Return the whole table, with the rows as they have been trained."""
        self.weight[self.slots >= 0] = self.seen.weight
        return nn.Embedding(len(self.weight), self.weight.shape[1], _weight=self.weight)
