"""Plots as SVG paths, in pixels. templates/parts.html draws them, and style.css colours them.

Long series are thinned to their extremes and never averaged, so a lone spike is still drawn.
"""

# By hand, since matplotlib adds 0.5 s to a report of 4 arms and 2.8 s to one of 32, with SVG over four
# times the size and inline styles that the page's CSP refuses. svg.py has no axes, and adds 0.08 s.

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trial_replay.numerics.arrays import Bools, Floats, Ints

Shape = Literal["dot", "cross", "ring", "square"]
_OUTLINES: dict[Shape, str] = {
    "dot": "h0",
    "square": "m-2-2h4v4h-4z",
    "cross": "m-2-2l4 4m0-4l-4 4",
    "ring": "m-2 0a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
}
PIXELS_A_BUCKET = 1.5


@dataclass(frozen=True)
class Tick:
    """A mark on an axis. `note` is a second line under its label."""

    value: float
    label: str
    note: str = ""


@dataclass(frozen=True)
class Axis:
    """The range that an axis spans, with its ticks."""

    low: float
    high: float
    ticks: list[Tick]
    title: str = ""


def axis(low: float, high: float, steps: int, title: str = "", *, whole: bool = False) -> Axis:
    """Return an axis with at most `steps` steps between round ticks: whole numbers if `whole`."""
    if not high > low:
        high = low + max(1, abs(low) / 10)
    rough = max((high - low) / steps, whole)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * (1 - 1e-9))
    multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    ticks = [Tick(each * step, _label(each * step, step)) for each in multiples]
    return Axis(low, high, ticks, title)


def _label(value: float, step: float) -> str:
    if value == 0:
        return "0"
    if not 1e-5 <= step <= 1e8:
        text = f"{value:.4g}"
    elif step >= 1000 and abs(value) >= 1e6:
        text = f"{value / 1e6:g}M"
    elif step >= 10_000:
        text = f"{value / 1000:g}k"
    else:
        text = f"{value:,.{max(-math.floor(math.log10(step) + 1e-9), 0)}f}"
    return text.replace("-", "−")


@dataclass(frozen=True)
class Frame:
    """A plot's whole size, and the margins that hold its labels."""

    width: int
    height: int
    left: int = 36
    bottom: int = 20
    right: int = 14
    top: int = 6


@dataclass
class Plot:
    """One plot, built up in layers. Methods take data coordinates, and CSS classes as `style`."""

    description: str
    frame: Frame
    x: Axis
    y: Axis
    paths: list[tuple[str, str]] = field(default_factory=list)
    """Each one's CSS classes and outline, from back to front."""
    labels: list[tuple[float, float, str]] = field(default_factory=list)
    """Each one's x, y and words."""

    def x_pixel(self, x: ArrayLike) -> Floats:
        """Return where values fall, in pixels from the left."""
        return _scaled(x, self.x, self.frame.left, self.frame.width - self.frame.right)

    def y_pixel(self, y: ArrayLike) -> Floats:
        """Return where values fall, in pixels from the top."""
        return _scaled(y, self.y, self.frame.height - self.frame.bottom, self.frame.top)

    def line(self, x: ArrayLike, y: ArrayLike, style: str) -> None:
        """Add a line, broken wherever y is NaN."""
        points = self._points(x, y)
        pieces = np.split(points, np.flatnonzero(np.isnan(points[:, 1])))
        pieces = [piece[~np.isnan(piece[:, 1])] for piece in pieces]
        self.paths.append((f"line {style}", "".join(map(_outline, pieces))))

    def band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, style: str) -> None:
        """Add a filled band between two lines."""
        points = np.concatenate([self._points(x, low), self._points(x, high)[::-1]])
        self.paths.append((f"band {style}", _outline(points[~np.isnan(points[:, 1])])))

    def shade(self, spans: list[tuple[float, float]], style: str, *, above: bool = False) -> None:
        """Shade ranges of x, behind the plot or as a bar above it, each at least 2 pixels wide."""
        top, bottom = self.y_pixel([self.y.high, self.y.low])
        if above:
            top, bottom = top - 4, top - 1
        outline = "".join(
            f"M{start:g} {top:g}H{max(end, start + 2):g}V{bottom:g}H{start:g}z"
            for start, end in self.x_pixel(spans)
        )
        self.paths.append((f"shade {style}", outline))

    def scatter(self, x: ArrayLike, y: ArrayLike, shape: Shape, style: str) -> None:
        """Add a marker at each point."""
        places = zip(self.x_pixel(x).tolist(), self.y_pixel(y).tolist(), strict=True)
        outline = "".join(f"M{right:g} {down:g}{_OUTLINES[shape]}" for right, down in places)
        self.paths.append((f"{shape} {style}", outline))

    def _points(self, x: ArrayLike, y: ArrayLike) -> Floats:
        xs, ys = np.broadcast_arrays(x, y)
        width = self.frame.width - self.frame.left - self.frame.right
        kept = extremes(ys, int(width / PIXELS_A_BUCKET))
        return np.column_stack([self.x_pixel(xs[kept]), self.y_pixel(ys[kept])])


def _scaled(values: ArrayLike, along: Axis, start: float, end: float) -> Floats:
    """A value beyond the axis is drawn at its end."""
    ends = (along.low, along.high)
    return np.asarray(np.interp(np.asarray(values), ends, (start, end)).round(1))


def _outline(points: Floats) -> str:
    if not len(points):
        return ""
    steps = np.diff(points, axis=0).round(1).tolist() or [[0, 0]]
    moves = " ".join(f"{right:g} {down:g}" for right, down in steps).replace(" -", "-")
    return f"M{points[0, 0]:g} {points[0, 1]:g}l{moves}"


def extremes(values: Floats, buckets: int) -> Ints:
    """Return the indices of both ends, and of the least and greatest value in each equal bucket."""
    size = len(values)
    if size <= 2 * buckets:
        return np.arange(size)
    run = -(-size // buckets)
    runs = np.pad(values, (0, -size % run), "edge").reshape(-1, run)
    starts, unknown = np.arange(0, size, run), np.isnan(runs)
    least = np.where(unknown, np.inf, runs).argmin(1)
    greatest = np.where(unknown, -np.inf, runs).argmax(1)
    return np.unique(np.concatenate([[0, size - 1], starts + least, starts + greatest]))


def stretches(chosen: Bools, buckets: int) -> list[tuple[int, int]]:
    """Return the first and last index of each run of True, closing gaps under a bucket wide."""
    places = np.flatnonzero(chosen)
    if not len(places):
        return []
    breaks = np.flatnonzero(np.diff(places) > max(len(chosen) / buckets, 1))
    firsts, lasts = places[np.append(0, breaks + 1)], places[np.append(breaks, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))
