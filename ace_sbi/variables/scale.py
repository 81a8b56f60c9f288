"""`Scale`: the transform of data values to the network's space and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .kinds import Kind

KNOTS = 64
WIDEST_SCORE = 3.5
FAR = 60.0  # Stands for infinity in the network's space.


@dataclass(frozen=True)
class Scale:
    """The transform of M data columns, applied along the last axis.

    A value becomes z = 3 asinh((x - center) / (3 spread)), a z-score with tamed tails. It also
    owns a *cell* in z: a point for a continuous value, an interval for a value on a lattice or
    an atom. The network's mass in the cell is the value's probability, and a draw that lands in
    the cell becomes the value.
    """

    center: Tensor  # (M,)
    spread: Tensor  # (M,)
    knots: Tensor  # (M, KNOTS): quantiles in z
    scores: Tensor  # (M, KNOTS): their normal scores
    origin: Tensor  # (M,)
    step: Tensor  # (M,): 0 where there is no lattice
    atoms: Tensor  # (A, 3, M): the value and its cell's ends, padded with NaN

    @classmethod
    def fit(cls, values: Tensor, kinds: Sequence[Kind] | None = None) -> "Scale":
        """Fit to typical float64 `values` (N, M). Columns are continuous unless `kinds` says."""
        kinds = kinds or [Kind()] * values.shape[1]
        scores = torch.linspace(-WIDEST_SCORE, WIDEST_SCORE, KNOTS, dtype=torch.float64)
        ordered = values.T.sort().values  # NaN sorts last.
        last = (values.isfinite().sum(0)[:, None] - 1).clamp_min(0)

        def quantiles(levels: Tensor) -> Tensor:
            return ordered.gather(1, (levels * last).round().long()).nan_to_num()

        even = quantiles(torch.linspace(0.0025, 0.9975, 200, dtype=torch.float64))
        center, deviation = even[:, 100], even.std(1)
        bulk = 3 * (even[:, 180] - even[:, 19])
        knots = quantiles(torch.special.ndtr(scores))
        # Outliers must not set the spread, and nearly constant columns need one all the same.
        spread = center.abs().where(center != 0, 1.0) / 1000
        for candidate in (knots[:, -1] - knots[:, 0], deviation, deviation.minimum(bulk)):
            spread = candidate.where((candidate > 0) & (knots[:, -1] > knots[:, 0]), spread)
        knots = _squash((knots - center[:, None]) / spread[:, None]).float()
        # Tied knots share the score in their middle.
        first, past = (torch.searchsorted(knots, knots, right=side) for side in (False, True))
        atoms = torch.full((max(len(k.atoms) for k in kinds), 3, len(kinds)), torch.nan).double()
        for column, kind in enumerate(kinds):
            if kind.atoms:
                atoms[: len(kind.atoms), :, column] = atoms.new_tensor(kind.atoms)
        return cls(
            center=center,
            spread=spread,
            knots=knots,
            scores=((scores[first] + scores[past - 1]) / 2).float(),
            origin=center.new_tensor([kind.origin for kind in kinds]),
            step=center.new_tensor([kind.step for kind in kinds]),
            atoms=atoms,
        )

    def reaching(self, values: Tensor) -> "Scale":
        """Return a scale that clips none of the float64 `values` (N, M), and finds none far."""
        knots, values = self.knots.clone(), values.where(values.isfinite(), self.center)
        knots[:, 0], knots[:, -1] = self.encode(torch.stack(values.aminmax(dim=0)))
        return replace(self, knots=knots)

    def encode(self, x: Tensor) -> Tensor:
        """Map float64 values (..., M) to z."""
        return _squash((x - self.center) / self.spread)

    def decode(self, z: Tensor) -> Tensor:
        """Map z (..., M) to the float64 values whose cells hold it."""
        return self.nearest(self._unsquash(z.double()))

    def nearest(self, x: Tensor) -> Tensor:
        """Return the values (..., M) whose cells hold any float64 numbers x."""
        x = self._snap(x)
        for value, low, high in self.atoms:
            x = value.where((low <= x) & (x < high), x)
        return x

    def features(self, x: Tensor) -> Tensor:
        """Return what the network reads of each value (..., M, 2): z and its normal score."""
        z = self.encode(x).float().nan_to_num().reshape(-1, x.shape[-1]).T.contiguous()
        above = torch.searchsorted(self.knots, z).clamp_(1, KNOTS - 1)
        below = above - 1
        low, high = self.knots.gather(1, below), self.knots.gather(1, above)
        share = ((z - low) / (high - low).clamp_min_(1e-20)).clamp_(0, 1)
        score = self.scores.gather(1, below).lerp_(self.scores.gather(1, above), share)
        z = z.clamp(*self._readable)  # The network never learnt what lies further out.
        return torch.stack([z.T, score.T], -1).view(*x.shape, 2)

    def cells(self, x: Tensor) -> Tensor:
        """Return each value's cell (..., M, 2): its start in z, and its width."""
        start, end = (self.encode(end).clamp(-FAR, FAR) for end in self.intervals(x).unbind(-1))
        return torch.stack([start, end - start], -1).float().nan_to_num()

    def intervals(self, x: Tensor) -> Tensor:
        """Return the two ends (..., M, 2) of each value's cell, in the user's units."""
        x = self._snap(x)
        start, end = x - self.step / 2, x + self.step / 2
        for value, low, high in self.atoms:
            # A count beyond the largest one simulated is rarer than it, and keeps its own cell.
            inside = (low <= x) & (x < high) & ((self.step == 0) | (start < value) & (value < end))
            start, end = low.where(inside, start), high.where(inside, end)
        return torch.stack([start, end], -1)

    def column(self, index: int) -> "Scale":
        """Return the scale of one column alone."""
        plain = (self.center, self.spread, self.knots, self.scores, self.origin, self.step)
        return Scale(*(field[index, None] for field in plain), self.atoms[..., index, None])  # type: ignore[call-arg]

    def log_jacobian(self, x: Tensor) -> Tensor:
        """Return what turns a log-probability in z into one in the user's units."""
        standard = (x - self.center) / (3 * self.spread)
        slope = -self.spread.log() - 0.5 * (standard**2).log1p()
        slope = slope.where(self.cells(x)[..., 1] == 0, 0.0)
        return slope.masked_fill(self.is_impossible(x), -torch.inf)

    def is_impossible(self, x: Tensor) -> Tensor:
        """Tell which values the column's kind rules out, such as a fraction among counts."""
        nearest = self._snap(x)
        for value, low, high in self.atoms:
            nearest = value.where((low <= x) & (x < high) & (self.step == 0), nearest)
        return (nearest - x).abs() > (0.05 * self.step).where(self.step > 0, 0.02 * self.spread)

    def is_far(self, x: Tensor) -> Tensor:
        """Tell which values lie well outside the range that the scale was fitted to."""
        low, high = self._familiar
        return (x < low) | (x > high)

    @cached_property
    def _readable(self) -> tuple[Tensor, Tensor]:
        low, high = self.knots[:, :1], self.knots[:, -1:]
        return low - (high - low) / 4, high + (high - low) / 4

    @cached_property
    def _familiar(self) -> tuple[Tensor, Tensor]:
        low, high = (end[:, 0].double() for end in self._readable)
        return self._unsquash(low - 0.5), self._unsquash(high + 0.5)

    def _unsquash(self, z: Tensor) -> Tensor:
        return self.center + 3 * self.spread * (z / 3).sinh()

    def _snap(self, x: Tensor) -> Tensor:
        nearest = self.origin + ((x - self.origin) / self.step).round() * self.step
        return nearest.where(self.step > 0, x)


def _squash(standard: Tensor) -> Tensor:
    return 3 * (standard / 3).asinh()
