"""Evaluations in the encoded box, with their constraints folded into one merit."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Evidence(NamedTuple):
    """What the models learn from. NaN marks a failure, or a constraint that is not known.

    Attributes:
        x: Places (N, D) in [-1, 1].
        values: The objective (N,).
        constraints: (N, K), at most 0 where they are met.
        merits: (N,), lowest at the best feasible point, or else at the least infeasible one.
    """

    x: Tensor
    values: Tensor
    constraints: Tensor
    merits: Tensor

    @property
    def best(self) -> int:
        """The row of the lowest merit."""
        return int(self.merits.nan_to_num(math.inf).argmin())

    @property
    def feasible(self) -> bool:
        """Whether the best point meets the constraints."""
        return bool((self.constraints[self.best] <= 0).all())

    def take(self, rows: Tensor | int) -> "Evidence":
        """Return some rows, or one without the first axis."""
        return Evidence(*(part[rows] for part in self))

    def leaders(self, count: int) -> Tensor:
        """Return the rows of the lowest merits, in order."""
        return self.merits.nan_to_num(math.inf).argsort(stable=True)[:count]

    def violated(self) -> list[Tensor]:
        """Return the values (N,) of each constraint that some points break, and not all alike."""
        varied = (g for g in self.constraints.T if spread(g))
        return [g for g in varied if (g > 0).any()]

    def supposing(self, x: Tensor, merits: Tensor) -> "Evidence":
        """Return the evidence with guessed merits (M,) at further places (M, D)."""
        unknown = x.new_full((len(x), self.constraints.shape[1]), math.nan)
        return Evidence(*map(torch.cat, zip(self, (x, merits, unknown, merits), strict=True)))


def merits(values: Tensor, constraints: Tensor) -> Tensor:
    """Return a feasible point's value, and for the others a value above the best feasible one.

    Until a point is feasible, the merit is the total violation alone.
    """
    if not constraints.numel():
        return values
    scale = constraints.abs().where(constraints != 0, math.nan).nanmedian(0).values.nan_to_num(1.0)
    violation = (constraints.clamp_min(0) / scale).asinh().sum(1)
    feasible = values.where(violation == 0, math.nan)
    if feasible.isnan().all():
        return violation.where(violation > 0, math.nan)
    best = feasible.nan_to_num(math.inf).min()
    gap = (values - best).abs().where(values != best, math.nan).nanmedian().nan_to_num(1.0)
    return (values.fmax(best) + gap * (violation + 1e-6)).where(violation != 0, values)


def spread(values: Tensor) -> float:
    """Return the range of the values that are not NaN, which is 0 until two of them differ."""
    known = values[~values.isnan()]
    return float(known.max() - known.min()) if len(known) else 0.0
