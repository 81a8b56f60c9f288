"""`PlacePrior`: a user's prior on the location of the optimum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..priors import Histogram, Marginal, as_marginal, judge_overlap
from .space import Space

TRUST = 0.9  # The rest of the belief is uniform, so that the data can overrule a wrong prior.
EVEN_BINS, QUANTILES = 16, 21


@dataclass(frozen=True)
class PlacePrior:
    """Independent priors on some coordinates, held as histograms on the encoded box."""

    histograms: dict[int, Histogram]

    @classmethod
    def read(cls, space: Space, priors: Mapping[Any, Any] | None) -> "PlacePrior":
        """Bin a user's dict from column to distribution."""
        if priors is not None and not isinstance(priors, Mapping):
            raise TypeError(
                f"`prior` must be a dict from column to distribution, as in {{0: Normal(1, 0.5)}}, "
                f"not a {type(priors).__name__}."
            )
        histograms: dict[int, Histogram] = {}
        for key, distribution in (priors or {}).items():
            column = space.column(key, "prior")
            if column not in space.free:
                continue
            if (axis := space.free.index(column)) in histograms:
                raise ValueError(f"`prior` gives {space.names[column]} twice.")
            histograms[axis] = _histogram(space, column, as_marginal(distribution))
        return cls(histograms)

    def of_columns(self, columns: list[int]) -> "PlacePrior":
        """Return the prior on some coordinates, numbered in this order."""
        known = self.histograms
        return PlacePrior({i: known[column] for i, column in enumerate(columns) if column in known})

    def __bool__(self) -> bool:
        return bool(self.histograms)

    def ratio(self, unit: Tensor) -> Tensor:
        """Return the belief's density over a uniform one, at encoded points (n, D)."""
        ratio = unit.new_ones(len(unit))
        for column, histogram in self.histograms.items():
            ratio = 2 * ratio * histogram.log_prob(unit[:, column].clamp(-1, 1)).exp()
        return TRUST * ratio + 1 - TRUST

    def spread(self, unit: Tensor) -> Tensor:
        """Turn points (..., D) that are uniform on the encoded box into draws from the prior."""
        drawn = unit.clone()
        for column, histogram in self.histograms.items():
            drawn[..., column] = histogram.from_normal(
                torch.special.ndtri(unit[..., column] / 2 + 0.5)
            )
        return drawn


def _histogram(space: Space, column: int, prior: Marginal) -> Histogram:
    """Bin a prior evenly and at its own quantiles, so that it may be of any width."""
    axis = space.free.index(column)
    name, (low, high) = space.names[column], space.bounds[column]
    marks = prior.from_normal(torch.linspace(-3.5, 3.5, QUANTILES, dtype=torch.float64))
    if prior.classes is not None:
        if not space.integer[column]:
            raise ValueError(f"The prior of {name} is discrete, so list that column in `integer`.")
        marks = torch.cat([marks - 0.5, marks + 0.5])
    elif isinstance(prior, Histogram) and len(prior.edges) <= 5 * QUANTILES:
        marks = prior.edges
    even = torch.linspace(-1, 1, EVEN_BINS + 1, dtype=torch.float64)
    marks = space.encode(marks[:, None].expand(-1, len(space)))[:, axis]
    edges = torch.cat([even, marks.nan_to_num(-1.0).clamp(-1, 1)])
    edges = edges.round(decimals=12).unique()
    cuts = space.stretch(edges[:, None])[:, column]
    if prior.classes is None:
        masses = prior.cdf(cuts).diff().clamp_min(0)
    else:  # A whole number's mass covers its cell.
        near = cuts.round()
        masses = prior.cdf(near - 1).lerp(prior.cdf(near), cuts - near + 0.5).diff().clamp_min(0)
    what, where = f"the prior of {name}", f"its bounds ({low:g}, {high:g})"
    judge_overlap(float(masses.sum()), what, where, "widen the bounds", least=0.01, enough=0.4)
    return Histogram(edges, masses)
