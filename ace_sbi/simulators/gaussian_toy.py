"""The Gaussian toy problem."""

import math

import numpy as np
import torch
from torch import Tensor

from ._base import GridSimulator, Parameter


class GaussianToy(GridSimulator):
    """Independent draws x[t] ~ Normal(mu, sigma^2); x is (N, num_points).

    The likelihood and the exact posterior take any number of points.

    Args:
        num_points: The number of draws in one simulation.
    """

    parameters = (
        Parameter("mu", "", (-1.0, 1.0), possible=(-math.inf, math.inf)),
        Parameter("sigma", "", (0.1, 1.0), possible=(1e-30, math.inf)),
    )
    _length = None

    def __init__(self, num_points: int = 10) -> None:
        if not isinstance(num_points, int | np.integer) or num_points < 1:
            raise ValueError(f"num_points must be a positive integer, got {num_points!r}.")
        super().__init__()
        self.num_points = int(num_points)

    def __repr__(self) -> str:
        return f"GaussianToy(num_points={self.num_points})"

    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.randn(len(theta), self.num_points, dtype=theta.dtype, generator=generator)
        return theta[:, :1] + theta[:, 1:] * noise

    def _terms(self, x: Tensor, solution: Tensor) -> Tensor:
        normal = torch.distributions.Normal(solution[:, :1], solution[:, 1:], validate_args=False)
        return normal.log_prob(x).masked_fill(x.isnan(), 0.0)

    def _score(self, x: Tensor, solution: Tensor) -> Tensor:
        mu, sigma = solution.T
        points = x[~x.isnan()]
        count = len(points)
        centre = points.sum() / max(count, 1)
        squares = (points - centre).square().sum() + count * (mu - centre).square()
        return -squares / (2 * sigma.square()) - count * (math.sqrt(2 * math.pi) * sigma).log()
