"""The distributions that the heads return. They draw from a generator that is passed in."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import log_ndtr, ndtri

from .._random import uniform

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NARROW_CELL = 0.1


class Mixture(Distribution):
    """A mixture of K normal distributions on the real line.

    `parameters` is (3 K, ...): logits, means and log standard deviations. The components come
    first because sums over a short last axis are several times slower.
    """

    arg_constraints = {}  # noqa: RUF012
    support = constraints.real

    def __init__(self, parameters: Tensor) -> None:
        self.parameters = parameters
        self.logits, self.loc, log_scale = parameters.chunk(3)
        self.log_scale = log_scale.clamp(-11, 3)
        super().__init__(parameters.shape[1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return (self.logits.softmax(0) * self.loc).sum(0)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        squares = (self.loc - self.mean).square() + (2 * self.log_scale).exp()
        return (self.logits.softmax(0) * squares).sum(0)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density."""
        standard = (value - self.loc) * (-self.log_scale).exp()
        return self._mix(
            torch.addcmul(-HALF_LOG_TAU - self.log_scale, standard, standard, value=-0.5)
        )

    def log_cell(self, start: Tensor, width: Tensor) -> Tensor:
        """Return the log mass of [start, start + width], or the log density where width is 0."""
        if not width.any():
            return self.log_prob(start)
        precision = (-self.log_scale).exp()
        middle = -(start + width / 2 - self.loc).abs() * precision  # The lower tail is exact.
        half = (width / 2 * precision).clamp_min(NARROW_CELL / 2)
        upper = log_ndtr(middle + half)
        wide = upper + (-(log_ndtr(middle - half) - upper).clamp_max(-1e-3).expm1()).log()
        narrow = width.where(width > 0, 1.0).log() - self.log_scale - middle**2 / 2 - HALF_LOG_TAU
        return self._mix(wide.where(width * precision > NARROW_CELL, narrow))

    def normal_score(self, start: Tensor, width: Tensor) -> Tensor:
        """Return the normal quantile at which a cell lies: how surprising it is, and which way."""
        scale = self.log_scale.exp()
        below = self._mix(log_ndtr((start + width - self.loc) / scale)).double().exp()
        above = self._mix(log_ndtr((self.loc - start) / scale)).double().exp()
        return ndtri(below.minimum(above).clamp(1e-300, 0.5)) * (above - below).sign()

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw values of a shape to which the batch shape broadcasts."""
        component = _pick(self.logits, shape, generator)[None]
        loc = self.loc.expand(-1, *shape).gather(0, component)[0]
        scale = self.log_scale.expand(-1, *shape).gather(0, component)[0].exp()
        noise = torch.randn(shape, generator=generator, dtype=loc.dtype)
        return torch.addcmul(loc, scale, noise.to(loc.device))

    def _mix(self, terms: Tensor) -> Tensor:
        return (self.logits.log_softmax(0) + terms).logsumexp(0)


class Classes(Distribution):
    """A categorical distribution over 0, ..., K - 1, with `logits` of shape (K, ...)."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.nonnegative_integer

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        super().__init__(logits.shape[1:], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log mass of class indices."""
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        index = value.long().expand(1, *shape)
        return self.logits.log_softmax(0).expand(-1, *shape).gather(0, index)[0]

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw class indices of a shape to which the batch shape broadcasts."""
        return _pick(self.logits, shape, generator).float()


def _pick(logits: Tensor, shape: torch.Size, generator: torch.Generator) -> Tensor:
    """Invert the CDF over the first axis. A matrix product is the fastest running sum."""
    count = len(logits)
    below = logits.new_ones(count - 1, count).tril_() @ logits.softmax(0).flatten(1)
    level = uniform(generator, *shape).to(logits.device)
    return (level - below.view(count - 1, *logits.shape[1:])).sign_().relu_().sum(0).long()
