"""Kernel smoothers of the evaluations, whose guesses the network reads beside each place.

A small network cannot solve for an interpolant, but it can judge which of several to believe,
and how far. Nothing here is optimised: each smoother is one linear solve.
"""

import torch
from torch import Tensor

COUNT = 4


class Smoothers:
    """Kernel ridge regressions of asinh(gap / softness), for B problems and F kernels.

    The first two use plain distances. The slopes that they find give the other two their metric:
    the average outer product of gradients (Radhakrishnan et al., 2024).

    Attributes:
        held_out: The guess at each evaluation from all the others, as `__call__` gives it.
    """

    def __init__(self, offsets: Tensor, gaps: Tensor, typical: Tensor, size: Tensor) -> None:
        """Fit to the offsets (B, N, D) and gaps (B, N) from the best evaluation.

        `typical` (B, 1) is a middling gap, and `size` (B, 1) the number of coordinates.
        """
        self.offsets, self.axes, self.size = offsets, _axis_features(offsets), size[:, None]
        self.softness = typical[:, None] * gaps.new_tensor([[30.0], [1.0], [30.0], [0.2]])
        values = (gaps[:, None] / self.softness).asinh()
        self.center = values.mean(-1, keepdim=True)
        spread = (values - self.center).square().mean(-1, keepdim=True) + 1e-12
        # High values need not be matched closely.
        ridge = gaps.new_tensor([[1e-9], [3e-3], [1e-9], [1e-2]]) + 1e-4 * values.square() / spread
        self.stretches = (0.7 / self.size.sqrt() * torch.eye(offsets.shape[-1]).to(gaps))[:, None]

        centered = (values - self.center)[..., None]
        plain, slope = _matern(self._stretched(offsets), self._stretched(offsets))
        grams = torch.cat([plain, self._additive(self.axes)[0][:, None]], 1)
        first = torch.linalg.cholesky_ex(grams + ridge[:, :2].diag_embed()).L
        pulls = slope[:, 0] * torch.cholesky_solve(centered[:, 0], first[:, 0]).mT
        self.stretches = torch.cat([self.stretches, self._metrics(pulls)], 1)
        learnt = self._stretched(offsets)[:, 1:]
        second = torch.linalg.cholesky_ex(_matern(learnt, learnt)[0] + ridge[:, 2:].diag_embed()).L

        identity = torch.eye(gaps.shape[1]).to(gaps)
        factors = torch.cat([first, second], 1)
        self.whiten = torch.linalg.solve_triangular(factors, identity, upper=False)
        self.white = self.whiten @ centered
        self.variance = self.white.square().mean(-2)
        precision = self.whiten.square().sum(-2)
        self.coefficients = (self.whiten.mT @ self.white)[..., 0]
        errors = self.coefficients / precision
        self.held_out = self._band(values - errors, 1 / precision)

    def __call__(self, offsets: Tensor) -> Tensor:
        """Return the gaps (3, B, F, M) guessed at offsets (B, M, D): low, middle and high."""
        smooth = _matern(self._stretched(self.offsets), self._stretched(offsets))[0]
        additive, own = self._additive(_axis_features(offsets))
        white = self.whiten @ torch.cat([smooth[:, :1], additive[:, None], smooth[:, 1:]], 1)
        unexplained = 1 - white.square().sum(-2)
        unexplained[:, 1] += own - 1
        return self._band(self.center + (self.white.mT @ white)[..., 0, :], unexplained)

    def additive_minimum(self, best: Tensor) -> Tensor:
        """Return the place (B, 1, D) in the box where the sum over the axes is least."""
        weights = (self.coefficients[:, 1, :, None, None].float() * self.axes).sum(1)
        grid = torch.linspace(-1, 1, 21).to(best)
        return grid[
            (_axis_features(grid[:, None] - best) * weights[:, None]).sum(-1).argmin(1, True)
        ]

    def steepness(self) -> Tensor:
        """Return how much each axis matters (B, 1, D), on a log scale."""
        return (self.stretches[:, 2].diagonal(dim1=1, dim2=2)[:, None] * self.size.sqrt() / 2).log()

    def _band(self, mean: Tensor, unexplained: Tensor) -> Tensor:
        deviation = (self.variance * unexplained.clamp_min(0)).sqrt()
        band = torch.stack([mean - deviation, mean, mean + deviation])
        return self.softness * band.clamp(-20, 20).sinh()

    def _stretched(self, offsets: Tensor) -> Tensor:
        return offsets[:, None] @ self.stretches

    def _additive(self, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kernel (B, N, M) of a sum over the axes, and its value at no distance."""
        right = axes.flatten(2) / self.size.float()
        return self.axes.flatten(2) @ right.mT + 1, (right * axes.flatten(2)).sum(-1) + 1

    def _metrics(self, pulls: Tensor) -> Tensor:
        """Return two maps (B, 2, D, D) that stretch steep directions: any, and axes only."""
        gradients = pulls @ self.offsets - pulls.sum(-1, keepdim=True) * self.offsets
        gradients = gradients / (gradients.norm(dim=-1, keepdim=True) + 1e-30)
        metric = gradients.mT @ gradients / gradients.shape[1]
        metric = metric + 0.01 / self.size * torch.eye(metric.shape[-1]).to(metric)
        axes = metric.diagonal(dim1=1, dim2=2).sqrt().diag_embed()
        return torch.stack([0.7 * torch.linalg.cholesky_ex(metric).L, 2.2 * axes], 1)


def _matern(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Matérn 5/2 kernel, and the factor by which it falls with squared distance."""
    distance = torch.cdist(5**0.5 * left, 5**0.5 * right, compute_mode="use_mm_for_euclid_dist")
    decay = (-distance).exp_()
    slope = torch.addcmul(decay, decay, distance)
    return torch.addcmul(slope, decay, distance.square_(), value=1 / 3), slope


def _axis_features(offsets: Tensor) -> Tensor:
    """Return a parabola and waves (..., D, F) along each axis, which all vanish at offset 0."""
    frequencies, offsets = 1.4 * torch.arange(1, 7).float(), offsets.float()[..., None]
    angles = offsets * frequencies
    waves = angles.sin() / frequencies, (1 - angles.cos()) / frequencies
    return torch.cat([offsets, offsets.square(), *waves], -1)
