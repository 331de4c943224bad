"""Sums and maxima over the paths of a linear-chain CRF (Lafferty et al., 2001).

Emissions are [B, T, C] for C tags, `transitions[a, b]` scores tag b after tag a, and `lengths` is
[B]. What lies past a row's length has no effect.
"""

import torch
from torch import Tensor


def log_partition(emissions: Tensor, transitions: Tensor, lengths: Tensor) -> Tensor:
    """Return the [B] log-sums over all paths, by the forward algorithm."""
    # A matrix product does the sum over the earlier tag far faster than logsumexp.
    (alpha, *later), factors = emissions.unbind(1), transitions.exp()
    for word, emitted in enumerate(later, 1):
        peak = alpha.detach().amax(1, keepdim=True)
        arriving = ((alpha - peak).exp() @ factors).clamp(min=1e-30).log() + peak
        alpha = torch.where((word < lengths)[:, None], arriving + emitted, alpha)
    return alpha.logsumexp(1)


def path_score(emissions: Tensor, transitions: Tensor, lengths: Tensor, tags: Tensor) -> Tensor:
    """Return the [B] scores of the paths `tags`, which are [B, T]."""
    mask = torch.arange(tags.shape[1], device=tags.device) < lengths[:, None]
    emitted = (emissions.gather(2, tags[..., None])[..., 0] * mask).sum(1)
    return emitted + (transitions[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum(1)


def max_marginals(emissions: Tensor, transitions: Tensor, lengths: Tensor) -> Tensor:
    """Return the score of the best path through each word and tag, minus that of the best of all.

    Each word's highest tag is then on the Viterbi path, so the result can serve as logits.
    """
    columns = emissions.unbind(1)
    before, after = [columns[0]], [torch.zeros_like(columns[0])]
    for emitted in columns[1:]:
        before.append((before[-1][:, :, None] + transitions).amax(1) + emitted)
    for word in range(len(columns) - 1, 0, -1):
        rest = ((after[-1] + columns[word])[:, None, :] + transitions).amax(2)
        after.append(rest * (word < lengths)[:, None])
    scores = torch.stack(before, 1) + torch.stack(after[::-1], 1)
    return scores - scores.amax(2, keepdim=True)
