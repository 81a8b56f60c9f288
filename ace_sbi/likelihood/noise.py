"""`Noise`: the distribution of a standardised residual."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .._random import uniform

HALF_LOG_TAU = 0.5 * math.log(math.tau)
# Gauss-Hermite quadrature.
NODES = -2.85697, -1.35563, 0.0, 1.35563, 2.85697
WEIGHTS = 0.011257, 0.222076, 0.533334, 0.222076, 0.011257


@dataclass(frozen=True)
class Noise:
    """The sinh-arcsinh distribution (Jones and Pewsey, 2009), with a mixture as its base.

    A residual u maps to e = sinh(exp(tails) asinh(u) - skew), which is standard normal or follows
    a mixture of K normals. All tensors broadcast against the residuals.

    Attributes:
        skew: Positive for a long right tail.
        tails: Negative for heavy tails.
        mixture: (3 K, ...): logits, means and log precisions, or None.
        drift: What is added to the residual, or None.
    """

    skew: Tensor
    tails: Tensor
    mixture: Tensor | None = None
    drift: Tensor | None = None

    def log_prob(self, u: Tensor) -> Tensor:
        """Return the log density."""
        angle, root = self._angle(u)
        e = angle.sinh()
        square = e.square()
        log_slope = ((1 + square).sqrt() / root).log() + (self.tails - HALF_LOG_TAU)
        if self.mixture is None:
            return log_slope.sub(square, alpha=0.5)
        log_weight, mean, log_precision = self._components(self.mixture)
        standard = (e - mean) * log_precision.exp()
        return log_slope + _log_sum(
            torch.addcmul(log_weight + log_precision, standard, standard, value=-0.5)
        )

    def log_mass(self, low: Tensor, high: Tensor) -> Tensor:
        """Return the log probability of the interval from `low` to `high`."""
        low, high = self._angle(low)[0].sinh(), self._angle(high)[0].sinh()
        if self.mixture is None:
            return _normal_log_mass(low, high)
        log_weight, mean, log_precision = self._components(self.mixture)
        precision = log_precision.exp()
        masses = _normal_log_mass((low - mean) * precision, (high - mean) * precision)
        return _log_sum(log_weight + masses)

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw residuals of a shape to which the tensors broadcast."""
        e = torch.randn(shape, generator=generator, dtype=torch.float32)
        if self.mixture is not None:
            log_weight, mean, log_precision = self._components(self.mixture)
            below = log_weight.exp().cumsum(0)[:-1]
            chosen = (uniform(generator, *shape) > below).sum(0, keepdim=True)
            e = (mean + e / log_precision.exp()).gather(0, chosen)[0]
        return self._residual(e)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance, if the base is normal."""
        nodes, weights = torch.tensor([NODES, WEIGHTS]).float().view(2, -1, *[1] * self.skew.ndim)
        values = self._residual(nodes)
        mean = (weights * values).sum(0)
        return mean, (weights * (values - mean).square()).sum(0)

    def _angle(self, u: Tensor) -> tuple[Tensor, Tensor]:
        arc, root = _asinh(u if self.drift is None else u - self.drift)
        return torch.addcmul(-self.skew, self.tails.exp(), arc).clamp(-15, 15), root

    def _residual(self, e: Tensor) -> Tensor:
        u = ((_asinh(e)[0] + self.skew) * (-self.tails).exp()).clamp(-15, 15).sinh()
        return u if self.drift is None else u + self.drift

    @staticmethod
    def _components(mixture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, mean, log_precision = mixture.chunk(3)
        return logits.log_softmax(0), mean, log_precision.clamp(-6, 7)


def _asinh(u: Tensor) -> tuple[Tensor, Tensor]:
    """Return asinh(u) and sqrt(1 + u²). torch's asinh takes seven times as long."""
    sign, root = torch.ones((), dtype=u.dtype).copysign(u.detach()), (1 + u.square()).sqrt()
    return torch.addcmul(root, sign, u).log() * sign, root


def _log_sum(terms: Tensor) -> Tensor:
    """Return logsumexp over the first axis, without the subnormal numbers that slow it down."""
    top = terms.detach().amax(0)
    return (terms - top).clamp_min(-30).exp().sum(0).log() + top


def _normal_log_mass(low: Tensor, high: Tensor) -> Tensor:
    """Return log(Φ(high) - Φ(low)), several times faster than `log_ndtr` does."""
    near, far = torch.maximum(low, -high) * 0.5**0.5, torch.maximum(high, -low) * 0.5**0.5
    # erfc underflows, so a distant interval moves in to 5, and pays the difference of the squares.
    excess = (near - 5).relu()
    mass = (near - excess).clamp_min(-6).erfc() - (far - excess).clamp_max(6.5).erfc()
    return torch.addcmul((mass / 2).clamp_min(1e-25).log(), excess, excess + 10.2, value=-1)
