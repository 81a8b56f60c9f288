"""The points of a search: those that were told, and those that are pending."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .._random import uniform
from .space import Space

SAME, NEAR = 1e-7, 0.005  # Distances in the encoded box: one point, and one that was rounded.
PENALTY = 1000  # A repeated worst value this many ranges above the rest marks a failure.


@dataclass(frozen=True)
class Evaluations:
    """Points x (n, D) with their values y (n,), and pending points (m, D), in the user's units."""

    space: Space
    x: Tensor
    y: Tensor
    pending: Tensor

    @classmethod
    def empty(cls, space: Space) -> "Evaluations":
        """Return the history before any search."""
        none = torch.empty(0, len(space), dtype=torch.float64)
        return cls(space, none, none[:, 0], none)

    @cached_property
    def values(self) -> Tensor:
        """The values, with NaN for every failure."""
        y = self.y.where(self.y.isfinite(), torch.nan)
        levels, counts = y[~y.isnan()].unique(return_counts=True)
        if len(levels) > 2 and counts[-1] > 1:
            penalized = levels[-1] - levels[-2] > PENALTY * (levels[-2] - levels[0])
            return y.masked_fill(penalized & (y == levels[-1]), torch.nan)
        return y

    @property
    def spread(self) -> float:
        """The range of the values, which is 0 until two of them differ."""
        finite = self.values[~self.values.isnan()]
        return float(finite.max() - finite.min()) if len(finite) else 0.0

    @property
    def is_exhausted(self) -> bool:
        """Whether every point of the box has been told or is pending."""
        taken = torch.cat([self.x, self.pending])
        return len(taken) >= self.space.size and len(taken.unique(dim=0)) >= self.space.size

    def repeats_differ(self) -> bool | None:
        """Tell whether a repeated point gave different values, or None if none was repeated."""
        valid = ~self.values.isnan()
        points, group = self.x[valid].unique(dim=0, return_inverse=True)
        if len(points) == len(group):
            return None
        y = self.values[valid]
        least = y.new_empty(len(points)).scatter_reduce(0, group, y, "amin", include_self=False)
        return bool((y - least[group]).max() > 1e-9 * self.spread)

    def asked(self, point: Tensor) -> "Evaluations":
        """Return the history with one more pending point."""
        return replace(self, pending=torch.cat([self.pending, point[None]]))

    def told(self, points: Tensor, values: Tensor) -> "Evaluations":
        """Return the history with more evaluations, which are no longer pending."""
        points, pending = self._match(points)
        return Evaluations(
            self.space, torch.cat([self.x, points]), torch.cat([self.y, values]), pending
        )

    def supposing(self, values: Tensor) -> "Evaluations":
        """Return the history as if all pending points had given these values."""
        x, y = torch.cat([self.x, self.pending]), torch.cat([self.y, values])
        return Evaluations(self.space, x, y, self.pending[:0])

    def cancelled(self, points: Tensor) -> "Evaluations":
        """Return the history without some pending points."""
        return replace(self, pending=self._match(points)[1])

    def untried(self, candidates: Tensor, generator: torch.Generator) -> Tensor:
        """Snap encoded candidates to the box, and keep the new ones, or else find others."""
        space = self.space
        taken = self.pending if self.is_exhausted else torch.cat([self.x, self.pending])
        while True:
            candidates = space.encode(space.decode(candidates))
            new = (torch.cdist(candidates, space.encode(taken), p=math.inf) > SAME).all(1)
            if new.any():
                return candidates[new]
            candidates = 2 * uniform(generator, 64, len(space)).double() - 1

    def _match(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points with any trip through float32 undone, and the other pending ones."""
        space, points, pending = self.space, points.clone(), self.pending
        for point in points if len(pending) else ():
            distances = (space.encode(pending) - space.encode(point)).abs()
            distances[(pending != point) & space.integer] = math.inf
            if len(pending) and distances.amax(1).min() < NEAR:
                nearest = distances.amax(1).argmin()
                if (pending[nearest].float() == point).all():
                    point.copy_(pending[nearest])
                pending = pending[torch.arange(len(pending)) != nearest]
        return points, pending
