"""The numbers behind a line chart, which plot.svg draws as SVG, and a confusion matrix as a picture."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN = 460, 260, 56, 38, 12
MOST_POINTS = 500
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#999933")  # Okabe and Ito's
PICTURE_SIDE = 1000


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    spreads: Sequence[float] = ()  # a band reaches so far above and below each point
    is_joined: bool = True

    @classmethod
    def of(cls, name: str, rows: Sequence[Mapping[str, float]], across: str, up: str) -> "Series":
        return cls(name, [(row[across], row[up]) for row in rows if up in row and across in row])


def _axis(
    values: Sequence[float], start: float, end: float, log: bool
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """A function from values to positions, and the positions and labels of about five round ticks."""
    warp: Callable[[float], float] = math.log10 if log else float
    low, high = warp(min(values)), warp(max(values))
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) <= 6)
    step = max(step, 1) if log else step
    ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]

    def place(warped: float) -> float:
        return round(start + (end - start) * (warped - low) / (high - low), 1)

    return lambda value: place(warp(value)), [(place(tick), f"{10.0**tick if log else tick:,.6g}") for tick in ticks]


def line_chart(title: str, across: str, series: Sequence[Series], log_x: bool = False) -> dict[str, Any] | None:
    """None, if there is nothing to draw."""
    lines = []
    for own in series:
        points = [
            (*point, spread)
            for point, spread in zip(own.points, own.spreads or repeat(0.0), strict=False)
            if math.isfinite(point[1])
        ]
        lines += [(own, [*points[:: -(-len(points) // MOST_POINTS)], points[-1]])] if points else []
    if not lines:
        return None
    x, x_ticks = _axis([a for _, points in lines for a, _, _ in points], LEFT, WIDTH - MARGIN, log_x)
    heights = [b + side * spread for _, points in lines for _, b, spread in points for side in (-1, 1)]
    y, y_ticks = _axis(heights, HEIGHT - BOTTOM, MARGIN, False)
    return {
        "title": title,
        "across": across,
        "frame": (WIDTH, HEIGHT, LEFT, WIDTH - MARGIN, HEIGHT - BOTTOM),
        "x_ticks": x_ticks,
        "y_ticks": y_ticks,
        "lines": [
            {
                "name": own.name,
                "colour": COLOURS[n % len(COLOURS)],
                "is_joined": own.is_joined,
                "points": [(x(a), y(b)) for a, b, _ in points],
                "band": [
                    (x(a), y(b + side * spread)) for side in (1, -1) for a, b, spread in points[::side] if own.spreads
                ],
            }
            for n, (own, points) in enumerate(lines)
        ],
    }


def confusion_image(labels: Any, guesses: Any, classes: int) -> Image.Image:
    """A pixel for each pair of classes, or of runs of classes, darker for a larger share of its row."""
    side = min(classes, PICTURE_SIDE)
    counts = np.bincount(labels * side // classes * side + guesses * side // classes, minlength=side**2).reshape(
        side, side
    )
    shares = np.sqrt(counts / np.maximum(counts.sum(1, keepdims=True), 1))  # the root keeps rare mistakes visible
    image = Image.fromarray((shares * 255).astype(np.uint8))
    image.putpalette(np.linspace((255, 255, 255), (0, 60, 120), 256).astype(np.uint8).tobytes())
    return image
