"""`Mixture` and `Classes`: the distributions that the heads return."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import log_ndtr, ndtri

from .._random import uniform
from ..priors import normal_cdf
from .masks import any_true

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NARROW_CELL = 0.1
FARTHEST = -1000  # In deviations. Much further out, the gradient of log_ndtr overflows in float32.
NODES = 12  # Evenly spaced quantiles of each component.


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

    def cpu(self) -> "Mixture":
        """Return the distribution on the CPU."""
        return self if self.loc.is_cpu else Mixture(self.parameters.cpu())

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of at most `value`, which may have further axes in front."""
        standard = (value.unsqueeze(-self.loc.ndim) - self.loc) * (-self.log_scale).exp()
        return (self.logits.softmax(0) * normal_cdf(standard)).sum(-self.loc.ndim)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density."""
        standard = (value - self.loc) * (-self.log_scale).exp()
        return self._mix(
            torch.addcmul(-HALF_LOG_TAU - self.log_scale, standard, standard, value=-0.5)
        )

    def log_cell(self, start: Tensor, width: Tensor) -> Tensor:
        """Return the log mass of [start, start + width], or the log density where width is 0."""
        if not any_true(width):
            return self.log_prob(start)
        precision = (-self.log_scale).exp()
        middle = -(start + width / 2 - self.loc).abs() * precision  # The lower tail is exact.
        half = (width / 2 * precision).clamp_min(NARROW_CELL / 2)
        lower, upper = (log_ndtr(end.clamp_min(FARTHEST)) for end in (middle - half, middle + half))
        wide = upper + (-(lower - upper).clamp_max(-1e-3).expm1()).log()
        narrow = width.where(width > 0, 1.0).log() - self.log_scale - middle**2 / 2 - HALF_LOG_TAU
        return self._mix(wide.where(width * precision > NARROW_CELL, narrow))

    def normal_score(self, start: Tensor, width: Tensor) -> Tensor:
        """Return the normal quantile at which a cell lies: how surprising it is, and which way."""
        scale = self.log_scale.exp()
        below = self._mix(log_ndtr((start + width - self.loc) / scale)).double().exp()
        above = self._mix(log_ndtr((self.loc - start) / scale)).double().exp()
        return ndtri(below.minimum(above).clamp(1e-300, 0.5)) * (above - below).sign()

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw values from random numbers of a shape, which broadcasts with the batch shape."""
        component = _pick(self.logits, uniform(generator, *shape))[None]
        loc = self.loc.expand(-1, *component.shape[1:]).gather(0, component)[0]
        scale = self.log_scale.expand(-1, *component.shape[1:]).gather(0, component)[0].exp()
        noise = torch.randn(shape, generator=generator, dtype=loc.dtype, device=generator.device)
        return torch.addcmul(loc, scale, noise.to(loc.device))

    def quadrature(self) -> tuple[Tensor, Tensor]:
        """Return values and weights (Q, ...) whose weighted sums stand for expectations."""
        nodes = ndtri((torch.arange(NODES).to(self.loc) + 0.5) / NODES)
        nodes = (nodes / nodes.std(correction=0)).view(-1, *[1] * self.loc.ndim)
        values = self.loc + self.log_scale.exp() * nodes
        weights = (self.logits.softmax(0) / NODES).expand_as(values)
        return values.flatten(0, 1), weights.flatten(0, 1)

    def draw_tilted(
        self, edges: Tensor, factors: Tensor, shape: torch.Size, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draw from the density times a step function, and return that product's log mass too.

        The step function is `factors[i]` between `edges[i]` and `edges[i + 1]`.
        """
        parameters = self.parameters.double().expand(-1, *shape).flatten(1)
        full = Mixture(parameters)
        scale = full.log_scale.exp()
        below = normal_cdf((edges[:, None, None] - full.loc) / scale)
        masses = (below.diff(dim=0) + 1e-30) * full.logits.softmax(0) * factors[:, None, None]
        cumulative = masses.flatten(0, 1).cumsum(0)
        first, second = uniform(generator, 2, shape.numel()).to(parameters)
        chosen = (cumulative[:-1] <= first * cumulative[-1]).sum(0)
        step, component, draw = chosen // len(scale), chosen % len(scale), torch.arange(len(first))
        level = below[step, component, draw].lerp(below[step + 1, component, draw], second)
        normal = ndtri(level.clamp(1e-300, 1 - 1e-16))
        values = full.loc[component, draw] + scale[component, draw] * normal
        values = values.clamp(edges[step], edges[step + 1])
        return values.to(self.loc).view(shape), cumulative[-1].log().view(shape)

    def _mix(self, terms: Tensor) -> Tensor:
        return (self.logits.log_softmax(0) + terms).logsumexp(0)


class Classes(Distribution):
    """A categorical distribution over 0, ..., K - 1, with `logits` of shape (K, ...)."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.nonnegative_integer

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        super().__init__(logits.shape[1:], validate_args=False)

    def cpu(self) -> "Classes":
        """Return the distribution on the CPU."""
        return Classes(self.logits.cpu())

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log mass of class indices."""
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        index = value.long().expand(1, *shape)
        return self.logits.log_softmax(0).expand(-1, *shape).gather(0, index)[0]

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw class indices of a shape to which the batch shape broadcasts."""
        return self.icdf(uniform(generator, *shape))

    def icdf(self, value: Tensor) -> Tensor:
        """Return the class indices at levels in [0, 1), to which the batch shape broadcasts."""
        return _pick(self.logits, value).float()


def _pick(logits: Tensor, level: Tensor) -> Tensor:
    """Invert the CDF over the first axis. Over a few rows, a product is the fastest running sum."""
    count = len(logits)
    masses = logits.softmax(0).flatten(1)
    below = (
        logits.new_ones(count - 1, count).tril_() @ masses if count <= 64 else masses.cumsum(0)[:-1]
    )
    level = level.to(logits.device)
    return (level - below.view(count - 1, *logits.shape[1:])).sign_().relu_().sum(0).long()
