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

SMALLEST_POOL, LARGEST_POOL = 500, 20_000
FEWEST_EFFECTIVE, FEWEST_PARTICLES = 200, 1000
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

    def join(self, other: "Particles") -> "Particles":
        """Return these particles and then the other ones, for each of the B targets."""
        return Particles(*(torch.cat(pair, 1) for pair in zip(self, other, strict=True)))


class Target(Protocol):
    """B unnormalised densities, each with a proposal."""

    @property
    def movable(self) -> Tensor:
        """Which coordinates (L,) are continuous and free."""

    def take(self, rows: Tensor) -> "Target":
        """Return some of the densities."""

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
    return max(3 * count // 2, SMALLEST_POOL)


def correct(
    target: Target,
    count: int,
    generator: torch.Generator,
    shared: bool = False,
    distinct: bool = True,
    pool: Particles | None = None,
) -> Corrected:
    """Return `count` draws of each of the target's densities.

    With `shared` random numbers, a normaliser does not depend on the other densities. Unless the
    draws must be nearly all `distinct`, an effective size of 100 will do, which can be far faster.
    A `pool` that was drawn from the target's proposal already is used first.
    """
    if pool is None:
        target, pool = first_pool(target, pool_size(count), generator, shared)
    return _resample_or_grow(target, pool, count, generator, shared, distinct)


def first_pool(
    target: Target, size: int, generator: torch.Generator, shared: bool = False
) -> tuple[Target, Particles]:
    """Return the target with the better of its proposals, and `size` draws from that."""
    pool = target.draw(size, generator, shared)
    efficiency = effective_size(pool.log_weights).mean() / size
    if efficiency < 0.1 and (other := target.alternative()) is not None:
        other_pool = other.draw(size, generator, shared)
        if effective_size(other_pool.log_weights).mean() / size > efficiency:
            return other, other_pool
    return target, pool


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


def pareto_k(log_weights: Tensor) -> Tensor:
    """Return the shape (...) of the tail of log weights (..., M). Above 0.7 it is too heavy.

    This is the estimate of Zhang and Stephens (2009), with the tail and the prior of ArviZ's
    `psislw`, which is slow to import and gone from 1.x. Weights with no tail give -inf.
    """
    size = math.ceil(min(log_weights.shape[-1] / 5, 3 * math.sqrt(log_weights.shape[-1])))
    top = log_weights.topk(size + 1).values.flip(-1).softmax(-1)
    excess = top[..., 1:] - top[..., :1]
    quartile, largest = excess[..., int(size / 4 + 0.5) - 1, None], excess[..., -1:]
    grid = torch.arange(0.5, 30 + int(math.sqrt(size)), dtype=top.dtype)
    rates = 1 / largest + (1 - (len(grid) / grid).sqrt()) / (3 * quartile)
    shapes = (-rates[..., None] * excess[..., None, :]).log1p().mean(-1)
    chances = (size * ((-rates / shapes).log() - shapes - 1)).softmax(-1)
    shape = (-(chances * rates).sum(-1, keepdim=True) * excess).log1p().mean(-1)
    shape = ((size * shape + 5) / (size + 10)).nan_to_num(torch.inf)
    return shape.masked_fill(largest[..., 0] < 1e-3 / size, -torch.inf)


def _resample_or_grow(
    target: Target,
    pool: Particles,
    count: int,
    generator: torch.Generator,
    shared: bool,
    distinct: bool,
) -> Corrected:
    """Resample the pools that suffice. Double the others, and past a limit move their draws."""
    weights, size = pool.log_weights, pool.z.shape[1]
    effective, repeats = effective_size(weights), _repeats(weights, count)
    wanting = (repeats > REPEATS) | (effective < FEWEST_EFFECTIVE)
    (short,) = (wanting if distinct else effective < FEWEST_EFFECTIVE / 2).nonzero().T
    if len(short) and size < LARGEST_POOL:
        rest = target.take(short)
        larger = pool.take(short).join(rest.draw(size, generator, shared))
        mended = [(short, _resample_or_grow(rest, larger, count, generator, shared, distinct))]
    else:
        own = (generator.clone_state() if shared else generator for _ in short)
        rows = zip(short.view(-1, 1), own, strict=True)
        mended = [(i, temper(target.take(i), pool.take(i), count, each)) for i, each in rows]
    draws = _resampled(pool, weights.nan_to_num(), count, generator)
    result = Corrected(draws.z, log_mean(weights), effective.clamp_max(count))
    for index, parts in mended:
        for whole, part in zip(result, parts, strict=True):
            whole[index] = part
    return result


def temper(target: Target, pool: Particles, count: int, generator: torch.Generator) -> Corrected:
    """Go from the proposal to one target in steps that each keep half of the effective size."""
    if pool.log_weights.isfinite().sum() < 10 * pool.z.shape[2]:
        raise ValueError(
            "Almost no draw satisfies the prior: it conflicts with the data or with the given "
            "values, or is a thin sliver. Widen it, or train with it as the prior. If the "
            "likelihood is your own, check that it is not -inf nearly everywhere."
        )
    size, reached = max(count, FEWEST_PARTICLES), 0.0
    log_normalizer, effective = pool.z.new_zeros(1), pool.z.new_full((1,), count)
    for stage in range(MOST_TEMPERATURES):
        weights, step = pool.log_weights, 1 - reached
        while effective_size(step * weights) < min(size, int(weights.isfinite().sum())) / 2:
            step *= 0.7
        last, reached = step == 1 - reached, reached + step
        log_normalizer += log_mean(step * weights)
        effective = effective.minimum(effective_size(step * weights))
        # Draws that were resampled but once need only be made distinct.
        jumps = 1 if last and not stage else 1 + pool.z.shape[2] // 2
        pool = _resampled(pool, step * weights, size, generator)
        pool = _move(target, pool, reached, jumps, generator)
        if last:
            return Corrected(pool.z[:, :count], log_normalizer, effective)
    raise ValueError("The prior conflicts with the data so far that no posterior could be drawn.")


def _move(
    target: Target, particles: Particles, power: float, jumps: int, generator: torch.Generator
) -> Particles:
    """Take Metropolis steps until nearly all particles have made `jumps` moves.

    Steps along differences between particles suit any shape. Every other step proposes afresh
    from a normal distribution fitted to them, as long as that is often accepted.
    """
    free, count = target.movable, particles.z.shape[1]
    moves, fits = torch.zeros(1, count), True
    for step in range(MOST_MOVES if free.any() else 0):
        afresh = fits and step % 2 == 0
        z, gain = (_independent if afresh else _differential)(particles.z, free, generator)
        trial = target.score(z)
        gain = gain + trial.proposal - particles.proposal
        gain += power * (trial.log_weights - particles.log_weights)
        accept = uniform(generator, count).log() < gain
        for current, new in zip(particles, trial, strict=True):
            current[accept] = new[accept]
        moves += accept * (jumps if afresh else 1)
        fits = bool(accept.float().mean() > 0.1) if afresh else fits
        if (moves < jumps).float().mean() <= REPEATS:
            break
    return particles


def _differential(z: Tensor, free: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return proposals by differential evolution, and their log Hastings ratio, which is 0."""
    first, second = z[0, torch.randint(z.shape[1], (2, z.shape[1]), generator=generator)]
    length = 2 / math.sqrt(free.sum()) * 0.1 ** uniform(generator, z.shape[1], 1)
    return z + length * (first - second) * free, z.new_zeros(())


def _independent(z: Tensor, free: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return proposals from a normal fit to the particles, and their log Hastings ratio."""
    points = z[0][:, free]
    variances, axes = torch.linalg.eigh(torch.atleast_2d(points.T.cov()))
    scales, mean = 1.1 * variances.clamp_min(1e-24).sqrt(), points.mean(0)
    old = (points - mean) @ axes / scales
    new = torch.randn(points.shape, generator=generator, dtype=z.dtype)
    proposals = z.masked_scatter(free, mean + new * scales @ axes.T)
    return proposals, (new.square() - old.square()).sum(1) / 2


def _resampled(
    pool: Particles, log_weights: Tensor, count: int, generator: torch.Generator
) -> Particles:
    return pool.take((torch.arange(len(pool.z))[:, None], resample(log_weights, count, generator)))


def _repeats(log_weights: Tensor, count: int) -> Tensor:
    """Return the expected share (B,) of copies among `count` resampled particles."""
    return (log_weights.softmax(-1) - 1 / count).clamp_min(0).sum(-1).nan_to_num(1.0)


def log_mean(log_weights: Tensor) -> Tensor:
    """Return the log of the mean of weights, given their logs (..., M)."""
    return log_weights.logsumexp(-1) - math.log(log_weights.shape[-1])
