"""`Envelope`: a few ellipsoids that hold the simulations, to notice data that lie outside them.

They are the components of a Gaussian mixture. The distance of an observation is its least
Mahalanobis distance from one. Gaps are marginalised, which can only shorten a distance, so one
threshold serves for any gaps. Every `sample` asks, so that part is in NumPy, whose calls are cheap.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._random import generator_for, uniform

FALSE_ALARMS = 1e-3
MARGIN = 1.0  # Deviations beyond that quantile, so that the mere tail of a prior passes.
MOST_ENTRIES, WINDOW = 128, 16  # Of more entries, some runs of neighbours are read.
FEWEST_ROWS, MOST_ROWS = 200, 10_000
ROWS_PER_ENTRY = 8  # For each component.
TOO_SMALL = 5  # Times smaller than the smallest simulation.
ITERATIONS = 12


@dataclass(frozen=True)
class Envelope:
    """K ellipsoids in the space of M chosen entries of x, each standardised.

    Attributes:
        entries: (M,), the places of those entries in a flattened observation.
        shift: (M,), what is added before taking a logarithm, or NaN to take none.
        center, spread: (M,), by which the values are then standardised.
        means: (K, M).
        covariances: (K, M, M).
        tail: (2,), the distance that one simulation in 1,000 exceeds, and the exponent by which
            rarer ones grow.
        smallest: (M,), a size of value that most entries of every simulation far exceed.
    """

    entries: Tensor
    shift: Tensor
    center: Tensor
    spread: Tensor
    means: Tensor
    covariances: Tensor
    tail: Tensor
    smallest: Tensor

    @classmethod
    def fit(cls, x: Tensor, steps: Tensor) -> Self | None:
        """Fit to simulations (N, V) in random order, unless too few of them are whole.

        Args:
            x: The simulations, with NaN for gaps.
            steps: (V,), the spacing of each entry's lattice, or 0.
        """
        x, generator = x[:MOST_ROWS], generator_for(0)
        entries, half = _choose_entries(x), len(x) // 2
        whole, steps = ~x[:, entries].isnan().any(1), steps[entries]
        if not len(entries) or whole[:half].sum() < max(FEWEST_ROWS // 2, 2 * len(entries)):
            return None
        values = x[:, entries][whole]
        shift, usual = _shift(values, steps), values.abs().mean(0)
        smallest = usual * (values.abs() / usual).median(1).values.min() / TOO_SMALL
        # Spread over their cells, counts and codes give no component a width of 0.
        values = values + steps * (uniform(generator, *values.shape) - 0.5)
        blurred = torch.from_numpy(_log(values.numpy(), shift.numpy()))
        center = blurred.median(0).values
        spread = (blurred - center).abs().quantile(0.9, 0).clamp_min(1e-300)
        z = torch.from_numpy(_tame(((blurred - center) / spread).numpy()))
        z, count = z.nan_to_num(0, 0, 0), int(whole[:half].sum())
        sizes = [
            k for k in (1, 4, 16) if k == 1 or k * ROWS_PER_ENTRY * max(4, z.shape[1]) <= count
        ]
        mixtures = [_fit_mixture(z[:count], size) for size in sizes]
        # A further component must earn its keep: a needless one is too narrow in the tails.
        scores = [
            _log_joint(z[count:], *m).logsumexp(0).mean() - 0.02 * i for i, m in enumerate(mixtures)
        ]
        _, means, covariances = mixtures[int(torch.stack(scores).nan_to_num(-math.inf).argmax())]
        parts = entries, shift, center, spread, means, covariances
        distances = cls(*parts, torch.empty(2), smallest)._distances(x[half:].numpy())
        return cls(*parts, _tail(torch.from_numpy(distances)), smallest)

    def outside(self, x: np.ndarray) -> int | None:
        """Return the furthest of observations (B, V), if it is too far for the worst of B."""
        distances = self._distances(x)
        usual, exponent = self.tail.tolist()
        row = int(distances.argmax())
        return row if distances[row] > usual * len(x) ** exponent + MARGIN else None

    def too_small(self, x: np.ndarray) -> int | None:
        """Return the first of observations (B, V) whose values are mostly too near 0, but not 0."""
        sizes = np.abs(x[:, self._arrays[0]])
        small = 2 * ((sizes > 0) & (sizes < self.smallest.numpy())).sum(1) > sizes.shape[1]
        return int(small.argmax()) if small.any() else None

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        parts = self.entries, self.shift, self.center, self.spread, self.means, self.covariances
        return tuple(part.numpy() for part in (*parts, self.covariances.inverse()))

    def _distances(self, x: np.ndarray) -> np.ndarray:
        entries, shift, center, spread, means, covariances, precisions = self._arrays
        z = _tame((_log(x[:, entries], shift) - center) / spread)
        gaps = np.isnan(z)
        residuals = np.where(gaps, 0, z - means[:, None])  # (K, B, M)
        pulls = residuals @ precisions
        squares = (pulls * residuals).sum(2)
        for row in gaps.any(1).nonzero()[0]:
            # Solve for the gaps or for the values, whichever are fewer.
            if 2 * gaps[row].sum() < len(entries):
                squares[:, row] -= _quadratic(precisions, pulls[:, row], gaps[row])
            else:
                squares[:, row] = _quadratic(covariances, residuals[:, row], ~gaps[row])
        return np.sqrt(squares.min(0).clip(0))


def _quadratic(matrices: np.ndarray, vectors: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return v' A⁻¹ v for each component, over the chosen entries alone."""
    (index,) = chosen.nonzero()
    vectors = vectors[:, index, None]
    return (vectors * np.linalg.solve(matrices[:, index[:, None], index], vectors)).sum((1, 2))


