"""The numbers behind a report's pictures, which its template draws in HTML and SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Bar(NamedTuple):
    """`length` is in percent of the longest. `kind` is the class that gives it its colour."""

    label: str
    text: str
    length: float
    kind: str


class Row(NamedTuple):
    label: str
    value: float
    kind: str = "ours"


def bars(rows: Sequence[Row], form: str) -> list[Bar]:
    most = max((abs(row.value) for row in rows), default=0) or 1
    return [Bar(row.label, form.format(row.value), 100 * abs(row.value) / most, row.kind) for row in rows]


class Lines(NamedTuple):
    """`points` has each line's corners in a square of 100, by its label. The others label the axes' ends."""

    title: str
    points: dict[str, list[tuple[float, float]]]
    left: str
    right: str
    bottom: str
    top: str


def lines(
    title: str, series: Mapping[str, Sequence[float]], left: str, right: str, lowest: float = np.inf
) -> Lines:
    """A value that is NaN is left out. Each series has at least one other."""
    values = np.array(list(series.values()), float)
    low, high = np.nanmin(values, initial=lowest), np.nanmax(values)
    across = np.linspace(0, 100, values.shape[1])
    down = 100 * (high - values) / (high - low) if high > low else 50 + 0 * values
    points = {
        label: [(round(x, 1), round(y, 1)) for x, y in zip(across, own, strict=True) if not np.isnan(y)]
        for label, own in zip(series, down, strict=True)
    }
    return Lines(title, points, left, right, f"{low:.3g}", f"{high:.3g}")


def stacked(series: Mapping[str, Sequence[int]]) -> list[tuple[str, int, float, float]]:
    """For each piece of each column: its series, its column, and its top and height in a square of 100."""
    counts = np.array(list(series.values()))
    heights = 100 * counts / counts.sum(axis=0).max()
    tops = 100 - heights.cumsum(axis=0)
    names = list(series)
    return [
        (names[row], column, tops[row, column], heights[row, column]) for row, column in np.argwhere(counts)
    ]
