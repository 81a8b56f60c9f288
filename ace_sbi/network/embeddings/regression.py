"""`stepwise_regression`: robust linear fits that each use few of many inputs."""

import math

import torch
from torch import Tensor

MOST_SELECTED = 40
REWEIGHTINGS = 3


def stepwise_regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Regress each target on the inputs that earn their place, with Cauchy weights on the rows.

    Args:
        inputs: (N, F), of about unit size, with a last column of ones.
        targets: (N, T).

    Returns:
        The coefficients (F, T), and which inputs (F,) were selected at any stage.
    """
    x = inputs.double()
    coefficients = x.new_zeros(x.shape[1], targets.shape[1])
    used = torch.zeros(x.shape[1], dtype=torch.bool)
    for target, result in zip(targets.double().T, coefficients.T, strict=True):
        root = torch.ones_like(target)
        for _ in range(REWEIGHTINGS):
            weighted, y = x * root[:, None], target * root
            chosen = _select(weighted, y)
            solution = torch.linalg.lstsq(weighted[:, chosen], y, driver="gelsd").solution
            residuals = (target - x[:, chosen] @ solution).abs()
            root = (1 + (residuals / (5 * residuals.median() + 1e-9)) ** 2).rsqrt()
            used[chosen] = True
        result[chosen] = solution
    return coefficients.to(inputs), used


def _select(x: Tensor, y: Tensor) -> list[int]:
    """Add the best input while it explains 2 log F times more variance than a useless one would."""
    count, size = x.shape
    # The inner products of what the chosen inputs leave unexplained, by Gram and Schmidt.
    cross, norms, error, basis = y @ x, x.square().sum(0), y @ y, x[:0]
    chosen = [size - 1]
    while len(chosen) < min(MOST_SELECTED, count / 10):
        last = chosen[-1]
        row = (x[:, last] @ x - basis[:, last] @ basis) / norms[last].sqrt()
        step = cross[last] / norms[last].sqrt()
        cross, norms, error = cross - step * row, norms - row**2, error - step**2
        basis = torch.cat([basis, row[None]])
        gain, best = (cross**2 / (norms + 1e-6 * count)).max(0)
        if gain <= 2 * math.log(size) * (error / count).clamp_min(1e-12):
            break
        chosen.append(int(best))
    return chosen
