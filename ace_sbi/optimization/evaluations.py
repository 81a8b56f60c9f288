"""The points of a search: those that were told, and those that are pending."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .._random import uniform
from .evidence import Evidence, merits, spread
from .space import Space

SAME = 1e-9  # Points this close in the encoded box are one.
ROUNDED = 0.35  # Rounding to a grid of four levels or more moves a point by less than this.
PENALTY = 1000  # A repeated worst value this many ranges above the rest marks a failure.


@dataclass(frozen=True)
class Evaluations:
    """Points x (n, D), values y (n,), pending points (m, D) and constraints (n, K), as told."""

    space: Space
    x: Tensor
    y: Tensor
    pending: Tensor
    constraints: Tensor

    @classmethod
    def empty(cls, space: Space) -> "Evaluations":
        """Return the history before any search."""
        none = torch.empty(0, len(space), dtype=torch.float64)
        return cls(space, none, none[:, 0], none, none[:, :0])

    @cached_property
    def values(self) -> Tensor:
        """The values, with NaN for every failure."""
        y = self.y.where(self.y.isfinite(), torch.nan)
        levels, counts = y[~y.isnan()].unique(return_counts=True)
        if len(levels) > 2 and counts[-1] > 1:
            penalized = levels[-1] - levels[-2] > PENALTY * (levels[-2] - levels[0])
            return y.masked_fill(penalized & (y == levels[-1]), torch.nan)
        return y

    @cached_property
    def evidence(self) -> Evidence:
        """The points told, as the models read them."""
        # An infinite constraint counts as the most extreme finite one, and a bit more.
        limit = 2 * self.constraints.nan_to_num(0, 0, 0).abs().amax(0) if len(self.y) else 0
        g = self.constraints.where(~self.constraints.isinf(), self.constraints.sign() * (limit + 1))
        return Evidence(self.space.encode(self.x), self.values, g, merits(self.values, g))

    @property
    def feasible(self) -> Tensor:
        """Whether each point gave a value and met all constraints."""
        return self.values.isfinite() & (self.constraints <= 0).all(1)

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
        return bool((y - least[group]).max() > 1e-9 * spread(y))

    def asked(self, point: Tensor) -> "Evaluations":
        """Return the history with one more pending point."""
        return replace(self, pending=torch.cat([self.pending, point[None]]))

    def told(self, points: Tensor, values: Tensor, constraints: Tensor) -> "Evaluations":
        """Return the history with more evaluations, which are no longer pending."""
        old, new = (self.y, self.constraints), (values, constraints)
        count = max(self.constraints.shape[1], constraints.shape[1])
        for y, g in old, new:
            if g.shape[1] != count and y.isfinite().any():
                raise ValueError(
                    f"These points have {constraints.shape[1]} constraints, but the earlier ones "
                    f"have {self.constraints.shape[1]}. Tell the same constraints for every point."
                )
        # A failed evaluation may lack its constraints.
        both = [
            g if g.shape[1] == count else y.new_full((len(y), count), math.nan)
            for y, g in (old, new)
        ]
        points, pending = self._match(points)
        x, y = torch.cat([self.x, points]), torch.cat([self.y, values])
        return Evaluations(self.space, x, y, pending, torch.cat(both))

    def cancelled(self, points: Tensor) -> "Evaluations":
        """Return the history without some pending points."""
        return replace(self, pending=self._match(points)[1])

    def untried(self, candidates: Tensor, generator: torch.Generator) -> Tensor:
        """Snap encoded candidates to the box, and keep the new ones, or else find others."""
        space = self.space
        taken = self.pending if self.is_exhausted else torch.cat([self.x, self.pending])
        for count in 64, 1024, 16384, 16384:
            candidates = space.encode(space.decode(candidates))
            new = (torch.cdist(candidates, space.encode(taken), p=math.inf) > SAME).all(1)
            if new.any():
                return candidates[new]
            snapped, candidates = (
                candidates,
                2 * uniform(generator, count, len(space.free)).double() - 1,
            )
        return snapped[:64]  # Conditions leave a space fewer points than its box has.

    def _match(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points with any trip through float32 undone, and the other pending ones.

        Each point settles one pending point that it may be a rounding of, the nearest pairs first.
        """
        points, waiting = points.clone(), torch.ones(len(self.pending), dtype=torch.bool)
        encoded = self.space.encode(points), self.space.encode(self.pending)
        distances = torch.cdist(*encoded, p=math.inf)
        while distances.numel() and distances.min() < ROUNDED:
            told, asked = divmod(int(distances.argmin()), len(waiting))
            if (self.pending[asked].float() == points[told]).all():
                points[told] = self.pending[asked]
            distances[told], distances[:, asked], waiting[asked] = math.inf, math.inf, False
        return points, self.pending[waiting]
