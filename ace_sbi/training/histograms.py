"""Random histogram priors for training, which need no new simulations."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.special import ndtr

from .._random import generator_for, uniform
from ..variables import BINS

BANK_SIZE = 4096
MOST_PEAKS = 3


def draw_histograms(z: Tensor, generator: torch.Generator) -> Tensor:
    """Draw a histogram (..., BINS) for each latent value z, as if z had come from it.

    The bank's mean is flat, and a histogram is picked in proportion to its mass at z. By
    Bayes' rule, z given the histogram then follows that histogram.
    """
    bank, cumulative = _bank(z.device)
    bins = (ndtr(z.nan_to_num()) * BINS).long().clamp(0, BINS - 1)
    row = torch.searchsorted(cumulative, bins + uniform(generator, *z.shape).double())
    return bank[(row - bins * BANK_SIZE).clamp(0, BANK_SIZE - 1)]


@cache
def _bank(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the histograms, and each bin's CDF over them, offset by the bin's number."""
    center, size, weight, keep = uniform(generator_for(0), 4, BANK_SIZE, MOST_PEAKS, 1).double()
    center, deviation = 1.4 * center - 0.2, 0.01 * (size * math.log(50)).exp()
    weight = (0.1 + weight) * (keep < torch.tensor([[1.0], [0.35], [0.15]]))
    edges = torch.linspace(0, 1, BINS + 1, dtype=torch.float64)
    bank = (weight * ndtr((edges - center) / deviation).diff()).sum(1) + 1e-9
    for _ in range(50):  # Sinkhorn's balancing.
        bank = bank / bank.sum(0)
        bank = bank / bank.sum(1, keepdim=True)
    cumulative = (bank / bank.sum(0)).cumsum(0) + torch.arange(BINS)
    return bank.float().to(device), cumulative.T.flatten().to(device)
