"""Exact posteriors of a few parameters, by the midpoint rule on a grid that zooms in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._arrays import as_rows, as_shape
from ._inputs import make_generator

_MAX_ZOOMS = 12
_SPLIT = 3  # Parts into which a zoom cuts a cell, along each axis that needs it.
_DEPTH = 12.0  # A zoom drops cells this many nats below the best...
_MIN_KEPT = 400  # ...but keeps this many, since a thin ridge can pass between their centres.
_CELLS_PER_STDDEV = 4.0  # Along each axis; a peak cut off by the box needs this many.
_EFFECTIVE_CELLS = 15.0  # To the power of the number of free axes.


class Cells(NamedTuple):
    """Equal cells inside a box. An axis of width zero is a fixed parameter."""

    centres: Tensor  # (G, D)
    width: Tensor  # (D,)
    bounds: Tensor  # (2, D)

    @classmethod
    def covering(cls, bounds: Tensor, count: int) -> Self:
        """Cut the whole box into `count` cells along each free axis."""
        box = cls(bounds.mean(0, keepdim=True), bounds[1] - bounds[0], bounds)
        return box.split(box.width > 0, count)

    def split(self, axes: Tensor, count: int) -> Self:
        """Cut every cell into `count` parts along the axes in the mask `axes` (D,)."""
        parts = torch.where(axes, count, 1)
        steps = [(torch.arange(n, dtype=torch.float64) + 0.5) / n - 0.5 for n in parts.tolist()]
        centres = self.centres[:, None] + torch.cartesian_prod(*steps) * self.width
        return self._replace(centres=centres.flatten(0, 1), width=self.width / parts)


class GridPosterior:
    """A posterior known up to a constant, which a grid supplies. All results are float64.

    Attributes:
        points: The centres (G, D) of equal cells, which cover all but a negligible mass.
        weights: Their probabilities (G,).
        mean: The posterior mean (D,).
        stddev: The posterior standard deviation (D,).
    """

    def __init__(
        self, log_density: Callable[[Tensor], Tensor], cells: Cells, names: Sequence[str]
    ) -> None:
        self._log_density = log_density
        self._names = names
        self._free = cells.width > 0
        for _ in range(_MAX_ZOOMS):
            values = self._integrate(cells)
            coarse = self._coarse_axes()
            if not coarse.any():
                return
            last_kept = values.topk(min(_MIN_KEPT, len(values)), sorted=False).values.min()
            kept = values >= torch.minimum(values.max() - _DEPTH, last_kept)
            cells = cells._replace(centres=cells.centres[kept & values.isfinite()])
            cells = cells.split(coarse, _SPLIT)
        raise ValueError("The posterior is too narrow for a grid. Fix the parameter with `given`.")

    def log_prob(self, theta: ArrayLike) -> Tensor:
        """Evaluate the posterior's density at `theta` itself, and not at the nearest cell.

        Args:
            theta: Parameters (D,) or (N, D). Fixed columns are ignored.

        Returns:
            The log density (N,), which is -inf outside the prior's box.
        """
        low, high = self._cells.bounds
        rows = torch.where(self._free, as_rows(theta, "theta", self._names), low)
        # In float32, as the prior is, so that its own draws are never outside.
        outside = ((rows.float() < low.float()) | (rows.float() > high.float())).any(1)
        values = self._log_density(rows.clamp(low, high)) - self._log_normaliser
        return values.masked_fill(outside, -torch.inf)

    def sample(self, shape: int | Sequence[int] = (), seed: int | None = None) -> Tensor:
        """Draw from the posterior: a cell by its weight, then a uniform point in it.

        Args:
            shape: How many draws, as a number or a tuple.
            seed: Fixes the draws. Without it, `torch.manual_seed` governs.

        Returns:
            The draws (*shape, D).
        """
        size = as_shape(shape)
        generator = make_generator(seed)
        levels = torch.rand(size, dtype=torch.float64, generator=generator)
        centres = self.points[torch.searchsorted(self.weights.cumsum(0)[:-1], levels, right=True)]
        offsets = torch.rand(centres.shape, dtype=torch.float64, generator=generator) - 0.5
        return centres + offsets * self._cells.width

    def _integrate(self, cells: Cells) -> Tensor:
        """Take `cells` as the grid, and return the unnormalised log density at their centres."""
        values = self._log_density(cells.centres)
        total = values.logsumexp(0)
        if not total.isfinite():
            raise ValueError("The posterior density is NaN, or zero all over the prior's box.")
        self._cells = cells
        self._log_normaliser = total + cells.width[self._free].log().sum()
        self.points = cells.centres
        self.weights = (values - total).exp()
        self.mean = torch.where(self._free, self.weights @ self.points, cells.bounds[0])
        self.stddev = (self.weights @ (self.points - self.mean).square()).sqrt()
        return values

    def _coarse_axes(self) -> Tensor:
        """Return a mask (D,) of the axes along which the cells are still too wide."""
        coarse = self.stddev < _CELLS_PER_STDDEV * self._cells.width
        # A slanted ridge is wide along every axis, but has its mass in few cells.
        few_cells = 1 / self.weights.square().sum() < _EFFECTIVE_CELLS ** self._free.sum()
        return self._free if few_cells and not coarse.any() else coarse
