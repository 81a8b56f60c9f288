"""`Surrogate`: a quadratic stand-in for each group's log-likelihood, which steers the sampler."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

FARTHEST_PEAK = 10.0  # In z, from where the surrogate was fitted.
NUMBERS_AT_ONCE = 2**22


class Move(NamedTuple):
    """Pairs of points (n, G, L), and the true log-likelihood's gain (n, G) between them."""

    before: Tensor
    after: Tensor
    gain: Tensor


class Conditional(NamedTuple):
    """Each group's normal posterior over the free columns, given what all groups have in common.

    A point's noise is its distance from the mean in standard deviations: root' (z - base) - pull.
    """

    base: Tensor  # (S, G, L): the population's mean, and the shared parameters
    root: Tensor  # (S, G, F, F): the Cholesky factor of the precision
    pull: Tensor  # (S, G, F)
    free: list[int]

    @property
    def log_volume(self) -> Tensor:
        """log |dz / d noise|, (S, G)."""
        return -self.root.diagonal(0, -2, -1).log().sum(-1)

    def noise(self, z: Tensor) -> Tensor:
        """Map points (S, G, L) to noise (S, G, F)."""
        return (self.root * (z - self.base)[..., self.free, None]).sum(-2) - self.pull

    def point(self, noise: Tensor, z: Tensor, others: Tensor) -> Tensor:
        """Undo `noise`. The columns `others`, a mask (L,), are taken from z."""
        point = z.where(others, self.base)
        point[..., self.free] += _solve(self.root.mT, noise + self.pull, upper=True)
        return point


@dataclass(frozen=True)
class Surrogate:
    """slope · d - d' curvature d / 2 for each group, where d = z - center.

    Attributes:
        center, slope: (G, L).
        curvature: (G, L, L), positive semi-definite.
        smooth: The columns that it reads. Slope and curvature are 0 in all others.
    """

    center: Tensor
    slope: Tensor
    curvature: Tensor
    smooth: Tensor

    @classmethod
    def from_posterior(cls, z: Tensor, smooth: Tensor) -> Self:
        """Divide a normal fit to posterior draws (S, G, L) by their standard normal prior."""
        center, eye = z.mean(0), torch.eye(z.shape[2], dtype=z.dtype)
        offsets = ((z - center) * smooth).transpose(0, 1)
        covariance = offsets.mT @ offsets / len(z) + eye * torch.where(smooth, 1e-14, 1.0)
        return cls(center, center * smooth, covariance.inverse() - eye, smooth)._concave()

    def __call__(self, z: Tensor) -> Tensor:
        """Return the log-likelihoods (S, G) of points (S, G, L)."""
        return ((self.slope + self.gradient(z)) * (z - self.center)).sum(-1) / 2

    def gradient(self, z: Tensor) -> Tensor:
        """Return the gradients at points (S, G, L)."""
        return self.slope - ((z - self.center).transpose(0, 1) @ self.curvature).transpose(0, 1)

    @property
    def precision(self) -> Tensor:
        """That (G, L, L) of each group's posterior under the training prior."""
        return self.curvature + torch.eye(self.center.shape[1], dtype=torch.float64)

    def times(self, mean: Tensor, deviation: Tensor, free: list[int]) -> Conditional:
        """Multiply by a normal with a mean (S, G, L) and deviations (S, G, F) in free columns."""
        root, _ = cholesky_ex(self.curvature[:, free][..., free] + (deviation**-2).diag_embed())
        return Conditional(mean, root, _solve(root, self.gradient(mean)[..., free], False), free)

    def refit(self, moves: list[Move], center: Tensor) -> Self:
        """Regress the error in the gains of some moves on linear and quadratic terms.

        Differences cancel what the surrogate cannot express, such as a discrete parameter's part.
        """
        before, after, gain = map(torch.cat, zip(*moves, strict=True))
        slope, curvature = self.gradient(center[None])[0], self.curvature.clone()
        error = (gain - self(after) + self(before)).nan_to_num(0.0, 0.0, 0.0)
        (columns,) = self.smooth.nonzero().T
        # A fall off a cliff, such as a hard edge, says little about the peak.
        weights = (1 + gain.abs() / (2 + len(columns))).pow(-3).nan_to_num()
        step = max(1, NUMBERS_AT_ONCE // (len(gain) * (len(columns) + 1) ** 2))
        for rows in torch.arange(len(center)).split(step):
            root = cholesky_ex(self.precision[rows][:, columns][..., columns]).L
            ends = (
                (z[:, rows] - center[rows])[..., columns].transpose(0, 1) for z in (before, after)
            )
            start, end = (z.nan_to_num(0.0, 0.0, 0.0) @ root for z in ends)
            linear, square = _regress(start, end, error[:, rows].T, weights[:, rows].T)
            slope[rows[:, None], columns] += (root @ linear[..., None])[..., 0]
            curvature[rows[:, None, None], columns[:, None], columns] -= root @ square @ root.mT
        return type(self)(center, slope, curvature, self.smooth)._concave()

    def _concave(self) -> Self:
        values, vectors = torch.linalg.eigh(self.curvature)
        least = (self.slope[:, None] @ vectors)[:, 0].abs() / FARTHEST_PEAK
        curvature = vectors * values.maximum(least)[:, None] @ vectors.mT
        curvature = curvature * self.smooth * self.smooth[:, None]
        return type(self)(self.center, self.slope, curvature, self.smooth)


def _regress(start: Tensor, end: Tensor, error: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient (G, F) and the Hessian (G, F, F) that explain errors (G, n) of moves."""
    count, size = start.shape[1:]
    i, j = torch.triu_indices(size, size)
    if len(i) > count / 3:
        i = j = torch.arange(size)
    design = torch.cat([end - start, end[..., i] * end[..., j] - start[..., i] * start[..., j]], -1)
    scaled = weights / ((end - start).square().sum(-1) + 1e-5)
    # The mean square error in the slope is the noise. It also bounds the error in the curvature.
    noise = ((scaled * error.square()).sum(1) / (weights.sum(1) + 1e-9))[:, None]
    quadratic = (noise / (0.3 + noise).square() + 1e-9).expand(-1, len(i))
    ridge = torch.cat([torch.full_like(start[:, 0], 0.3), quadratic], 1).diag_embed()
    weighted = (design * scaled[..., None]).mT
    solution = torch.linalg.solve(weighted @ design + ridge, weighted @ error[..., None])[..., 0]
    half = start.new_zeros(len(start), size, size)
    half[:, i, j] = solution[:, size:]
    return solution[:, :size], half + half.mT


def _solve(triangle: Tensor, vector: Tensor, upper: bool) -> Tensor:
    return solve_triangular(triangle, vector[..., None], upper=upper)[..., 0]
