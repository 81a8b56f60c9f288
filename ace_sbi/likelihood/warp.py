"""`Warp`: a fixed monotone map of each data column, under which a linear model fits best."""

from typing import Self

import torch
from torch import Tensor, nn

STRAIGHT = 1e4  # An asinh that is this many times wider than the data is a straight line.
TAILS = 3.0  # Heavy tails are compressed beyond this many interquartile ranges.
WIDTHS = 0.8, 0.5, 0.2, 0.05, 0.01, 0.0  # Quantiles of a positive column at which to bend it.
# The gains, in nats for each value, that are worth the loss of a column's own units.
WORTH_A_LOGARITHM, WORTH_COMPRESSING = 0.02, 0.12


class Warp(nn.Module):
    """y = (asinh((asinh(x / width) - center) / spread) - mean) / deviation, in float64.

    The inner asinh is a logarithm for positive data that span decades, and the outer one tames
    heavy tails. Either is a straight line where the data do not call for it.

    Args:
        columns: The number M of columns, which lie along the last axis.
    """

    constants: Tensor  # (5, M), in the order of the formula

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("constants", torch.ones(5, columns, dtype=torch.float64))

    @classmethod
    def fit(cls, x: Tensor, positive: Tensor, step: Tensor, design: Tensor) -> Self:
        """Choose each column's map by the profile likelihood of a regression, as Box and Cox do.

        Args:
            x: Values (n, T, M) in runs of T neighbours, spread out over their lattice's cells.
            positive: Which columns (M,) are never negative.
            step: The spacing (M,) of each column's lattice, or 0.
            design: The regressors (n, T, F) of the values.
        """
        basis = torch.linalg.svd(design.flatten(0, 1).double(), full_matrices=False)[0]
        sizes = x.flatten(0, 1).abs()
        levels = sizes.new_tensor([1.0, *WIDTHS])
        widths = sizes.where(sizes > 0, torch.nan).nanquantile(levels, 0).nan_to_num(1.0)
        widths = widths * widths.new_tensor([STRAIGHT, *[1] * (len(WIDTHS) - 1), 0.1])[:, None]
        widths = widths.maximum(step).clamp(1e-300, 1e300)
        best, best_score = cls(x.shape[-1]), torch.full_like(step, -torch.inf)
        for bent, width in enumerate(widths if positive.any() else widths[:1]):
            for tails in (STRAIGHT, TAILS):
                warp = cls._standardized(x.flatten(0, 1), width, tails)
                score = warp.log_jacobian(x).nanmean((0, 1)) - _scatter(warp(x), basis).log()
                score -= WORTH_A_LOGARITHM * bool(bent) + WORTH_COMPRESSING * (tails == TAILS)
                better = (score > best_score) & (positive | (not bent))
                best.constants = warp.constants.where(better, best.constants)
                best_score = score.where(better, best_score)
        return best

    def forward(self, x: Tensor) -> Tensor:
        """Map values (..., M) to y."""
        width, center, spread, mean, deviation = self.constants
        return (_asinh((_asinh(x, width) - center), spread) - mean) / deviation

    def inverse(self, y: Tensor) -> Tensor:
        """Map y (..., M) back to values."""
        width, center, spread, mean, deviation = self.constants
        inner = (y * deviation + mean).sinh() * spread + center
        size = (inner.abs() + width.log()).clamp_max(709).exp()
        return inner.sign() * size * -(-2 * inner.abs()).expm1() / 2

    def log_jacobian(self, x: Tensor) -> Tensor:
        """Return log dy / dx at values (..., M)."""
        width, center, spread, _, deviation = self.constants
        outer = (_asinh(x, width) - center).hypot(spread)
        return -x.hypot(width).log() - (outer * deviation).log()

    def column(self, index: int) -> "Warp":
        """Return the map of one column alone."""
        other = Warp(1)
        other.constants = self.constants[:, index, None]
        return other

    @classmethod
    def _standardized(cls, x: Tensor, width: Tensor, tails: float) -> Self:
        inner = _asinh(x, width)
        least, low, center, high, most = inner.nanquantile(x.new_tensor([0, 0.25, 0.5, 0.75, 1]), 0)
        spread = (high - low).where((high > low) & (tails == TAILS), most - least)
        spread = tails * spread.where(spread > 0, 1.0)
        outer = _asinh(inner - center, spread)
        mean = outer.nanmean(0)
        deviation = (outer - mean).square().nanmean(0).sqrt()
        warp = cls(len(width))
        deviation = deviation.where(deviation > 0, 1.0)
        warp.constants = torch.stack([width, center, spread, mean, deviation]).nan_to_num(1.0)
        return warp


def _asinh(x: Tensor, width: Tensor) -> Tensor:
    """Return asinh(x / width), even where the ratio overflows. torch's asinh is also slower."""
    ratio = (x / width).abs()
    near = (ratio + ratio.square() / (1 + (1 + ratio.square()).sqrt())).log1p()
    return x.sign() * near.where(ratio < 1e100, x.abs().log() - (width / 2).log())


def _scatter(y: Tensor, basis: Tensor) -> Tensor:
    """Return the mean absolute residual (M,) of y (n, T, M) on a basis and its neighbours."""
    flat = y.flatten(0, 1).nan_to_num()
    residual = (flat - basis @ (basis.T @ flat)).view_as(y).masked_fill(y.isnan(), torch.nan)
    if y.shape[1] > 1:
        before, after = residual[:, :-1], residual[:, 1:]
        slope = (before * after).nanmean((0, 1)) / before.square().nanmean((0, 1))
        residual = after - slope.nan_to_num() * before
    return residual.abs().nanmean((0, 1)).clamp_min(1e-12)
