"""SciPy's continuous families as marginals, with gradients and fast normal scores."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch
from scipy import special, stats
from scipy.interpolate import CubicHermiteSpline
from torch import Tensor

from .base import EDGE, Marginal, normal_log_prob

# Beyond this normal score, 1 - Φ(z) is lost to rounding in families with no survival function.
FAR = 8.0
# Families whose formulas are quicker than a spline.
_ELEMENTARY = "cauchy", "expon", "halfcauchy", "laplace", "loguniform", "pareto", "reciprocal"


class Numerical(Marginal):
    """A continuous marginal given by SciPy's `logpdf`, `cdf`, `sf`, `ppf` and `isf`."""

    @abstractmethod
    def _call(self, method: str, values: np.ndarray) -> np.ndarray: ...

    def _find_centre(self) -> None:
        lower, self._median, upper = self._call("ppf", np.array([0.25, 0.5, 0.75])).tolist()
        self._spread = upper - lower

    def log_prob(self, value: Tensor) -> Tensor:
        x = _flat(value)
        log_prob = self._log_prob(x)
        if not value.requires_grad:
            return _shaped(log_prob, value)
        with np.errstate(all="ignore"):
            to_bound = np.minimum(x - self.low, self.high - x)
            step = 1e-5 * np.minimum(to_bound, self._spread + np.abs(x - self._median))
            right, left = x + step, x - step
            slope = (self._log_prob(right) - self._log_prob(left)) / (right - left)
        return _with_slope(_shaped(log_prob, value), _shaped(slope, value), value)

    def cdf(self, value: Tensor) -> Tensor:
        return _shaped(self._call("cdf", _flat(value)), value)

    def to_normal(self, value: Tensor) -> Tensor:
        x = _flat(value)
        least = -EDGE if math.isfinite(self.low) else -FAR
        most = EDGE if math.isfinite(self.high) else FAR
        z = _shaped(self._scores(x).clip(least, most), value)
        if not value.requires_grad:
            return z
        slope = (_shaped(self._log_prob(x), value) - normal_log_prob(z)).exp()
        return _with_slope(z, slope * ((z > least) & (z < most)), value)

    def from_normal(self, z: Tensor) -> Tensor:
        x = self._values(_flat(z).clip(-FAR, FAR)).clip(self.low, self.high)
        if not z.requires_grad:
            return _shaped(x, z)
        slope = (normal_log_prob(z.detach().double()) - _shaped(self._log_prob(x), z)).exp()
        return _with_slope(_shaped(x, z), slope, z)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        upper, z = x > self._median, np.empty_like(x)
        z[~upper] = special.ndtri(self._call("cdf", x[~upper]))
        z[upper] = -special.ndtri(self._call("sf", x[upper]))
        return z

    def _values(self, z: np.ndarray) -> np.ndarray:
        upper, tail, x = z > 0, special.ndtr(-np.abs(z)), np.empty_like(z)
        x[~upper] = self._call("ppf", tail[~upper])
        x[upper] = self._call("isf", tail[upper])
        return x

    def _log_prob(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            log_prob = self._call("logpdf", x)
            # Rounding can put a draw on a pole at a bound: score it from just inside.
            pole = log_prob == np.inf
            if pole.any():
                inward = np.sign(self._median - x[pole])
                inside = x[pole] + inward * np.maximum(np.abs(np.spacing(x[pole])), 1e-300)
                log_prob[pole] = self._call("logpdf", inside)
        return np.where(np.isnan(log_prob), -np.inf, log_prob)


class Scipy(Numerical):
    """The continuous family `scipy.stats.<name>`, with its parameters by keyword."""

    def __init__(self, name: str, parameters: Mapping[str, float]) -> None:
        if not isinstance(vars(stats).get(name), stats.rv_continuous):
            raise ValueError(f"{name!r} is not a continuous distribution of scipy.stats.")
        self.name, self.parameters = name, {key: float(v) for key, v in parameters.items()}
        self.low, self.high = map(float, getattr(stats, name).support(**self.parameters))
        self._find_centre()

    def _call(self, method: str, values: np.ndarray) -> np.ndarray:
        return np.asarray(getattr(getattr(stats, self.name), method)(values, **self.parameters))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        if self.name in _ELEMENTARY:
            return super()._scores(x)
        return _interpolate(self._splines[0], super()._scores, x)

    def _values(self, z: np.ndarray) -> np.ndarray:
        if self.name in _ELEMENTARY:
            return super()._values(z)
        return _interpolate(self._splines[1], super()._values, z)

    @cached_property
    def _splines(self) -> tuple[CubicHermiteSpline, CubicHermiteSpline]:
        """z(x) and x(z), since SciPy takes up to ten times as long for a beta or gamma."""
        z = np.linspace(-EDGE, EDGE, 1537)
        with np.errstate(all="ignore"):
            x, first = np.unique(super()._values(z), return_index=True)
            x, z = x[np.isfinite(x)], z[first][np.isfinite(x)]
            log_slopes = (self._log_prob(x) - stats.norm.logpdf(z)).clip(-700, 700)
            order = z.argsort()
            return (
                _spline(x, z, np.exp(log_slopes), super()._scores),
                _spline(z[order], x[order], np.exp(-log_slopes[order]), super()._values),
            )


def _spline(
    knots: np.ndarray, values: np.ndarray, slopes: np.ndarray, exact: Callable
) -> CubicHermiteSpline:
    """Return a cubic spline that is NaN wherever it would be off by over 1e-9 in z."""
    spline = CubicHermiteSpline(knots, values, slopes, extrapolate=False)
    middles = (knots[1:] + knots[:-1]) / 2
    good = np.abs(spline(middles) - exact(middles)) < 1e-7 * np.diff(values)
    spline.c[:, ~good] = np.nan
    return spline


def _interpolate(spline: CubicHermiteSpline, exact: Callable, points: np.ndarray) -> np.ndarray:
    values = spline(points)
    if (missing := np.isnan(values)).any():
        values[missing] = exact(points[missing])
    return values


def _flat(value: Tensor) -> np.ndarray:
    return value.detach().double().reshape(-1).numpy()


def _shaped(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(values).reshape(like.shape)


def _with_slope(result: Tensor, slope: Tensor, value: Tensor) -> Tensor:
    """Return `result` unchanged, but with the derivative `slope` with respect to `value`."""
    zero = (value - value.detach()).nan_to_num()
    return result + zero * slope.nan_to_num(0.0, 0.0, 0.0)
