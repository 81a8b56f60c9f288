"""The acquisition rules. Each picks among candidates, which `allow` snaps and filters."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.special import entr

from .._random import uniform
from .prior import PlacePrior
from .surrogate import Surrogate

Allow = Callable[[Tensor], Tensor]
Acquisition = Callable[[Surrogate, PlacePrior, Allow, torch.Generator], Tensor]

DRAWS, MES_CANDIDATES, MES_VALUES = 128, 20, 20
WORTHWHILE = -math.inf, -0.05  # Heights that gain 1% of the lower quartile of the gaps to the best.
LOWEST = -6.0, -1.2  # The heights between which the integral of the gain starts.
SHORTENED, SPARSE = 0.5, 0.3  # The shares of draws that are cut short, and that move few axes.


def expected_improvement(
    surrogate: Surrogate, prior: PlacePrior, allow: Allow, generator: torch.Generator
) -> Tensor:
    """Rank Thompson draws, and points on the way to them, by their expected improvement."""
    optima = surrogate.optima(DRAWS, prior, generator)
    candidates = allow(_on_the_way(optima.places, surrogate.best, generator))
    # E[max(0, best - y)] is the integral of P(y < level), from the lowest likely optimum up.
    lowest = optima.heights.quantile(0.02).clamp(*LOWEST)
    heights = lowest * torch.linspace(1, 0, 24, dtype=torch.float64).square()
    chances = surrogate.chance_below(surrogate.predict(candidates), heights)
    gains = torch.trapezoid(chances, (2 * heights).sinh(), dim=0)
    # An improvement lies only near the optimum, so even a trusted prior counts in part.
    return candidates[(gains * prior.ratio(candidates) ** (optima.trust**2 / 2)).argmax()]


def _on_the_way(places: Tensor, best: Tensor, generator: torch.Generator) -> Tensor:
    """Pull some draws towards the best point or their median, where values are likelier low."""
    style, length, coin = uniform(generator, 3, len(places), 1).double()
    lots = uniform(generator, *places.shape)
    moved = (lots <= lots.amin(1, keepdim=True).clamp_min(0.2)) | (style < 1 - SPARSE)
    start = best.where(coin < 0.5, places.median(0).values)
    return start.lerp(places, moved * (0.05**length).where(style < SHORTENED, 1.0))


def thompson_sampling(
    surrogate: Surrogate, prior: PlacePrior, allow: Allow, generator: torch.Generator
) -> Tensor:
    """ACE-TS: draw an optimal value that beats the best so far, and then its place."""
    return allow(surrogate.optima(DRAWS, prior, generator, WORTHWHILE).places)[0]


def max_value_entropy(
    surrogate: Surrogate, prior: PlacePrior, allow: Allow, generator: torch.Generator
) -> Tensor:
    """ACE-MES: pick the candidate whose value the optimal value would tell most about."""
    optima = surrogate.optima(DRAWS, prior, generator, WORTHWHILE)
    places = optima.places[:MES_CANDIDATES].clone()
    places[::5] = prior.spread(2 * uniform(generator, *places[::5].shape).double() - 1)
    candidates = allow(places)
    predictions = surrogate.predict(candidates, optima.heights[-MES_VALUES:].float())
    edges = 0.1 * torch.linspace(-4, 4, 49, dtype=torch.float64).sinh()
    edges = torch.cat([edges.new_tensor([-99]), edges, edges.new_tensor([99])])
    chances = surrogate.chance_below(predictions, edges).diff(dim=0).clamp_min(0)
    # The entropy before is that of the same predictions' mean, so their errors cancel.
    gains = entr(chances.mean(1)).sum(0) - entr(chances).sum(0).mean(0)
    return candidates[gains.argmax()]


ACQUISITIONS = {"ei": expected_improvement, "ts": thompson_sampling, "mes": max_value_entropy}


def read_acquisition(name: str) -> str:
    """Return the key in `ACQUISITIONS` that a user means."""
    if (key := str(name).lower()) not in ACQUISITIONS:
        raise ValueError(f"acquisition is {name!r}. Use one of {list(ACQUISITIONS)}.")
    return key
