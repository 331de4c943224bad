"""The kinds of figure that reports contain, drawn with Matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from .page import printable

# Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
DASHES, MARKERS = ("-", "--", ":"), "os^"
MAX_SERIES = len(COLOURS) * len(DASHES)
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e6ec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "svg.fonttype": "none",  # a browser has the fonts for any script
    "svg.hashsalt": "firstwords",
    "pdf.fonttype": 42,
    "text.parse_math": False,  # labels are users' text
}
Curve = tuple[Sequence[float], Sequence[float]]


class Point(NamedTuple):
    """One row of an interval plot: an estimate, its interval, and the value for each seed."""

    label: str
    value: float
    interval: tuple[float, float] | None = None
    seeds: Sequence[float] = ()


class Dot(NamedTuple):
    """One score in a dot plot, with its interval and the score of guessing."""

    value: float
    interval: tuple[float, float] | None = None
    chance: float | None = None


class Mean(NamedTuple):
    """One point of a line, with its interval."""

    x: float
    y: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Figure:
    """A figure that is drawn when it is first needed. Its `height` is in inches."""

    name: str
    caption: str
    draw: Callable[[Axes], object]
    height: float = 3.0

    @cached_property
    def svg(self) -> bytes:
        return self.rendered("svg")

    def rendered(self, kind: str) -> bytes:
        """Return the figure as `svg` or `pdf`, undated so that the bytes are reproducible."""
        out, undated = io.BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            self._drawn.savefig(out, format=kind, metadata=undated.get(kind), dpi=150)
        return out.getvalue()

    @cached_property
    def _drawn(self) -> matplotlib.figure.Figure:
        figure = matplotlib.figure.Figure(figsize=(5.2, self.height), layout="constrained")
        self.draw(figure.add_subplot())
        return figure


def curves(
    name: str, caption: str, series: Mapping[str, Sequence[Curve]], x: str, y: str
) -> Figure:
    """Make a line plot, in which each series has one colour and a curve for each seed."""

    def draw(axes: Axes) -> None:
        for number, seeds in enumerate(series.values()):
            for xs, ys in seeds:
                axes.plot(
                    xs, ys, **_style(number), linewidth=1.2, marker="." if len(xs) < 12 else ""
                )
        axes.set(xlabel=printable(x), ylabel=printable(y))
        axes.grid()
        if axes.get_xlim()[1] > 5000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _legend(axes, [Line2D([], [], **_style(n)) for n in range(len(series))], list(series))

    return Figure(name, caption, draw, 2.8 + _legend_height(list(series)))


def means(
    name: str,
    caption: str,
    series: Mapping[str, Sequence[Mean]],
    x: str,
    y: str,
    categories: Sequence[str] = (),
    zero: bool = False,
) -> Figure:
    """Make a line plot with error bars, over `categories` or else over a logarithmic axis."""

    def draw(axes: Axes) -> None:
        for number, points in enumerate(series.values()):
            # The series are set a little apart, so that their bars do not hide each other.
            nudge = (number - (len(series) - 1) / 2) * min(0.07, 0.5 / len(series))
            xs = [p.x + nudge if categories else max(p.x, 1) * math.exp(nudge) for p in points]
            style = _style(number)
            axes.plot(xs, [p.y for p in points], **style, linewidth=1.2, marker="o", markersize=3)
            for at, point in zip(xs, points, strict=True):
                if point.interval:
                    axes.plot([at, at], point.interval, color=style["color"], linewidth=0.9)
        if zero:
            axes.axhline(0, color="#4d5666", linewidth=0.8)
        if categories:
            labels = [textwrap.shorten(printable(c), 24, placeholder="...") for c in categories]
            is_crowded = len(labels) * max(map(len, labels)) > 60
            slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
            axes.set_xticks(range(len(labels)), labels, **slant)
        else:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel=printable(x), ylabel=printable(y))
        axes.grid()
        _legend(axes, [Line2D([], [], **_style(n)) for n in range(len(series))], list(series))

    return Figure(name, caption, draw, 3.0 + _legend_height(list(series)))


def intervals(
    name: str, caption: str, points: Sequence[Point], x: str, zero: bool = False
) -> Figure:
    """Make a forest plot, with a row for each point and, if `zero`, a line at zero."""
    labels = [_wrapped(point.label) for point in points]

    def draw(axes: Axes) -> None:
        for row, point in enumerate(points):
            if point.interval:
                axes.plot(point.interval, [row, row], color=COLOURS[0], linewidth=1.5)
            if point.seeds[1:]:
                axes.plot(point.seeds, [row] * len(point.seeds), "|", color="#4d5666", markersize=9)
        axes.plot([point.value for point in points], range(len(points)), "o", color=COLOURS[0])
        if zero:
            axes.axvline(0, color="#4d5666", linewidth=0.8)
        _label_rows(axes, labels, x)

    return Figure(name, caption, draw, _rows_height(labels))


def dots(name: str, caption: str, series: Mapping[str, Mapping[str, Dot]], x: str) -> Figure:
    """Make a dot plot, with a row for each key of the series and a colour for each series."""
    first = {key: dot for values in series.values() for key, dot in values.items()}
    rows = {key: row for row, key in enumerate(first)}
    labels = [_wrapped(key.replace("_", " ")) for key in rows]

    def draw(axes: Axes) -> None:
        handles = []
        for number, values in enumerate(series.values()):
            nudge = (number - (len(series) - 1) / 2) * min(0.2, 0.7 / len(series))
            xs, ys = [dot.value for dot in values.values()], [rows[key] + nudge for key in values]
            colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number // len(COLOURS)]
            handles += axes.plot(xs, ys, marker, color=colour, markersize=4, alpha=0.8)
            bars = [
                (y, *d.interval) for y, d in zip(ys, values.values(), strict=True) if d.interval
            ]
            axes.hlines(*np.reshape(bars, (-1, 3)).T, color=colour, linewidth=0.9)
        # A line in steps, since the rows may differ in their number of candidates.
        chances = np.repeat([dot.chance or np.nan for dot in first.values()], 2)
        edges = np.add.outer(range(len(rows)), [-0.5, 0.5]).ravel()
        axes.plot(chances, edges, "--", color="#4d5666", linewidth=0.8)
        _label_rows(axes, labels, x)
        _legend(axes, handles, list(series))

    return Figure(name, caption, draw, _rows_height(labels) + _legend_height(list(series)))


def heat_map(name: str, caption: str, weights: Any) -> Figure:
    """Make a heat map of [layers, earlier outputs] weights."""

    def draw(axes: Axes) -> None:
        limit, (layers, sources) = np.nanmax(np.abs(weights)), weights.shape
        edges = (-0.5, sources - 0.5, layers + 0.5, 0.5)
        image = axes.imshow(weights, "RdBu_r", aspect="auto", interpolation="none", extent=edges)
        image.set_clim(-limit, limit)
        axes.set(xlabel="earlier output (0: the embeddings)", ylabel="layer that reads it")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.figure.colorbar(image, label="weight")

    return Figure(name, caption, draw)


def _style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number // len(COLOURS)]}


def _wrapped(label: str) -> str:
    return textwrap.fill(printable(label), 34, max_lines=3, placeholder="...")


def _rows_height(labels: Sequence[str]) -> float:
    return 0.8 + len(labels) * (0.22 + 0.13 * max(label.count("\n") for label in labels))


def _label_rows(axes: Axes, labels: Sequence[str], x: str) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=printable(x), ylim=(len(labels) - 0.4, -0.6))
    axes.grid()


def _legend_columns(labels: Sequence[str]) -> int:
    return max(min(70 // (max(map(len, labels)) + 8), len(labels)), 1)


def _legend_height(labels: Sequence[str]) -> float:
    return 0.1 + 0.2 * math.ceil(len(labels) / _legend_columns(labels)) if labels[1:] else 0


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend below the plot, if there is more than one series."""
    if labels[1:]:
        short = [textwrap.shorten(printable(label), 75, placeholder="...") for label in labels]
        axes.figure.legend(handles, short, loc="outside lower left", ncols=_legend_columns(labels))
