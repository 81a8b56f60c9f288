"""Marginals with finitely many values."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .base import Marginal, normal_cdf, probit
from .histogram import normalised

MAX_CLASSES = 1000
# Long counts are cut at this tail mass, which even millions of simulations do not reach.
TAIL = 1e-11


class Discrete(Marginal):
    """A distribution over `classes` with masses `probs`. Classes with no mass are dropped."""

    classes: Tensor

    def __init__(self, classes: Any, probs: Any) -> None:
        classes, order = torch.as_tensor(classes, dtype=torch.float64).sort()
        probs = torch.as_tensor(probs, dtype=torch.float64)[order]
        if not ((probs >= 0).all() and probs.any()):
            raise ValueError("A discrete prior needs non-negative probabilities, not all zero.")
        self.classes, self.probs = classes[probs > 0], normalised(probs[probs > 0])
        if len(self.classes) > MAX_CLASSES:
            raise too_many_classes()
        self.low, self.high = self.classes[0].item(), self.classes[-1].item()
        self._below = torch.cat([probs.new_zeros(1), self.probs.cumsum(0)]).clamp_max(1)

    def index(self, value: Tensor) -> Tensor:
        """Return the position in `classes` of the class nearest to each value."""
        between = (self.classes[1:] + self.classes[:-1]) / 2
        return torch.bucketize(value.double().contiguous(), between)

    def covers(self, value: Tensor) -> Tensor:
        # A class such as 0.1 must still be itself after a trip through float32.
        return self.classes[self.index(value)].float() == value.float()

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.where(self.covers(value), self.probs[self.index(value)].log(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return self._below[torch.bucketize(value.double().contiguous(), self.classes, right=True)]

    def to_normal(self, value: Tensor) -> Tensor:
        """Return the normal score of the middle of each class's mass."""
        i = self.index(value)
        return probit(self._below[i] + self.probs[i] / 2)

    def from_normal(self, z: Tensor) -> Tensor:
        return self.classes[torch.bucketize(normal_cdf(z.double()).contiguous(), self._below[1:-1])]


class Remainder(Discrete):
    """The last share of a simplex: one minus the `count` columns before it.

    It is no random variable of its own, so a network meets it as a single class. The value of that
    class is NaN, until `fill_remainders` computes it.
    """

    def __init__(self, count: int) -> None:
        super().__init__([math.nan], [1.0])
        self.count, self.low, self.high = count, 0.0, 1.0

    def covers(self, value: Tensor) -> Tensor:
        return torch.ones_like(value, dtype=torch.bool)


def fill_remainders(marginals: Sequence[Marginal], theta: Tensor) -> Tensor:
    """Compute the last share of each simplex in parameters (..., D). It may come out negative."""
    for i, marginal in enumerate(marginals):
        if isinstance(marginal, Remainder):
            rest = 1 - theta[..., i - marginal.count : i].sum(-1, keepdim=True)
            theta = torch.cat([theta[..., :i], rest, theta[..., i + 1 :]], -1)
    return theta


def too_many_classes() -> ValueError:
    """Return the error for more classes than a network can tell apart."""
    return ValueError(
        f"A discrete prior may have at most {MAX_CLASSES:,} values, but this one has more. "
        "Give the parameter a continuous prior, and round it in the simulator."
    )
