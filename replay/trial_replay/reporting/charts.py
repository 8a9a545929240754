"""Plots as SVG paths, in pixels. templates/parts.html draws them, and style.css colours them."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trial_replay.numerics.arrays import Floats
from trial_replay.reporting.thinning import extremes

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
    value: float
    label: str
    note: str = ""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[Tick]
    title: str = ""


def axis(low: float, high: float, steps: int, title: str = "", *, whole: bool = False) -> Axis:
    """From low to high, with ticks at round numbers that are at most `steps` steps apart."""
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


@dataclass(frozen=True)
class Text:
    x: float
    y: float
    words: str


@dataclass
class Plot:
    description: str
    frame: Frame
    x: Axis
    y: Axis
    paths: list[tuple[str, str]] = field(default_factory=list)
    """Each one's CSS classes and outline, from back to front."""
    texts: list[Text] = field(default_factory=list)

    def across(self, x: ArrayLike) -> Floats:
        return _scaled(x, self.x, self.frame.left, self.frame.width - self.frame.right)

    def up(self, y: ArrayLike) -> Floats:
        return _scaled(y, self.y, self.frame.height - self.frame.bottom, self.frame.top)

    @property
    def buckets(self) -> int:
        return int((self.frame.width - self.frame.left - self.frame.right) / PIXELS_A_BUCKET)

    def line(self, x: ArrayLike, y: ArrayLike, style: str) -> None:
        """Broken wherever y is NaN."""
        points = self._points(x, y)
        pieces = np.split(points, np.flatnonzero(np.isnan(points[:, 1])))
        pieces = [piece[~np.isnan(piece[:, 1])] for piece in pieces]
        self.paths.append((f"line {style}", "".join(map(_outline, pieces))))

    def band(self, x: ArrayLike, low: ArrayLike, high: ArrayLike, style: str) -> None:
        points = np.concatenate([self._points(x, low), self._points(x, high)[::-1]])
        self.paths.append((f"band {style}", _outline(points[~np.isnan(points[:, 1])])))

    def shade(self, spans: list[tuple[float, float]], style: str, *, above: bool = False) -> None:
        """Stretches of x, behind the plot or as a bar above it. Even the narrowest can be seen."""
        top, bottom = self.up([self.y.high, self.y.low])
        if above:
            top, bottom = top - 4, top - 1
        outline = "".join(
            f"M{start:g} {top:g}H{max(end, start + 2):g}V{bottom:g}H{start:g}z"
            for start, end in self.across(spans)
        )
        self.paths.append((f"shade {style}", outline))

    def scatter(self, x: ArrayLike, y: ArrayLike, shape: Shape, style: str) -> None:
        places = zip(self.across(x).tolist(), self.up(y).tolist(), strict=True)
        outline = "".join(f"M{across:g} {up:g}{_OUTLINES[shape]}" for across, up in places)
        self.paths.append((f"{shape} {style}", outline))

    def write(self, x: float, y: float, words: str) -> None:
        self.texts.append(Text(float(self.across(x)), float(self.up(y)), words))

    def _points(self, x: ArrayLike, y: ArrayLike) -> Floats:
        xs, ys = np.broadcast_arrays(x, y)
        kept = extremes(ys, self.buckets)
        return np.column_stack([self.across(xs[kept]), self.up(ys[kept])])


def _scaled(values: ArrayLike, along: Axis, start: float, end: float) -> Floats:
    """A value beyond the axis is drawn at its end."""
    ends = (along.low, along.high)
    return np.asarray(np.interp(np.asarray(values), ends, (start, end)).round(1))


def _outline(points: Floats) -> str:
    if not len(points):
        return ""
    steps = np.diff(points, axis=0).round(1).tolist() or [[0, 0]]
    moves = " ".join(f"{across:g} {up:g}" for across, up in steps).replace(" -", "-")
    return f"M{points[0, 0]:g} {points[0, 1]:g}l{moves}"
