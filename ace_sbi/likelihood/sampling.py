"""Draws of the hidden values of a `Law`, given the seen ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._random import uniform
from .law import Cells, Law, Terms, describe, log_cell, representative, standardize

PARTICLES = 64

Round = Callable[[int, Tensor], tuple[Tensor, Tensor]]


def particles_needed(law: Law, seen: Tensor) -> int:
    """Return how many draws compete: more than one only if seen values follow hidden ones."""
    return PARTICLES if law.structure.reach and (seen[1:] > seen[:-1]).any() else 1


def draw(
    law: Law, terms: Terms, cells: Cells, cell_of: Round, generator: torch.Generator
) -> Tensor:
    """Draw warped values (E, G, B, 1) by ancestral sampling, within a particle filter.

    Args:
        law: The distribution.
        terms: Its terms, for one set of parameters in each data set.
        cells: The seen values. What is returned in their places means nothing.
        cell_of: Maps an entry's number and warped values to the ends of their cells.
        generator: The source of randomness.
    """
    reach, memory = law.structure.reach, law.structure.memory
    mean, scale = terms.basic[0], (-standardize(terms.basic, cells.low, None)[2]).exp()
    if not reach:
        return mean + scale * law.noise(terms, None).draw(cells.seen.shape, generator)

    count = particles_needed(law, cells.seen)
    shape = torch.Size([1, *cells.seen.shape[1:3], count])
    past = mean.new_zeros(reach, *shape)
    described = mean.new_zeros(memory or 0, 3, *shape)
    values, parents = [], {}
    for t, a in enumerate(law.coefficients(terms).split(1, 1)):
        here = Terms(*(term[:, t % term.shape[1], None] for term in terms))
        noise, shift = law.noise(here, described if memory else None, t), (a * past).sum(0)
        seen = cells.seen[t, None] > 0
        y = mean[t] + scale[t] * (shift + noise.draw(shape, generator))
        low, high = y.where(~seen, cells.low[t]), None
        if cells.high is not None:
            low, high = cell_of(t, y)
            low, high = low.where(~seen, cells.low[t]), high.where(~seen, cells.high[t])
        low, high, log_precision = standardize(here.basic, low, high)
        residual = representative(low, high).clamp(-1e6, 1e6)
        past = torch.cat([residual[None], past[:-1]])
        if memory:
            described = torch.cat([describe(residual, torch.ones(()))[None], described[:-1]])
        values.append(y)
        if count > 1 and seen.any():
            high = None if high is None else high - shift
            score = log_cell(noise, low - shift, high, cells.log_width[t] + log_precision)
            parents[t] = _resample(score.nan_to_num(-1e30) * seen, generator)
            past, described = (
                s.take_along_dim(parents[t].expand_as(s), -1) for s in (past, described)
            )

    chosen = (uniform(generator, *shape[:-1], 1) * count).long()
    for t in reversed(range(len(values))):
        chosen = parents[t].gather(-1, chosen) if t in parents else chosen
        values[t] = values[t].gather(-1, chosen)
    return torch.cat(values)


def _resample(log_weights: Tensor, generator: torch.Generator) -> Tensor:
    """Return the parents (..., M) of M particles, by systematic resampling."""
    count = log_weights.shape[-1]
    levels = (torch.arange(count) + uniform(generator, *log_weights.shape[:-1], 1)) / count
    return torch.searchsorted(log_weights.softmax(-1).cumsum(-1), levels).clamp_max(count - 1)
