"""A linear-chain CRF over BIO tags. Tag 0 is O; role r, from 1, has B at 2r - 1 and I at 2r."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from firstwords.finetuning.readers.items import Span, bio_spans

from .tree_crf import IMPOSSIBLE, Arguments


class BioCrf(nn.Module):
    """Emissions are [P, n, tags]. An I follows only its own B or I."""

    def __init__(self, roles: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(2 * roles + 1, 2 * roles + 1))

    def log_partitions(
        self, emissions: Tensor, lengths: Tensor, gold: Sequence[Arguments]
    ) -> tuple[Tensor, Tensor]:
        """Over all paths, and of the gold one."""
        totals, transitions = self._constrained(emissions)
        # A matrix product does the sum over the earlier tag far faster than logsumexp.
        factors = transitions.exp()
        for word, emitted in enumerate(emissions.unbind(1)[1:], 1):
            peak = totals.detach().amax(1, keepdim=True)
            arriving = ((totals - peak).exp() @ factors).clamp(min=1e-30).log() + peak
            totals = torch.where((word < lengths)[:, None], arriving + emitted, totals)
        tags = torch.zeros(emissions.shape[:2], dtype=torch.long)
        for row, arguments in enumerate(gold):
            for start, end, role in arguments:
                tags[row, start:end], tags[row, start] = 2 * role, 2 * role - 1
        tags = tags.to(emissions.device)
        real = torch.arange(tags.shape[1], device=tags.device) < lengths[:, None]
        emitted = (emissions.gather(2, tags[..., None])[..., 0] * real).sum(1)
        moved = (transitions[tags[:, :-1], tags[:, 1:]] * real[:, 1:]).sum(1)
        return totals.logsumexp(1), emitted + moved

    @torch.no_grad()
    def best(self, emissions: Tensor, lengths: Tensor, labels: Sequence[str]) -> list[list[Span]]:
        totals, transitions = self._constrained(emissions)
        before = torch.zeros_like(emissions, dtype=torch.long)
        for word in range(1, emissions.shape[1]):
            going = word < lengths
            arriving, before[going, word] = (totals[going, None, :] + transitions.T).max(2)
            totals[going] = arriving + emissions[going, word]
        names = ["O", *(f"{mark}-{label}" for label in labels for mark in "BI")]
        found = []
        rows = zip(totals.argmax(1).tolist(), lengths.tolist(), before.cpu().numpy(), strict=True)
        for last, length, sources in rows:
            tags = [last]
            for word in range(length - 1, 0, -1):
                tags.append(sources[word, tags[-1]])
            found.append(bio_spans([names[tag] for tag in reversed(tags)]))
        return found

    def _constrained(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        """The first word's scores, and the transitions."""
        tags = torch.arange(len(self.transitions), device=emissions.device)
        is_inside = (tags % 2 == 0) & (tags > 0)
        forbidden = is_inside & ((tags[:, None] + 1) // 2 != tags // 2)
        return (
            emissions[:, 0].masked_fill(is_inside, IMPOSSIBLE),
            self.transitions.masked_fill(forbidden, IMPOSSIBLE),
        )
