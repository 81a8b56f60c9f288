"""`correct`: the one routine that turns a proposal's draws into draws of a target.

It weights and resamples. Where the weights collapse, sequential Monte Carlo (Del Moral, Doucet
and Jasra, 2006) carries the draws over through tempered targets. The mean weight is the target's
normaliser.
"""

import math
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .._random import uniform

SMALLEST_POOL = 2000
MOST_GROWTH = 16
REPEATS = 0.02  # The share of draws that may be copies of others.
MOST_MOVES = 200
MOST_TEMPERATURES = 100


class Particles(NamedTuple):
    """Points (B, M, L), with their log densities (B, M) under the target and the proposal."""

    z: Tensor
    target: Tensor
    proposal: Tensor

    @property
    def log_weights(self) -> Tensor:
        """log(target / proposal)."""
        weights = self.target - self.proposal
        return weights.where(weights < torch.inf, -torch.inf)

    def take(self, index: Any) -> "Particles":
        """Index the first two axes."""
        return Particles(*(part[index] for part in self))


class Target(Protocol):
    """B unnormalised densities, each with a proposal. Only `movable` (L,) coordinates can move."""

    movable: Tensor

    def row(self, index: int) -> "Target":
        """Return one of the densities."""

    def alternative(self) -> "Target | None":
        """Return the same densities with another proposal, to try if the first does badly."""

    def draw(self, count: int, generator: torch.Generator, shared: bool = False) -> Particles:
        """Draw from the proposals, with the same random numbers for all if they are `shared`."""

    def score(self, z: Tensor) -> Particles:
        """Return the particles at points (B, M, L)."""


class Corrected(NamedTuple):
    """Equally weighted draws (B, n, L), each target's log mass (B,), and the effective n (B,)."""

    z: Tensor
    log_normalizer: Tensor
    effective_size: Tensor


def pool_size(count: int) -> int:
    """Return the number of proposals that `correct` first makes for `count` draws."""
    return max(3 * count, SMALLEST_POOL)


def correct(target: Target, count: int, generator: torch.Generator) -> Corrected:
    """Return `count` draws of each of the target's densities, nearly all of them distinct."""
    pool = target.draw(pool_size(count), generator)
    rows = range(len(pool.z))
    parts = [
        _correct_one(target.row(i), pool.take(slice(i, i + 1)), count, generator) for i in rows
    ]
    return Corrected(*map(torch.cat, zip(*parts, strict=True)))


def resample(log_weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return indices (..., count) by systematic resampling of log weights (..., M).

    That repeats only particles that weigh more than 1 / count.
    """
    cumulative = log_weights.softmax(-1).cumsum(-1)
    offset = torch.rand((*log_weights.shape[:-1], 1), generator=generator, dtype=torch.float64)
    levels = (torch.randperm(count, generator=generator).double() + offset) / count
    return torch.searchsorted(cumulative, levels * cumulative[..., -1:])


def effective_size(log_weights: Tensor) -> Tensor:
    """Return Kish's effective sample size of log weights (..., M)."""
    return log_weights.softmax(-1).square().sum(-1).reciprocal().nan_to_num()


def _correct_one(
    target: Target, pool: Particles, count: int, generator: torch.Generator
) -> Corrected:
    size = pool.z.shape[1]
    if effective_size(pool.log_weights) < 0.1 * size and (other := target.alternative()):
        other_pool = other.draw(size, generator)
        if effective_size(other_pool.log_weights) > effective_size(pool.log_weights):
            target, pool = other, other_pool

    for _ in range(MOST_GROWTH):
        if _repeats(pool.log_weights, count) <= REPEATS:
            break
        more = target.draw(size, generator)
        pool = Particles(*(torch.cat(parts, 1) for parts in zip(pool, more, strict=True)))
    weights = pool.log_weights
    if weights.isfinite().sum() < 10 * pool.z.shape[2]:
        raise ValueError(
            "Almost no draw satisfies the prior: it conflicts with the data or with the given "
            "values, or is a thin sliver. Widen it, or train with it as the prior."
        )
    effective = effective_size(weights)
    if effective < max(count / 2, SMALLEST_POOL / 10):
        return _temper(target, pool, count, generator)
    draws = _resampled(pool, weights, count, generator)
    if _repeats(weights, count) > REPEATS:
        draws = _move(target, draws, 1.0, 1, generator)
    return Corrected(draws.z, _log_mean(weights), effective.clamp_max(count))


def _temper(target: Target, pool: Particles, count: int, generator: torch.Generator) -> Corrected:
    """Go from the proposal to the target in steps that each keep half of the effective size."""
    size, reached, jumps = max(count, SMALLEST_POOL), 0.0, 1 + pool.z.shape[2] // 2
    log_normalizer, effective = pool.z.new_zeros(1), pool.z.new_full((1,), count)
    for _ in range(MOST_TEMPERATURES):
        weights, step = pool.log_weights, 1 - reached
        while effective_size(step * weights) < min(size, int(weights.isfinite().sum())) / 2:
            step *= 0.7
        last, reached = step == 1 - reached, reached + step
        log_normalizer += _log_mean(step * weights)
        effective = effective.minimum(effective_size(step * weights))
        pool = _resampled(pool, step * weights, size, generator)
        pool = _move(target, pool, reached, jumps, generator)
        if last:
            return Corrected(pool.z[:, :count], log_normalizer, effective)
    raise ValueError("The prior conflicts with the data so far that no posterior could be drawn.")


def _move(
    target: Target, particles: Particles, power: float, jumps: int, generator: torch.Generator
) -> Particles:
    """Take differential-evolution Metropolis steps until nearly all particles have moved."""
    free, count = target.movable, particles.z.shape[1]
    moves = torch.zeros(1, count)
    for _ in range(MOST_MOVES if free.any() else 0):
        first, second = particles.z[0, torch.randint(count, (2, count), generator=generator)]
        length = 2 / math.sqrt(free.sum()) * 0.1 ** uniform(generator, count, 1)
        trial = target.score(particles.z + length * (first - second) * free)
        gain = trial.proposal - particles.proposal
        gain += power * (trial.log_weights - particles.log_weights)
        accept = uniform(generator, count).log() < gain
        for current, new in zip(particles, trial, strict=True):
            current[accept] = new[accept]
        moves += accept
        if (moves < jumps).float().mean() <= REPEATS:
            break
    return particles


def _resampled(
    pool: Particles, log_weights: Tensor, count: int, generator: torch.Generator
) -> Particles:
    return pool.take((torch.arange(len(pool.z))[:, None], resample(log_weights, count, generator)))


def _repeats(log_weights: Tensor, count: int) -> Tensor:
    """Return the expected share (B,) of copies among `count` resampled particles."""
    return (log_weights.softmax(-1) - 1 / count).clamp_min(0).sum(-1).nan_to_num(1.0)


def _log_mean(log_weights: Tensor) -> Tensor:
    return log_weights.logsumexp(-1) - math.log(log_weights.shape[-1])
