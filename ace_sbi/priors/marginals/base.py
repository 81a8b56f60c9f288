"""The `Marginal` base class, and the standard normal's functions."""

import inspect
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The normal score given to a value on a finite bound, and the mass beyond that score.
EDGE = 5.5
EDGE_MASS = 0.5 * math.erfc(EDGE / math.sqrt(2))
TINY = torch.finfo(torch.float64).tiny


class Marginal(ABC):
    """A distribution of one parameter, with its map to a standard normal, z = Φ⁻¹(F(value)).

    Methods act elementwise on tensors of any shape, and return float64. A subclass keeps each
    argument of its constructor as an attribute of the same name, which makes it storable.

    Attributes:
        low, high: The bounds of the support, which may be infinite.
        classes: The sorted values of a discrete marginal, or None for a continuous one.
    """

    low: float = -math.inf
    high: float = math.inf
    classes: Tensor | None = None

    @property
    def marginals(self) -> list["Marginal"]:
        """Itself alone, since a marginal is also a block of a `Prior`."""
        return [self]

    @abstractmethod
    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density or mass, which is -inf outside the support and at NaN."""

    @abstractmethod
    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of at most `value`."""

    @abstractmethod
    def to_normal(self, value: Tensor) -> Tensor:
        """Return Φ⁻¹(F(value)), held within ±5.5 on a side that has a finite bound."""

    @abstractmethod
    def from_normal(self, z: Tensor) -> Tensor:
        """Return F⁻¹(Φ(z)), which never leaves [low, high]."""

    def covers(self, value: Tensor) -> Tensor:
        """Return whether each value is finite and within the bounds, or is one of the classes."""
        value = value.double()
        return (value >= self.low) & (value <= self.high) & value.isfinite()

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return `n` independent values."""
        return self.from_normal(torch.randn(n, generator=generator, dtype=torch.float64))

    def to_json(self) -> dict[str, Any]:
        """Return plain data from which `marginal_from_json` rebuilds this marginal."""
        names = inspect.signature(type(self)).parameters
        return {"family": type(self).__name__} | {n: _plain(getattr(self, n)) for n in names}

    def __repr__(self) -> str:
        return f"{type(self).__name__} on [{self.low:g}, {self.high:g}]"


def normal_cdf(z: Tensor) -> Tensor:
    """Return Φ(z). Unlike `torch.special.ndtr`, this keeps its digits in the lower tail."""
    return torch.erfc(z * -math.sqrt(0.5)) * 0.5


def normal_log_prob(z: Tensor) -> Tensor:
    """Return log φ(z)."""
    return z.square() * -0.5 - 0.5 * math.log(2 * math.pi)


def probit(mass: Tensor) -> Tensor:
    """Return Φ⁻¹(mass), held within ±5.5."""
    return torch.special.ndtri(mass.clamp(EDGE_MASS, 1 - EDGE_MASS))


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    # JSON has no infinity or NaN; constructors read them back with `float`.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
