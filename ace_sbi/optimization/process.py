"""A Gaussian process over all coordinates, for boxes with more of them than the network reads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtri

# Prior means of the log variances of the kernel's six terms, of the noise and of the noise that
# grows with the value, and of the log sharpness. Each coordinate's log relevance has the mean 0.
PRIOR_MEANS = 0.0, -1, -2, -2, -3, -2, -6, -5, 2.3
DEVIATION, RELEVANCE_DEVIATION = 3.0, 1.0
FITTING_STEPS = 8  # So few also keep the relevances from fitting the noise.
FREQUENCIES, AMPLITUDES = (2.0, 4.0), (0.9, 0.4)
SOFTNESS = 3


class Features(NamedTuple):
    """Of M places: offsets from the center (M, D), their squares, and waves (M, F, D)."""

    offsets: Tensor
    squares: Tensor
    waves: Tensor


class Kernel:
    """A sum of a plane, three quadratics, waves along each axis, and a Matérn 5/2 kernel.

    The quadratics are a round one, one along the axes, and any. With few points a dimension, the
    marginal likelihood picks the simple terms.

    Attributes:
        sharpness: The factor on squared distances in the Matérn kernel.
        relevances: The share (D,) of each coordinate in every term.
    """

    def __init__(self, parameters: Tensor) -> None:
        self.variances, self.noises = parameters[:6].exp(), parameters[6:8].exp()
        self.sharpness, self.relevances = parameters[8].exp(), parameters[9:].softmax(0)

    def __call__(self, u: Features, v: Features) -> Tensor:
        """Return the covariances (M, N) between two sets of places."""
        (plane, radial, axial, full, wavy, rough), shares = self.variances, self.relevances
        products = u.offsets * shares @ v.offsets.T
        u_radial, v_radial = u.squares @ shares, v.squares @ shares
        squares = self.sharpness * torch.add(u_radial[:, None] + v_radial, products, alpha=-2)
        distances = squares.clamp_min(1e-12).sqrt()
        matern = torch.add(1 + distances, squares, alpha=1 / 3) * (rough.log() - distances).exp()
        return (
            torch.addcmul(1 + matern, products, plane + full * products)
            .addr(radial * u_radial, v_radial)
            .addmm(u.squares * (axial * shares), v.squares.T)
            .addmm((u.waves * (wavy * shares)).flatten(1), v.waves.flatten(1).T)
        )

    def diagonal(self, u: Features) -> Tensor:
        """Return the variances (M,) at places."""
        (plane, radial, axial, full, wavy, rough), shares = self.variances, self.relevances
        constant, squares = 1 + rough + wavy * sum(a**2 for a in AMPLITUDES), u.squares @ shares
        return (
            constant
            + squares * (plane + (radial + full) * squares)
            + u.squares**2 @ (axial * shares)
        )

    def noise(self, heights: Tensor) -> Tensor:
        """Return the noise's variances (N,) at these heights."""
        return self.noises[0] + self.noises[1] * heights.square()


