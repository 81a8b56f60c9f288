"""Constraints between parameters, such as a < b, as the draws of a prior show them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from scipy.spatial import ConvexHull
from torch import Tensor

from .marginals import Marginal
from .marginals.base import TINY, normal_cdf

EVIDENCE = 20  # A wall needs no draws where this many were expected.
NEAREST = 5  # The draws nearest to a wall tell how well its place is known.
MOST_PAIRS, MOST_SUMS = 50, 500


@dataclass(frozen=True)
class Walls:
    """Planes in the parameters, or in their logarithms, beyond which a prior has no draws.

    A plane passes through the outermost draw. The true wall lies further out by about the spacing s
    of the nearest draws, so a point at a distance d beyond is inside with probability exp(-d / s).

    Attributes:
        planes: A row (w, c) for each wall, such that d / s = w · (theta, log theta) - c.
    """

    planes: Tensor

    @classmethod
    def find(cls, theta: Tensor, marginals: Sequence[Marginal]) -> "Walls":
        """Find where draws (N, K) end abruptly, or leave empty what a smooth copy would fill."""
        draws, copy = _features(theta), _gaussian_copy(theta)
        smooth, per_draw = _features(copy), len(copy) / len(theta)
        axes = torch.eye(draws.shape[1], dtype=torch.float64)
        planes = [
            _touching(sign * axes[i : i + 1], draws)[0]
            for i, marginal in enumerate(marginals)
            for sign in (1, -1)
            if marginal.classes is None and _ends_abruptly(sign * marginal.to_normal(theta[:, i]))
        ]
        left = torch.ones(len(copy), dtype=torch.bool)
        for directions in _directions(theta) if len(theta) > 2 * EVIDENCE else ():
            found = _touching(directions, draws)
            beyond = found[:, :-1] @ smooth.T > found[:, -1:] + 1
            shown = beyond.sum(1) > EVIDENCE * per_draw
            found, beyond = found[shown], beyond[shown]
            while len(found) and (gains := (beyond & left).sum(1)).max() > 2 * per_draw:
                planes.append(found[gains.argmax()])
                left &= ~beyond[gains.argmax()]
        return cls(torch.stack(planes) if planes else theta.new_empty(0))

    def log_inside(self, theta: Tensor) -> Tensor:
        """Return the log-probability (N,) that each row (N, K) lies within all the walls."""
        if not len(self.planes):
            return theta.new_zeros(len(theta))
        return -(_features(theta) @ self.planes[:, :-1].T - self.planes[:, -1]).amax(1).clamp_min(0)


def _features(theta: Tensor) -> Tensor:
    return torch.cat([theta, theta.clamp_min(TINY).log()], 1)


def _touching(directions: Tensor, draws: Tensor) -> Tensor:
    """Return the plane through the outermost draw in each direction."""
    nearest = (directions @ draws.T).topk(NEAREST).values
    # Ties, as between whole numbers, make a hard wall that only rounding may cross.
    rounding = 1e-12 * (directions.abs() @ draws.abs().amax(0)) + TINY
    spacing = (nearest[:, 0] - nearest[:, -1]) / (NEAREST - 1) + rounding
    # An order, a < b, is exact if the draws come as close to it as chance would have them.
    edge = nearest[:, 0]
    order = (directions.sum(1) == 0) & (edge <= 0) & (edge > -10 * spacing)
    edge, spacing = edge.where(~order, 0.0), spacing.where(~order, rounding)
    return torch.column_stack([directions, edge]) / spacing[:, None]


def _ends_abruptly(z: Tensor) -> bool:
    """Return whether normal scores (N,) stop short of their upper tail, and crowd where they do."""
    top = z.sort(descending=True).values
    expected = len(z) * normal_cdf(-top[0])
    # The top 10 span 0.1 of the range of the top 100 at a wall, and about 0.5 in a tail.
    return len(z) >= 200 and bool(expected > EVIDENCE and top[0] - top[9] < (top[0] - top[99]) / 5)


def _gaussian_copy(theta: Tensor) -> Tensor:
    """Return four times as many draws, with the same marginals and a Gaussian copula."""
    count, generator = len(theta), torch.Generator().manual_seed(0)
    z = torch.special.ndtri((theta.argsort(0).argsort(0).double() + 0.5) / count)
    values, vectors = torch.linalg.eigh(z.T @ z / count)
    noise = torch.randn(4 * count, theta.shape[1], generator=generator, dtype=torch.float64)
    ranks = (noise * values.clamp_min(0).sqrt() @ vectors.T).argsort(0).argsort(0)
    return theta.sort(0).values.gather(0, ranks // 4)


def _directions(theta: Tensor) -> Iterator[Tensor]:
    """Yield outward directions (M, 2 K) to try: first the usual ones, which have no error."""
    size, pairs = theta.shape[1], _dependent_pairs(theta)
    axes = torch.eye(2 * size, dtype=torch.float64)
    runs = sorted(combinations(range(size + 1), 2), key=lambda run: run[1] - run[0])
    usual = [axes[i] + sign * axes[j] for i, j in pairs for sign in (1, -1)]
    usual += [axes[i:j].sum(0) for i, j in runs if j - i > 2][:MOST_SUMS]
    if usual:
        yield torch.cat([torch.stack(usual), -torch.stack(usual)])

    features, positive = _features(theta), (theta > 0).all(0)
    for i, j in pairs:
        edges = []
        for plane in [[i, j], [size + i, size + j]][: 2 if positive[i] and positive[j] else 1]:
            points = features[:, plane] - features[:, plane].mean(0)
            hull = ConvexHull((points / points.std(0)).numpy(), qhull_options="QJ")
            edges.append(torch.from_numpy(hull.equations[:, :2]) / points.std(0) @ axes[plane])
        yield torch.cat(edges)


def _dependent_pairs(theta: Tensor) -> list[tuple[int, int]]:
    """Return pairs of columns, the most dependent first, by a 4 × 4 table of their quartiles."""
    count, size = theta.shape
    cells = torch.eye(4)[theta.argsort(0).argsort(0) * 4 // count].flatten(1)
    dependence = (cells.T @ cells).view(size, 4, size, 4).square().sum((1, 3)).tolist()
    pairs = combinations(theta.std(0).nonzero().flatten().tolist(), 2)
    return sorted(pairs, key=lambda pair: -dependence[pair[0]][pair[1]])[:MOST_PAIRS]
