"""The extended SIR model, and the school outbreak that it describes."""

from importlib.resources import files

import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ._base import Parameter, TractableSimulator
from ._epidemic import infected_fraction
from ._inputs import as_counts

_STEPS_PER_DAY = 10


class ExtendedSIR(TractableSimulator):
    """Daily counts of the ill, with an unknown start and scale; x is (N, 14).

    The infected and susceptible fractions follow i' = beta s i - gamma i and s' = -beta s i,
    in ten Euler steps a day, from i = i_0 and s = 1 - i_0. Then x[t] ~ Poisson(phi i(t)) for
    t = 0, ..., 13: the first count is taken at the start, so that its mean is phi i_0.
    """

    # The Euler steps are unstable for higher rates than these.
    parameters = (
        Parameter("beta", "1/day", (0.5, 3.5), possible=(0.0, 2.0 * _STEPS_PER_DAY)),
        Parameter("gamma", "1/day", (1e-4, 1.5), possible=(0.0, _STEPS_PER_DAY)),
        Parameter("phi", "people", (50.0, 5000.0), possible=(0.0, 1e12)),
        Parameter("i_0", "", (1e-4, 0.01), possible=(0.0, 1.0)),
    )
    _length = 14

    def expected_counts(self, theta: ArrayLike) -> Tensor:
        """Solve the model without its noise.

        Args:
            theta: Parameters (4,) or (N, 4).

        Returns:
            The mean count phi i(t) on each day, (N, 14) in float64.
        """
        return self._solve(self._checked(theta))

    def _solve(self, theta: Tensor) -> Tensor:
        beta, gamma, phi, initial = theta.T
        return phi[:, None] * infected_fraction(
            beta, gamma, initial, step=1 / _STEPS_PER_DAY, every=_STEPS_PER_DAY, length=self._length
        )

    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        return torch.poisson(self._solve(theta), generator=generator)

    def _score(self, x: Tensor, solution: Tensor) -> Tensor:
        seen = ~x.isnan()
        counts, means = as_counts(x, "whole numbers, zero or more")[seen], solution[:, seen]
        return (counts.xlogy(means) - means - (counts + 1).lgamma()).sum(1)


def school_outbreak() -> pd.DataFrame:
    """Return the 14 days of influenza among the 763 boys of an English school in 1978.

    The columns are `date`, `in_bed` and `convalescent`. Both counts are of boys in that state
    on the day, not of new cases. `ExtendedSIR` models `in_bed`.

    The outbreak was reported in the British Medical Journal 1:578 (1978). The numbers are from
    De Vries et al., A Course in Mathematical Biology (SIAM, 2006), as packaged by Simon Frost
    for the R package `outbreaks`, whose MIT licence is in `school_outbreak.NOTICE`.
    """
    with (files(__package__) / "school_outbreak.csv").open() as table:
        return pd.read_csv(table, parse_dates=["date"])
