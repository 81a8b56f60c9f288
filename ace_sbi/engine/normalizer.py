"""`estimate_normalizer`: the mass of a target, with a standard error."""

import math

import torch
from torch import Tensor

from .adaptation import HEAVY_TAIL, adapt
from .correction import SMALLEST_POOL, Target, effective_size, log_mean, pareto_k, temper

EFFICIENCY = 0.4  # Below this effective share of the draws, fitting a proposal costs less.
VARIANCE, MOST_POOLS = 0.4, 5  # Pools are added until the error is sqrt(VARIANCE / count).
FEWEST_EFFECTIVE = 400  # With fewer, the weights' own variance cannot be trusted.
RUNS, MOST_PARTICLES = 10, 2500


def estimate_normalizer(target: Target, count: int, generator: torch.Generator) -> Tensor:
    """Return the log mass of one target and its standard error, (2,).

    The mass is the mean of importance weights, from `count` draws or more. If even a fitted
    proposal leaves few that count, it is the mean over independent runs of sequential Monte
    Carlo, since only their scatter shows how well the moves have mixed.
    """
    size = max(count, SMALLEST_POOL)
    target, pool = adapt(target, size, generator, EFFICIENCY)
    for _ in range(MOST_POOLS - 1):
        if 1 / effective_size(pool.log_weights) - 1 / pool.z.shape[1] <= VARIANCE / size:
            break
        pool = pool.join(target.draw(size, generator))
    weights = pool.log_weights[0]
    worth = effective_size(weights)
    if worth < FEWEST_EFFECTIVE or (worth < len(weights) / 10 and pareto_k(weights) > HEAVY_TAIL):
        starts = (pool.take((slice(None), slice(i, None, RUNS))) for i in range(RUNS))
        runs = (
            temper(target, start, min(size // 4, MOST_PARTICLES), generator) for start in starts
        )
        weights = torch.cat([run.log_normalizer for run in runs])
    value = log_mean(weights)
    return torch.stack([value, (weights - value).exp().std() / math.sqrt(len(weights))])
