"""The population of one parameter, for S values of the hyperparameters and G groups."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from ..._random import draw_seed, seeded
from ...priors import normal_cdf, normal_log_prob
from ...variables import Latent

LEAST_MASS = 1e-10  # Below this, a difference of two CDFs has too few digits.
NARROWEST = 1e-9
THIN = 3.0  # The normal score beyond which the training prior has few simulations.
MOST_REJECTIONS = 2000
_VALIDATION = threading.RLock()


class Law(ABC):
    """A distribution within the training prior's support. Its tensors broadcast to (S, G)."""

    def __init__(self, latent: Latent) -> None:
        self.latent = latent

    @abstractmethod
    def log_prob(self, z: Tensor, value: Tensor) -> Tensor:
        """Return the log density (S, G) of z, given the same points in the user's units too."""

    @abstractmethod
    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Return values (S, 1) in the user's units, where S is `count`."""

    @abstractmethod
    def outside(self) -> Tensor:
        """Return the share of the population that the simulations do not cover."""

    @property
    def exists(self) -> Tensor:
        """Where enough of it lies within the support to be normalised."""
        return torch.ones((), dtype=torch.bool)

    def normal(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the deviation of a like normal in z, which only steers moves."""
        return torch.zeros(()), torch.ones(())


Laws = dict[int, Law]  # By column.


class NormalScores(Law):
    """The default: the parameter's normal score under the training prior is normal."""

    def __init__(self, latent: Latent, loc: Tensor, scale: Tensor) -> None:
        super().__init__(latent)
        self.loc, self.scale = loc, scale.clamp_min(NARROWEST)

    def log_prob(self, z: Tensor, value: Tensor) -> Tensor:
        return normal_log_prob((z - self.loc) / self.scale) - self.scale.log()

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(count, 1, generator=generator, dtype=torch.float64)
        return self.latent.decode(self.loc + self.scale * noise)

    def outside(self) -> Tensor:
        below, above = (normal_cdf((side * self.loc - THIN) / self.scale) for side in (-1, 1))
        return below + above

    def normal(self) -> tuple[Tensor, Tensor]:
        return self.loc, self.scale

    def summary(self) -> tuple[Tensor, Tensor]:
        """Return, in the user's units, the median and half of the central 68% interval."""
        low, median, high = (self.latent.decode(self.loc + k * self.scale) for k in (-1, 0, 1))
        return median, (high - low) / 2


class UserLaw(Law):
    """A user's torch distribution, cut to the training prior's support and normalised there.

    Args:
        latent: The parameter.
        distribution: Its population.
        entry: Where along the distribution's last axis the parameter lies, if that is a vector's.
    """

    def __init__(self, latent: Latent, distribution: Distribution, entry: int | None) -> None:
        super().__init__(latent)
        self.distribution, self.entry = distribution, entry

    @property
    @abstractmethod
    def mass(self) -> Tensor:
        """The distribution's mass within the support."""

    @property
    def exists(self) -> Tensor:
        return self.mass > LEAST_MASS

    @property
    def has_covariates(self) -> bool:
        """Whether it differs among the groups."""
        return (
            math.prod(self.distribution.batch_shape[: None if self.entry is None else -1][-1:]) > 1
        )

    def log_prob(self, z: Tensor, value: Tensor) -> Tensor:
        log_prob = self._uncut(value) - self.mass.log() - self.latent.log_jacobian(value, z)
        return log_prob.where(self.exists & (log_prob < torch.inf), -torch.inf)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        distribution, entries = self.distribution, () if self.entry is None else (-1,)
        shape = distribution.batch_shape[: None if self.entry is None else -1]
        rows = (count // shape.numel(),)  # It may be the same for all S.
        with seeded(draw_seed(generator)):
            return redrawn(
                lambda: self._own(distribution.sample(rows).view(count, 1, *entries)),
                self.latent.prior.covers,
            )

    def outside(self) -> Tensor:
        return 1 - self.mass

    def _own(self, values: Tensor) -> Tensor:
        if self.entry is not None:
            values = values[..., min(self.entry, values.shape[-1] - 1)]
        return values.double()

    def _at(self, method: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        """Call a method of the distribution on values (..., S or 1, G or 1)."""
        with validation(False):
            return self._own(method(value if self.entry is None else value[..., None]))

    def _allows(self, value: Tensor) -> Tensor:
        return self._at(self._support.check, value) > 0

    @property
    def _support(self) -> constraints.Constraint:
        with suppress(NotImplementedError):
            return self.distribution.support or constraints.real
        return constraints.real

    def _uncut(self, value: Tensor) -> Tensor:
        allowed = self._allows(value)
        log_prob = self._at(self.distribution.log_prob, value.where(allowed, 0.0))
        return log_prob.where(allowed & ~log_prob.isnan(), -torch.inf)


class CutClasses(UserLaw):
    """The population of a discrete parameter."""

    @cached_property
    def mass(self) -> Tensor:
        classes = self.latent.decode(torch.arange(self.latent.num_classes))
        return self._uncut(classes[:, None, None]).exp().sum(0)


class CutDensity(UserLaw):
    """The population of a continuous parameter. A `cdf` and an `icdf` only make it faster."""

    @cached_property
    def mass(self) -> Tensor:
        return self._mass(self.latent.prior.low, self.latent.prior.high)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        with suppress(NotImplementedError):
            return self._quantile(torch.rand(count, 1, generator=generator, dtype=torch.float64))
        return super().draw(count, generator)

    def outside(self) -> Tensor:
        return 1 - self._mass(*self.latent.reach)

    def normal(self) -> tuple[Tensor, Tensor]:
        levels = normal_cdf(torch.tensor([-1.0, 1.0], dtype=torch.float64)).view(2, 1, 1)
        prior = self.latent.prior
        try:
            ends = self._quantile(levels)
        except NotImplementedError:
            center, scale = self._bulk
            low, high = (normal_cdf((end - center) / scale) for end in (prior.low, prior.high))
            ends = center + scale * torch.special.ndtri(low + (high - low) * levels)
        low, high = prior.to_normal(ends.nan_to_num().clamp(prior.low, prior.high))
        return (low + high) / 2, ((high - low) / 2).clamp_min(NARROWEST)

    def _mass(self, low: float, high: float) -> Tensor:
        try:
            return self._cdf(high, 1.0) - self._cdf(low, 0.0)
        except NotImplementedError:
            return self._integral(low, high)

    def _cdf(self, bound: float, beyond: float) -> Tensor:
        """Return the CDF at a bound, or `beyond` if the distribution's own support ends sooner."""
        value = torch.full((1, 1), bound, dtype=torch.float64)
        if math.isinf(bound) or not (allowed := self._allows(value)).any():
            return torch.full_like(value, beyond)
        return self._at(self.distribution.cdf, value).where(allowed, beyond)

    @cached_property
    def _below(self) -> Tensor:
        return self._cdf(self.latent.prior.low, 0.0)

    def _quantile(self, level: Tensor) -> Tensor:
        values = self._at(self.distribution.icdf, self._below + self.mass * level)
        return values.clamp(self.latent.prior.low, self.latent.prior.high)

    def _integral(self, low: float, high: float) -> Tensor:
        """Integrate the density outwards from its bulk, by the tanh-sinh rule on an asinh scale."""
        center, scale = self._bulk
        low = max(low, _number(getattr(self._support, "lower_bound", low), low))
        high = min(high, _number(getattr(self._support, "upper_bound", high), high))
        center = center.clamp(low, high)
        lengths = torch.stack([((end - center) / scale).asinh() for end in (low, high)])
        lengths = lengths.clamp(-25, 25)
        steps = torch.linspace(-3, 3, 49, dtype=torch.float64).view(-1, 1, 1, 1)
        shares = (math.pi * steps.sinh()).sigmoid()
        weights = math.pi * steps.cosh() * shares * (1 - shares) / 8
        nodes = shares * lengths
        density = self._uncut(center + scale * nodes.sinh()).exp().nan_to_num(posinf=0.0)
        return (weights * lengths.abs() * scale * nodes.cosh() * density).sum((0, 1))

    @cached_property
    def _bulk(self) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, or where there are none, those of the part near the mode."""
        mean = deviation = torch.full((1, 1), torch.nan, dtype=torch.float64)
        with suppress(NotImplementedError):
            moments = self.distribution.mean, self.distribution.stddev
            mean, deviation = (torch.atleast_2d(self._own(moment)) for moment in moments)
        if (known := (mean + deviation).isfinite()).all():
            return mean, deviation
        grid = torch.linspace(-4, 4, 33, dtype=torch.float64).view(-1, 1, 1)
        center, scale = mean.new_zeros(1, 1), mean.new_ones(1, 1)
        for _ in range(6):  # Each round zooms in on the normal scores by up to eight times.
            z = center + scale * grid
            values = self.latent.decode(z)
            weights = (self._uncut(values) - self.latent.log_jacobian(values, z)).nan_to_num()
            weights = weights.softmax(0)
            center = (weights * z).sum(0)
            scale = (weights * (z - center).square()).sum(0).sqrt().maximum(scale / 8)
        low, high = (self.latent.decode(center + k * scale) for k in (-1, 1))
        return mean.where(known, (low + high) / 2), deviation.where(known, (high - low) / 2)


def redrawn(draw: Callable[[], Tensor], allowed: Callable[[Tensor], Tensor]) -> Tensor:
    """Repeat a draw, and keep the first value of each entry that is allowed."""
    values = draw()
    for _ in range(MOST_REJECTIONS):
        if (kept := allowed(values)).all():
            return values
        values = values.where(kept, draw())
    raise ValueError(
        "The population lies so far outside the training prior that no new group can be drawn "
        "inside it. Train with a prior that covers it."
    )


def _number(bound: Tensor | float, otherwise: float) -> float:
    return otherwise if isinstance(bound, Tensor) else bound


@contextmanager
def validation(on: bool) -> Iterator[None]:
    """Switch torch's checks. Without them, far-out values give NaN, which is just rejected."""
    with _VALIDATION:
        before = Distribution._validate_args
        Distribution.set_default_validate_args(on)
        try:
            yield
        finally:
            Distribution.set_default_validate_args(before)
