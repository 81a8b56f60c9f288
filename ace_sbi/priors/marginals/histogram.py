"""The `Histogram`: a piecewise constant density."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._arrays import as_array, as_shape
from .base import Marginal, normal_cdf, probit


class Histogram(Marginal):
    """A distribution that is uniform within each bin.

    Args:
        edges: The B + 1 increasing edges of the bins, in the parameter's units.
        weights: The masses of the B bins (not their heights). They need not sum to one.

    Example:
        >>> Histogram([0.0, 1.0, 3.0], [1, 1]).log_prob(2.0).exp().item()
        0.25
    """

    def __init__(self, edges: Any, weights: Any) -> None:
        self.edges = as_array(edges, "edges").clone()
        weights = as_array(weights, "weights")
        _check(self.edges, weights)
        self.weights = normalised(weights)

        # Empty bins are left out, so that no value is ever mapped into one.
        filled = self.weights > 0
        self._left, self._right = self.edges[:-1][filled], self.edges[1:][filled]
        mass = self.weights[filled]
        self._height = mass / (self._right - self._left)
        self._below = torch.cat([mass.new_zeros(1), mass.cumsum(0)[:-1]])
        self.low, self.high = self._left[0].item(), self._right[-1].item()

    def sample(self, sample_shape: int | Sequence[int] = (), *, seed: int | None = None) -> Tensor:
        """Return float64 draws of shape `sample_shape`. `seed` fixes them."""
        shape = as_shape(sample_shape)
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        return self.draw(math.prod(shape), generator).reshape(shape)

    def log_prob(self, value: Any) -> Tensor:
        """Return the log density of each value of an array, with -inf outside the filled bins."""
        value = as_array(value, "value", gradients=True)
        i = _bin(self._left, value)
        inside = (value >= self.low) & (value <= self._right.take(i))
        return torch.where(inside, self._height.take(i).log(), -math.inf)

    def cdf(self, value: Any) -> Tensor:
        """Return the probability of at most each value of an array."""
        value = as_array(value, "value", gradients=True)
        i = _bin(self._left, value)
        within = value.minimum(self._right.take(i)) - self._left.take(i)
        return torch.addcmul(self._below.take(i), within, self._height.take(i)).clamp(0, 1)

    def to_normal(self, value: Tensor) -> Tensor:
        return probit(self.cdf(value))

    def from_normal(self, z: Tensor) -> Tensor:
        mass = normal_cdf(z.double())
        i = _bin(self._below, mass)
        value = torch.addcdiv(self._left.take(i), mass - self._below.take(i), self._height.take(i))
        return value.minimum(self._right.take(i))


def normalised(weights: Tensor) -> Tensor:
    """Scale to sum to one. Weights that already do keep their bits, so that saving is exact."""
    total = weights.sum()
    return weights.clone() if abs(total - 1) < 1e-13 else weights / total


def _bin(starts: Tensor, value: Tensor) -> Tensor:
    return torch.bucketize(value.contiguous(), starts[1:], right=True)


def _check(edges: Tensor, weights: Tensor) -> None:
    if weights.ndim != 1 or len(weights) == 0 or edges.shape != (len(weights) + 1,):
        raise ValueError(
            "A histogram takes B weights and B + 1 edges, as two flat lists, but the edges have "
            f"shape {tuple(edges.shape)} and the weights {tuple(weights.shape)}."
        )
    if not (edges.isfinite().all() and (edges.diff() > 0).all()):
        raise ValueError("A histogram's edges must be finite and increasing, with no repeats.")
    for fault, wrong in ("NaN or infinite", ~weights.isfinite()), ("negative", weights < 0):
        if wrong.any():
            raise ValueError(
                f"weights[{int(wrong.nonzero()[0])}] is {fault}. A histogram's weights are the "
                "masses of its bins: give an empty bin the weight 0."
            )
    if not weights.any():
        raise ValueError("A histogram's weights are all zero. Give some bin a positive weight.")