def _choose_entries(x: Tensor) -> Tensor:
    """Return the entries that vary and are seldom missing, or evenly spaced runs of them."""
    sample = x[: max(FEWEST_ROWS, 2**21 // x.shape[1])]
    varies = (sample - sample.nanmedian(0).values).abs().nan_to_num().gt(0).double().mean(0) > 0.1
    (entries,) = (varies & (sample.isnan().double().mean(0) < 0.5)).nonzero().T
    most = min(MOST_ENTRIES, max(WINDOW, len(x) // (2 * ROWS_PER_ENTRY)))
    if len(entries) <= most:
        return entries
    starts = torch.linspace(0, len(entries) - WINDOW, most // WINDOW).long()
    return entries[(starts[:, None] + torch.arange(WINDOW)).flatten()]


def _shift(x: Tensor, steps: Tensor) -> Tensor:
    """Take the logarithm of a column without negative values, if that makes it more normal."""
    least = x.where(x > 0, math.inf).amin(0)
    shift = torch.where((x == 0).any(0) | (steps > 0), steps.where(steps > 0, least), 0)
    logs = (x + shift).log()
    gain = x.std(0).log() - logs.std(0).log() - logs.mean(0)  # In log-likelihood, for each row.
    return shift.where((x >= 0).all(0) & (gain > 0.05), math.nan)


def _log(x: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(shift), x, np.log((x + shift).clip(1e-300)))


def _tame(z: np.ndarray) -> np.ndarray:
    return 4 * np.arcsinh(z / 4)


def _fit_mixture(z: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, means and covariances of a Gaussian mixture, by EM."""
    floor, prior_rows = 1e-6 * (z.var(0) + 0.1).diag(), z.shape[1] / 2
    shares = torch.cdist(z[:size], z).argmin(0).eq(torch.arange(size)[:, None]).double()
    for _ in range(1 if size == 1 else ITERATIONS):
        counts = shares.sum(1, keepdim=True) + 1e-10
        means = shares @ z / counts
        residuals = z - means[:, None]
        scatter = (shares[..., None] * residuals).mT @ residuals
        pooled = scatter.sum(0) / len(z)  # It steadies the components that have few rows.
        covariances = (scatter + prior_rows * pooled) / (counts[..., None] + prior_rows) + floor
        mixture = counts[:, 0] / len(z), means, covariances
        shares = _log_joint(z, *mixture).softmax(0)
    return mixture


def _log_joint(z: Tensor, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
    """Return each component's weighted log density (K, N), up to one constant."""
    factors = torch.linalg.cholesky(covariances)
    squares = ((z - means[:, None]) @ factors.inverse().mT).square().sum(2)
    return (weights.log() - factors.diagonal(0, 1, 2).log().sum(1))[:, None] - squares / 2


def _tail(distances: Tensor) -> Tensor:
    """Extend the largest distances to the rate of false alarms, by Hill's power law."""
    count = max(20, len(distances) // 100)
    top = distances.topk(count + 1).values.clamp_min(1e-10)
    exponent = (top[:-1] / top[-1]).log().mean()
    return torch.stack([top[-1] * (count / len(distances) / FALSE_ALARMS) ** exponent, exponent])
