"""From a proposal to distinct, equally weighted draws of its target.

Importance resampling does it when the proposal is close. When it is not, sequential Monte Carlo
(Del Moral, Doucet and Jasra, 2006) carries the draws over through tempered targets.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._random import uniform
from ..network import Network
from .conditions import Conditions
from .proposal import Particles, Proposal

SMALLEST_POOL = 2000
MOST_GROWTH = 16
REPEATS = 0.02  # The share of draws that may be copies of others.
MOST_MOVES = 200
MOST_TEMPERATURES = 100


class Reweighted(NamedTuple):
    """Draws (n, L) in the network's space, the target's log mass, and their effective number."""

    z: Tensor
    log_evidence: float
    effective_size: float


def reweight(
    network: Network, tokens: Tensor, conditions: Conditions, count: int, generator: torch.Generator
) -> Reweighted:
    """Draw `count` latents of one problem under the conditions."""
    size = max(3 * count, SMALLEST_POOL)
    proposal = Proposal(network, tokens, conditions)
    pool = proposal.draw(size, generator)
    if _effective_size(pool.log_weights) < 0.1 * size and conditions.free_priors:
        other = Proposal(network, tokens, conditions, from_prior=conditions.free_priors)
        other_pool = other.draw(size, generator)
        if _effective_size(other_pool.log_weights) > _effective_size(pool.log_weights):
            proposal, pool = other, other_pool

    for _ in range(MOST_GROWTH):
        if _repeats(pool.log_weights, count) <= REPEATS:
            break
        pool = Particles(*map(torch.cat, zip(pool, proposal.draw(size, generator), strict=True)))
    if pool.log_weights.isfinite().sum() < 10 * len(conditions.schema.latents):
        raise ValueError(
            "Almost no draw satisfies the prior: it conflicts with the data or with the given "
            "values, or is a thin sliver. Widen it, or train with it as the prior."
        )
    effective = _effective_size(pool.log_weights)
    if effective < max(count / 2, SMALLEST_POOL / 10):
        return _temper(proposal, pool, count, generator)
    draws = pool.take(resample(pool.log_weights, count, generator))
    if _repeats(pool.log_weights, count) > REPEATS:
        draws = _move(proposal, draws, 1.0, 1, generator)
    return Reweighted(draws.z, _log_mean(pool.log_weights), min(effective, count))


def _temper(
    proposal: Proposal, pool: Particles, count: int, generator: torch.Generator
) -> Reweighted:
    """Go from the proposal to the target in steps that each keep half of the effective size."""
    size, reached, log_evidence, effective = max(count, SMALLEST_POOL), 0.0, 0.0, float(count)
    jumps = 1 + len(proposal.latents) // 2
    for _ in range(MOST_TEMPERATURES):
        weights, step = pool.log_weights, 1 - reached
        while _effective_size(step * weights) < min(size, int(weights.isfinite().sum())) / 2:
            step *= 0.7
        last, reached = step == 1 - reached, reached + step
        log_evidence += _log_mean(step * weights)
        effective = min(effective, _effective_size(step * weights))
        pool = pool.take(resample(step * weights, size, generator))
        pool = _move(proposal, pool, reached, jumps, generator)
        if last:
            return Reweighted(pool.z[:count], log_evidence, effective)
    raise ValueError("The prior conflicts with the data so far that no posterior could be drawn.")


def _move(
    proposal: Proposal, particles: Particles, power: float, jumps: int, generator: torch.Generator
) -> Particles:
    """Take Metropolis steps, along differences between particles, until they have all moved."""
    free, count = proposal.conditions.movable, len(particles.z)
    moves = torch.zeros(count)
    for _ in range(MOST_MOVES if free.any() else 0):
        first, second = particles.z[torch.randint(count, (2, count), generator=generator)]
        length = 2 / math.sqrt(free.sum()) * 0.1 ** uniform(generator, count, 1)
        trial = proposal.score(particles.z + length * (first - second) * free)
        gain = trial.proposal - particles.proposal
        gain += power * (trial.log_weights - particles.log_weights)
        accept = uniform(generator, count).log() < gain
        for current, new in zip(particles, trial, strict=True):
            current[accept] = new[accept]
        moves += accept
        if (moves < jumps).float().mean() <= REPEATS:
            break
    return particles


def resample(log_weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Resample systematically, which repeats only particles that weigh more than 1 / count."""
    cumulative = log_weights.softmax(0).cumsum(0)
    offset = torch.rand((), generator=generator, dtype=torch.float64)
    levels = (torch.randperm(count, generator=generator).double() + offset) / count
    return torch.searchsorted(cumulative, levels * cumulative[-1])


def _repeats(log_weights: Tensor, count: int) -> float:
    """Return the expected share of copies among `count` resampled particles."""
    return float((log_weights.softmax(0) - 1 / count).clamp_min(0).sum().nan_to_num(1.0))


def _effective_size(log_weights: Tensor) -> float:
    return float(log_weights.softmax(0).square().sum().reciprocal().nan_to_num())


def _log_mean(log_weights: Tensor) -> float:
    return float(log_weights.logsumexp(0)) - math.log(len(log_weights))
