"""`Kind`: whether a data column is continuous, a lattice or a few levels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple


class Atom(NamedTuple):
    """A value with a probability of its own, which stands for all of [low, high)."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Kind:
    """A column is continuous, or lies on the lattice origin + k step; either may have atoms.

    `Kind()` is continuous.

    Example:
        >>> grey, choice = Kind.lattice(0, 255), Kind.levels([-1, 1])
    """

    origin: float = 0.0
    step: float = 0.0
    atoms: tuple[Atom, ...] = ()

    @classmethod
    def lattice(cls, low: float, high: float, step: float = 1.0) -> "Kind":
        """Declare the values low, low + step, ..., high: counts, or grey levels.

        Args:
            low, high: The least and the greatest value.
            step: The distance between neighbouring values.
        """
        ends = Atom(low, -math.inf, low + step / 2), Atom(high, high - step / 2, math.inf)
        return cls(low, step, ends)

    @classmethod
    def levels(cls, values: Iterable[float]) -> "Kind":
        """Declare a few values that need not be evenly spaced. One value makes a constant.

        Args:
            values: The possible values, in any order.
        """
        values = sorted(values)
        edges = [-math.inf, *((a + b) / 2 for a, b in pairwise(values)), math.inf]
        return cls(atoms=tuple(map(Atom, values, edges, edges[1:])))
