"""Any prior as the torch distribution that sbi asks for."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, biject_to, constraints

from .._arrays import as_array
from .marginals import Marginal
from .marginals.foreign import declared_bounds
from .wrappers import is_restricted

if TYPE_CHECKING:
    from .prior import Prior


def suits_sbi(source: Any, prior: "Prior") -> bool:
    """Say whether the user's own object has the shapes, and the true support, that sbi needs."""
    if not isinstance(source, Distribution) or any(m.classes is not None for m in prior.marginals):
        return False
    if source.batch_shape or source.event_shape != (prior.dimension,):
        return False
    try:
        declares_support = source.support is not None
    except NotImplementedError:
        return False
    bounds = torch.stack([prior.low, prior.high], dim=1)
    same_box = torch.equal(declared_bounds(source, prior.dimension), bounds)
    return declares_support and same_box and (prior.fills_box or is_restricted(source))


class PriorAdapter(Distribution):
    """A `Prior` with event shape (D,). It draws float32, unless that is too coarse."""

    def __init__(self, prior: "Prior") -> None:
        super().__init__(event_shape=torch.Size([prior.dimension]), validate_args=False)
        self.prior, self.device = prior, torch.device("cpu")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self.prior.draw(math.prod(sample_shape))
        return self._out(draws.reshape(*sample_shape, self.prior.dimension))

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = self.prior.log_prob(self.prior.snap(as_array(value, "theta", gradients=True)))
        return log_prob.to(self.device, torch.float64 if _is_double(value) else self._dtype)

    def to(self, device: str | torch.device) -> Self:
        """Put results on `device`. The work stays on the CPU."""
        self.device = torch.device(device)
        return self

    @property
    def support(self) -> constraints.Constraint:
        return _Support(self.prior)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {}

    @property
    def mean(self) -> Tensor:
        """The mean, estimated from a fixed sample."""
        return self._out(self._draws.mean(0))

    @property
    def variance(self) -> Tensor:
        """The variance, estimated from a fixed sample."""
        return self._out(self._draws.var(0))

    @cached_property
    def _draws(self) -> Tensor:
        return self.prior.draw(4000, torch.Generator().manual_seed(0))

    @cached_property
    def _dtype(self) -> torch.dtype:
        rounding = (self._draws.float() - self._draws).abs().median(0).values
        spread = self._draws.std(0)
        return torch.float64 if ((rounding > 1e-4 * spread) & (spread > 0)).any() else torch.float32

    def _out(self, values: Tensor) -> Tensor:
        return values.to(self.device, self._dtype)


class _Support(constraints.independent):
    """The prior's box when sbi wants a transform, and its true support when sbi checks a value."""

    def __init__(self, prior: "Prior") -> None:
        super().__init__(constraints.cat([_box(m) for m in prior.marginals], dim=-1), 1)
        self.prior = prior

    def check(self, value: Tensor) -> Tensor:
        theta = self.prior.snap(as_array(value, "theta", gradients=True))
        return (self.prior.log_prob(theta) > -math.inf).to(value.device)


@biject_to.register(_Support)
def _to_box(support: _Support) -> Transform:
    return biject_to(constraints.independent(support.base_constraint, 1))


def _box(marginal: Marginal) -> constraints.Constraint:
    low, high = marginal.low, marginal.high
    if marginal.classes is not None:
        return constraints.integer_interval(low, high)
    if math.isfinite(low) and math.isfinite(high):
        return constraints.interval(low, high)
    if math.isfinite(low):
        return constraints.greater_than(low)
    return constraints.less_than(high) if math.isfinite(high) else constraints.real


def _is_double(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float64
