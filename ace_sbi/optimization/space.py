"""The user's box, and its map to [-1, 1] in every coordinate that is not fixed."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds
from torch import Tensor

from .._arrays import as_array

MOST_COLUMNS = 50
FINEST = 1e-11  # Of a bound's size. A narrower box holds too few floating-point numbers.


class Space:
    """A box whose columns may be whole numbers, or be searched on a log scale."""

    def __init__(self, bounds: Any, integer: Iterable[Any] = (), log: Iterable[Any] = ()) -> None:
        names = tuple(map(str, bounds)) if isinstance(bounds, Mapping) else None
        self.bounds = _read_bounds(list(bounds.values()) if names else bounds)
        self.names = names or tuple(f"x{i}" for i in range(len(self.bounds)))
        self.labelled = names is not None
        self.integer, self.log = self._mask(integer, "integer"), self._mask(log, "log")
        low, high = self.bounds.T
        self._require(low.isfinite() & high.isfinite(), "must be finite")
        self._require(low <= high, "must be (low, high) with low below high")
        apart = (low == high) | (high - low > FINEST * high.abs())
        self._require(apart, "are too close to tell points apart")
        self._require(~self.log | (low > 0), "must be positive, since it is on a log scale")
        self.low = low.ceil().where(self.integer, low)
        self.high = high.floor().where(self.integer, high)
        self._require(self.low <= self.high, "hold no whole number")
        self.free: list[int] = (low < high).nonzero()[:, 0].tolist()
        if len(self.free) > MOST_COLUMNS:
            raise ValueError(
                f"The search has {len(self.free)} dimensions, but takes at most {MOST_COLUMNS}. "
                "Fix the least important ones, or search them in turn."
            )
        # Every whole number owns an equal cell, the first and the last too.
        half = self.integer / 2
        start, end = self._warp(self.low - half), self._warp(self.high + half)
        self._center, self._radius = start / 2 + end / 2, end / 2 - start / 2

    def __len__(self) -> int:
        return len(self.bounds)

    @property
    def size(self) -> float:
        """The number of different points, which is infinite unless all free ones are whole."""
        whole = self.integer[self.free].all()
        return float((self.high - self.low + 1).prod()) if whole else math.inf

    def column(self, key: Any, what: str) -> int:
        """Return the number of the column with this name or number."""
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, int | np.integer) and not isinstance(key, bool) and 0 <= key < len(self):
            return int(key)
        raise ValueError(
            f"`{what}` names the column {key!r}, which does not exist. Use a number from 0 to "
            f"{len(self) - 1}, or one of {list(self.names)}."
        )

    def read(self, x: Any, *, whole: bool = True) -> Tensor:
        """Return one point or many as rows (n, D) in the box, and `whole` where they must be."""
        labels: Iterable[Any] = getattr(x, "keys", tuple)()
        named = self.labelled or set(self.names).issuperset(labels)
        points = as_array(x, "x", self.names if named else None)
        if len(self) == 1 and points.ndim < 2:
            points = points.reshape(-1, 1)
        if points.ndim not in (1, 2) or points.shape[-1] != len(self):
            raise ValueError(
                f"x has shape {tuple(points.shape)}. Expected ({len(self)},) for one point, or "
                f"(n, {len(self)}) for several."
            )
        points, (low, high) = points.reshape(-1, len(self)), self.bounds.T
        slack = 1e-6 * self.bounds.abs().amax(1)  # For float32.
        slack = slack.minimum(1e-2 * (high - low)).where(low < high, slack)
        inside = (points >= low - slack) & (points <= high + slack)
        allowed = inside & ((points == points.round()) | ~self.integer | (not whole))
        if not allowed.all():
            row, i = (~allowed).nonzero()[0].tolist()
            fault = "but that column takes whole numbers. Round it."
            if not inside[row, i]:
                fault = f"outside its bounds ({low[i]:g}, {high[i]:g}). Drop it, or widen them."
            raise ValueError(f"Point {row} has {self.names[i]} = {points[row, i]:.10g}, {fault}")
        return points.clamp(low, high)

    def encode(self, x: Tensor) -> Tensor:
        """Map points (..., D) to [-1, 1], without their fixed columns."""
        return ((self._warp(x) - self._center) / self._radius)[..., self.free]

    def stretch(self, unit: Tensor) -> Tensor:
        """Undo `encode`, without rounding."""
        warped = self._center.repeat(*unit.shape[:-1], 1)
        warped[..., self.free] += self._radius[self.free] * unit
        return warped.exp().where(self.log, warped)

    def decode(self, unit: Tensor) -> Tensor:
        """Return the allowed points that lie nearest to encoded ones."""
        x = self.stretch(unit.clamp(-1, 1))
        return (x.round() + 0.0).where(self.integer, x).clamp(self.low, self.high)

    def describe(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain data."""
        bounds = self.bounds.tolist()
        return {
            "bounds": dict(zip(self.names, bounds, strict=True)) if self.labelled else bounds,
            "integer": self.integer.nonzero()[:, 0].tolist(),
            "log": self.log.nonzero()[:, 0].tolist(),
        }

    def _warp(self, x: Tensor) -> Tensor:
        return x.log().where(self.log, x)

    def _mask(self, keys: Any, what: str) -> Tensor:
        keys = [keys] if isinstance(keys, str | int | np.integer) else () if keys is None else keys
        columns = {self.column(key.item() if hasattr(key, "item") else key, what) for key in keys}
        return torch.tensor([i in columns for i in range(len(self))])

    def _require(self, sound: Tensor, demand: str) -> None:
        if not sound.all():
            i = int((~sound).nonzero()[0])
            low, high = self.bounds[i]
            raise ValueError(f"The bounds of {self.names[i]}, ({low:g}, {high:g}), {demand}.")


def _read_bounds(bounds: Any) -> Tensor:
    if isinstance(bounds, Bounds):
        bounds = list(zip(bounds.lb, bounds.ub, strict=True))
    if isinstance(bounds, list | tuple):
        nested = any(np.iterable(entry) and not isinstance(entry, str) for entry in bounds)
        for entry in bounds if nested else [bounds]:
            _refuse_choices(entry)
    pairs = as_array(bounds, "bounds").clone()
    pairs = pairs[None] if pairs.shape == (2,) else pairs
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(
            f"bounds have shape {tuple(pairs.shape)}. Give one pair (low, high) for each "
            "dimension, as in [(-5, 10), (0, 15)]."
        )
    return pairs


def _refuse_choices(entry: Any) -> None:
    """Say what to write in place of other packages' ways to declare a column."""
    items = list(entry) if np.iterable(entry) else [entry]
    if len(items) == 2 and not any(isinstance(item, str | bool | np.bool_) for item in items):
        return
    if len(items) == 3 and isinstance(items[2], str) and not isinstance(items[0], str):
        remedy = f"Write {tuple(items[:2])}, and for a log scale list the column in `log=`."
    else:
        remedy = (
            "For a choice among n values, give the bounds (0, n - 1), list the column in "
            "`integer=` and look the value up in `f`; or use `trial.suggest_categorical` with "
            "Optuna and `ace_sbi.optimization.ACESampler`."
        )
    raise ValueError(
        f"bounds hold {entry!r}. Give one pair (low, high) of numbers for each dimension, as in "
        f"[(-5, 10), (0, 15)]. {remedy}"
    )
