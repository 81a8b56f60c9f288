"""Metropolis proposals around a fitted ellipse, and the Laplace approximation that starts one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

CANDIDATES, STARTS = 256, 3
WALKS = 0.2  # The share of proposals that are a plain random walk, in case the ellipse is far off.


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    """Draw float64 values on [0, 1)."""
    return torch.rand(shape, generator=generator, dtype=torch.float64)


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    """Draw standard normal values. torch makes them four times faster in float32."""
    return torch.randn(shape, generator=generator, dtype=torch.float32).double()


def crank_nicolson(y: Tensor, step: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Propose points that leave a standard Student distribution invariant.

    Args:
        y: The present points (..., n).
        step: (..., 1). A small one makes a random walk, and 1 or more an independent draw.

    Returns:
        The proposals, and their log Hastings ratio (...).
    """
    size, step = y.shape[-1], step.clamp_max(1)
    freedom, local = 4 + size, step < 1
    radius = freedom + y.square().sum(-1, keepdim=True)
    squares = normal(generator, *y.shape[:-1], freedom + size).square()
    given = radius / squares.sum(-1, keepdim=True)
    variance = given.where(local, freedom / squares[..., :freedom].sum(-1, keepdim=True))
    new = (1 - step.square()).sqrt() * y + step * variance.sqrt() * normal(generator, *y.shape)
    ratio = (freedom + new.square().sum(-1)) / radius[..., 0]
    return new, (freedom + size) / 2 * ratio.log()


@dataclass(frozen=True)
class Ellipse:
    """The mean (n,) and the covariance's Cholesky factor (n, n) of a distribution, roughly."""

    mean: Tensor
    root: Tensor

    @classmethod
    def laplace(
        cls, log_prob: Callable[[Tensor], Tensor], size: int, generator: torch.Generator
    ) -> Self:
        """Fit the highest peak of a log density of points (S, n), whose prior is standard normal.

        Derivatives are finite differences, since users' functions need not have any.
        """
        eye = torch.eye(size, dtype=torch.float64)

        def loss(points: Tensor) -> Tensor:
            return (-log_prob(points.reshape(-1, size))).nan_to_num(1e30, 1e30, 1e30)

        def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            values = loss(torch.tensor(point) + 1e-6 * torch.cat([0 * eye[:1], eye, -eye]))
            return float(values[0]), ((values[1 : size + 1] - values[size + 1 :]) / 2e-6).numpy()

        points = normal(generator, CANDIDATES, size)
        points[::2] *= 1e-4 ** uniform(generator, CANDIDATES // 2, 1)  # For vague priors.
        options = {"maxiter": 50 + 10 * size, "gtol": 1e-2}
        with np.errstate(all="ignore"):
            starts = points[loss(points).argsort()[:STARTS]].numpy()
            fits = [minimize(with_gradient, start, jac=True, options=options) for start in starts]
        mode = torch.tensor(min(fits, key=lambda fit: fit.fun).x)

        # Each coordinate's step is the longest over which the density falls by under a nat.
        ladder = torch.logspace(-7, 0, 15, dtype=torch.float64)
        least, offsets = loss(mode), ladder[:, None, None] * eye
        up, down = (loss(mode + side * offsets).view(-1, size) - least for side in (1, -1))
        rung = ((up + down < 2).cumprod(0).sum(0) - 1).clamp_min(0)
        steps, rises = ladder[rung] * eye, (up + down)[rung, torch.arange(size)]
        i, j = torch.triu_indices(size, size, 1)
        pairs = sum(loss(mode + side * (steps[i] + steps[j])) - least for side in (1, -1))
        hessian = rises.diag()
        hessian[i, j] = hessian[j, i] = (pairs - rises[i] - rises[j]) / 2
        values, vectors = torch.linalg.eigh(hessian.clamp(-2, 2) + steps.square() / 10)
        axes = steps @ vectors * values.abs().clamp_min(1e-6).rsqrt()
        # No direction is taken to be wider than the prior.
        directions, lengths, _ = torch.linalg.svd(axes)
        return cls(mode, _root(directions * lengths.clamp_max(1).square() @ directions.T))

    def refit(self, trace: Tensor) -> Self:
        """Move towards the moments of chains (steps, C, n), as far as those can be trusted."""
        points, size = trace.flatten(0, 1), len(self.mean)
        covariance = torch.atleast_2d(points.T.cov())
        effective = float((trace.diff(dim=0).square() / covariance.diag()).nan_to_num().sum())
        share = effective / (effective + 8 * size**2)
        blend = torch.lerp(self.root @ self.root.T, covariance, share)
        return type(self)(self.mean.lerp(points.mean(0), share), _root(blend))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Return normal points (count, n)."""
        return self.mean + normal(generator, count, len(self.mean)) @ self.root.T

    def propose(self, u: Tensor, step: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return proposals from points (C, n), and their log Hastings ratio (C,)."""
        y = torch.linalg.solve_triangular(self.root, (u - self.mean).T, upper=False).T
        steps = step * 0.2 ** uniform(generator, len(u), 1)
        new, ratio = crank_nicolson(y, steps, generator)
        walked = y + steps.clamp_max(2.4 / math.sqrt(u.shape[1])) * normal(generator, *y.shape)
        walks = uniform(generator, len(u)) < WALKS
        return self.mean + walked.where(walks[:, None], new) @ self.root.T, ratio * ~walks

    def marginal(self, size: int) -> Self:
        """Return that of the first coordinates."""
        return type(self)(self.mean[:size], self.root[:size, :size])


def _root(covariance: Tensor) -> Tensor:
    return torch.linalg.cholesky(covariance + 1e-10 * covariance.diag().diag())
