"""The look that the manual's figures share."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE = "#0072b2", "#d55e00"


def row_of_panels(count: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    with plt.rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        return plt.subplots(1, count, figsize=size, layout="constrained", **options)


def save(figure: Figure, file: Path) -> None:
    """Write an SVG whose text stays text, and whose bytes change only when the figure does."""
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(file, metadata={"Date": None})