class Process:
    """A regression of values (N,) on places (N, D), of which the first is the best.

    It models heights, asinh((y - y[0]) / softness) on a scale of 1. NaN counts as a little worse
    than the worst value.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.center, self.level = x[0], y[0]
        gaps = y - self.level
        gaps = gaps.where(~gaps.isnan(), 1.2 * gaps.nan_to_num().abs().max())
        self.softness = SOFTNESS * gaps[gaps != 0].abs().median().nan_to_num(1.0)
        warped = (gaps / self.softness).asinh().clamp(-10, 10)
        self.scale = warped.square().mean().sqrt().clamp_min(1e-9)
        heights, self._known = warped / self.scale, self._features(x)
        # The fit needs only the signs of gradients, and takes half the time in float32.
        rough = Features(*(part.float() for part in self._known))
        self.kernel = Kernel(_fit(rough, heights.float()).double())
        self._precision = _precision(_covariance(self.kernel, self._known, heights))
        self._weights = self._precision @ heights
        self._residuals = self.kernel.noise(heights) * self._weights

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation (M,) of the heights at places (M, D)."""
        features = self._features(x)
        cross = self.kernel(features, self._known)
        variance = self.kernel.diagonal(features) - (cross @ self._precision * cross).sum(1)
        return cross @ self._weights, variance.clamp_min(1e-14).sqrt()

    def height(self, y: float) -> Tensor:
        """Map a value to its height."""
        return ((y - self.level) / self.softness).asinh() / self.scale

    def value(self, heights: Tensor) -> Tensor:
        """Undo `height`."""
        return self.level + self.softness * (self.scale * heights).clamp(-30, 30).sinh()

    def quantiles(self, places: Tensor, levels: list[float]) -> Tensor:
        """Return quantiles (Q, M) of the function's values at places (M, D)."""
        mean, deviation = self(places)
        return self.value(mean + deviation * ndtri(mean.new_tensor(levels))[:, None])

    def moved_to(self, places: Tensor) -> Tensor:
        """Return the values (M,) that the first M evaluations would have given at other places.

        Each keeps its residual, so what the process cannot explain is still there.
        """
        return self.value(self(places)[0] + self._residuals[: len(places)])

    def _features(self, x: Tensor) -> Features:
        angles = x[:, None] * x.new_tensor(FREQUENCIES)[:, None]
        waves = torch.cat([angles.sin(), angles.cos()], 1) * x.new_tensor(2 * AMPLITUDES)[:, None]
        return Features(offsets := x - self.center, offsets.square(), waves)


def ascend(
    objective: Callable[[Tensor], Tensor],
    start: Tensor,
    steps: Tensor,
    count: int,
    limit: float = math.inf,
) -> Tensor:
    """Climb by `count` steps of Rprop, which needs only the gradient's signs, within ±`limit`."""
    point, last = start, torch.zeros_like(start)
    for _ in range(count):
        with torch.enable_grad():
            variable = point.detach().requires_grad_()
            signs = torch.autograd.grad(objective(variable).sum(), variable)[0].sign()
        steps = torch.where(signs * last < 0, steps * 0.5, steps * 1.15)
        point, last = (point + steps * signs).clamp(-limit, limit), signs
    return point


def _fit(features: Features, heights: Tensor) -> Tensor:
    """Return the kernel's parameters, most of the way from their prior mean to their mode."""
    prior = torch.cat([heights.new_tensor(PRIOR_MEANS), torch.zeros_like(features.offsets[0])])
    deviations = torch.full_like(prior, RELEVANCE_DEVIATION)
    deviations[: len(PRIOR_MEANS)] = DEVIATION

    def log_posterior(parameters: Tensor) -> Tensor:
        """Return a stand-in that has the right gradient, without differentiating the inverse."""
        covariance = _covariance(Kernel(parameters), features, heights)
        precision = _precision(covariance.detach())
        weights = precision @ heights
        fit = covariance.flatten() @ precision.addr(weights, weights, beta=-1).flatten()
        return fit - ((parameters - prior) / deviations).square().sum()

    return ascend(log_posterior, prior, deviations.clamp_max(2) / 2, FITTING_STEPS)


def _covariance(kernel: Kernel, features: Features, heights: Tensor) -> Tensor:
    covariance = kernel(features, features)
    jitter = 4 * torch.finfo(heights.dtype).eps * covariance.detach().trace() + 1e-8
    covariance.diagonal().add_(kernel.noise(heights) + jitter)
    return covariance


def _precision(covariance: Tensor) -> Tensor:
    """Invert a covariance, with a larger diagonal if rounding has made it indefinite."""
    for power in range(-5, 2):
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if not failed:
            break
        covariance = covariance + (10.0**power * covariance.diagonal()).diag()
    return torch.cholesky_inverse(factor)
