"""Chooses the text that training never sees."""

import numpy as np
from numpy.typing import NDArray


def choose_held_out(
    documents: NDArray[np.int32], sizes: NDArray[np.int32], share: float
) -> NDArray[np.bool_]:
    """Mark whole documents that make up about `share` of the text, given each sentence's size.

    The choice ignores the run's seed, so that runs on one corpus can be compared. When every
    document is far too large, as in a file without blank lines, the corpus's end is held out.
    """
    document_sizes = np.bincount(documents, weights=sizes)
    wanted = share * document_sizes.sum()
    candidates = np.random.default_rng(0).permutation(len(document_sizes))
    candidates = candidates[document_sizes[candidates] <= 2 * wanted]
    reached = np.cumsum(document_sizes[candidates])
    chosen = candidates[: np.searchsorted(reached, wanted) + 1]
    if len(chosen) < len(document_sizes) and document_sizes[chosen].sum() >= wanted / 2:
        return np.isin(documents, chosen)
    return np.cumsum(sizes[::-1])[::-1] <= wanted
