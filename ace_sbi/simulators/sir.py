"""The SIR epidemic, observed through surveys."""

import math

import torch
from torch import Tensor

from ._base import GridSimulator, Parameter
from ._epidemic import infected_fraction
from ._inputs import as_counts

_POPULATION = 1_000_000
_SURVEYED = 1000
_DAYS_APART = 17


class SIR(GridSimulator):
    """An epidemic that starts with one case among a million people; x is (N, 10).

    Each day beta S I / 10^6 people fall ill and gamma I recover. On days 0, 17, ..., 153,
    x = Binomial(1000, I / 10^6) / 1000. The likelihood is a probability mass.
    """

    # Daily steps are unstable for higher rates than these.
    parameters = (
        Parameter("beta", "1/day", (0.01, 1.5), possible=(0.0, 2.0)),
        Parameter("gamma", "1/day", (0.02, 0.25), possible=(0.0, 1.0)),
    )
    _length = 10
    _cells_per_axis = 200

    def _infected(self, theta: Tensor) -> Tensor:
        beta, gamma = theta.T
        initial = torch.full_like(beta, 1 / _POPULATION)
        return infected_fraction(
            beta, gamma, initial, step=1.0, every=_DAYS_APART, length=self._length
        )

    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        infected = self._infected(theta)
        surveyed = torch.full_like(infected, _SURVEYED)
        return torch.binomial(surveyed, infected, generator=generator) / _SURVEYED

    def _solve(self, theta: Tensor) -> Tensor:
        """Return log i and log(1 - i), (N, 20), kept finite so that zero counts cancel them."""
        infected = self._infected(theta)
        shares = torch.cat([infected, 1 - infected], dim=1)
        return shares.clamp_(min=torch.finfo(shares.dtype).tiny).log_()

    def _score(self, x: Tensor, solution: Tensor) -> Tensor:
        ill = as_counts(x * _SURVEYED, "multiples of 0.001 between 0 and 1", most=_SURVEYED)
        counts = torch.cat([ill, _SURVEYED - ill]).nan_to_num(0)
        log_orderings = int((~x.isnan()).sum()) * math.lgamma(_SURVEYED + 1)
        return solution @ counts + (log_orderings - (counts + 1).lgamma().sum())
