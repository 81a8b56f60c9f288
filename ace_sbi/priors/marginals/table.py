"""Any density of one variable, tabulated as a piecewise linear function."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .numerical import Numerical

_TOLERANCE = 2e-4
_NEGLIGIBLE = 1e-18
_MAX_POINTS = 20_000


class Table(Numerical):
    """A density that is linear between `points`, where it is proportional to `heights`.

    Where `low` or `high` is infinite, the density ends with the points.
    """

    def __init__(self, points: Any, heights: Any, low: float, high: float) -> None:
        self.points, self.heights = np.array(points, float), np.array(heights, float)
        self.low, self.high = float(low), float(high)
        self._density = self.heights / _masses(self.points, self.heights).sum()
        # Each tail is summed from its own end, so that neither is lost to rounding.
        self._lower = _Tail(self.points, self._density)
        self._upper = _Tail(-self.points[::-1], self._density[::-1])
        self._find_centre()

    def _call(self, method: str, values: np.ndarray) -> np.ndarray:
        match method:
            case "cdf":
                return self._lower.mass(values)
            case "sf":
                return self._upper.mass(-values)
            case "ppf":
                return self._lower.quantile(values)
            case "isf":
                return -self._upper.quantile(values)
        left, right = (None if math.isfinite(bound) else 0.0 for bound in (self.low, self.high))
        inside = (values >= self.low) & (values <= self.high)
        return np.log(np.interp(values, self.points, self._density, left, right) * inside)


def tabulate(
    log_prob: Callable[[np.ndarray], np.ndarray], landmarks: np.ndarray, low: float, high: float
) -> Table:
    """Tabulate a density, halving each interval until a line fits it to 2 parts in 10,000.

    Args:
        log_prob: The log density, up to a constant.
        landmarks: Sorted values that visit every mode, such as quantiles of draws.
        low, high: The bounds of the support.
    """
    landmarks = landmarks[(landmarks > low) & (landmarks < high)]
    first, last = landmarks[0], landmarks[-1]
    outward, inward = (last - first) * 2.0 ** np.arange(-8, 64), 2.0 ** -np.arange(300)
    below = low + (first - low) * inward if math.isfinite(low) else first - outward
    above = high - (high - last) * inward if math.isfinite(high) else last + outward
    points = np.unique(np.concatenate([below, landmarks, above]))
    points = points[(points > low) & (points < high)]
    level = np.median(log_prob(landmarks))

    def height(x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.exp(log_prob(x) - level), posinf=0.0)

    heights = height(points)
    while len(points) < _MAX_POINTS:
        middles = (points[1:] + points[:-1]) / 2
        truth = height(middles)
        error = np.abs(truth - (heights[1:] + heights[:-1]) / 2)
        total = _masses(points, heights).sum()
        matters = error * np.diff(points) > _NEGLIGIBLE * _TOLERANCE * total
        room = (middles > points[:-1]) & (middles < points[1:])
        split = np.flatnonzero((error > _TOLERANCE * truth) & matters & room)
        if not len(split):
            break
        points = np.insert(points, split + 1, middles[split])
        heights = np.insert(heights, split + 1, truth[split])

    masses = _masses(points, heights)
    least = _NEGLIGIBLE * masses.sum()
    start = np.searchsorted(masses.cumsum(), least)
    stop = len(points) - np.searchsorted(masses[::-1].cumsum(), least)
    return Table(points[start:stop], heights[start:stop], low, high)


def _masses(points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.diff(points) * (heights[1:] + heights[:-1]) / 2


class _Tail:
    """The mass below a value under a piecewise linear density, and its inverse."""

    def __init__(self, points: np.ndarray, density: np.ndarray) -> None:
        masses = _masses(points, density)
        filled = masses > 0
        self.left, self.width = points[:-1][filled], np.diff(points)[filled]
        self.masses = masses[filled]
        self.below = np.concatenate([[0.0], self.masses.cumsum()[:-1]])
        # A fraction t of an interval holds the share 2 a t + (1 - 2 a) t² of its mass.
        self.a = density[:-1][filled] / (density[:-1] + density[1:])[filled]

    def mass(self, x: np.ndarray) -> np.ndarray:
        i = np.searchsorted(self.left[1:], x, side="right")
        a, t = self.a[i], (x - self.left[i]).clip(0, self.width[i]) / self.width[i]
        return np.minimum(self.below[i] + self.masses[i] * t * (2 * a + (1 - 2 * a) * t), 1.0)

    def quantile(self, mass: np.ndarray) -> np.ndarray:
        i = np.searchsorted(self.below[1:], mass)
        a, share = self.a[i], ((mass - self.below[i]) / self.masses[i]).clip(0, 1)
        t = share / (a + np.sqrt(a * a * (1 - share) + (1 - a) ** 2 * share))
        return self.left[i] + self.width[i] * t
