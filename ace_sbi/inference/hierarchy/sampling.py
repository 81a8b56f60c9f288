"""Runs warmed-up chains for as long as they need to mix, and thins their draws."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from .chains import Chains

FEWEST_STATES, SKIPPED_SWEEPS = 64, 2
PARTS = 4  # Of a chain, whose means are compared.
FEWEST_EFFECTIVE, MOST_UNMIXED = 200, 0.3
# Chains that are cheap go on until their draws are as good as independent, and others until they
# have mixed. The limits are in the units of `GroupLikelihood.cost`.
CHEAP, MOST_COST, OVERHEAD, MOST_EXTENSION = 2**24, 2**26, 2**15, 4


class Run(NamedTuple):
    """n draws from each of C chains.

    Attributes:
        u: What the groups have in common, (n, C, size).
        z: The groups' parameters, (n, C, G, L).
    """

    u: Tensor
    z: Tensor


def run(start: Chains, count: int, generator: torch.Generator) -> tuple[Run, Run]:
    """Return at least `count` draws, and the longer run from which they were thinned."""
    chains = copy.copy(start)
    chains.generator, wanted = generator, -(-count // start.count)
    for _ in range(SKIPPED_SWEEPS):  # So that calls with different seeds start apart.
        list(chains.advance())
    least, cost = max(wanted, FEWEST_STATES), start.count * start.likelihood.cost + OVERHEAD
    states: list[Run] = []
    moves, stride, goal = 0, 1, least
    while True:
        while moves < goal:
            for _ in chains.advance():
                moves += 1
                states += [Run(chains.u, chains.z)] * (moves % stride == 0)
            if len(states) >= 2 * least:
                states, stride = states[1::2], 2 * stride
        whole = Run(*map(torch.stack, zip(*states, strict=True)))
        share = max([*unmixed_share(whole.u).tolist(), float(unmixed_share(whole.z).quantile(0.9))])
        improve = share > PARTS * start.count / max(1, count) and moves * cost < CHEAP
        persist = share > mixed_share(start.count) and (
            moves * cost < MOST_COST or moves < MOST_EXTENSION * least
        )
        if not (improve or persist):
            kept = torch.linspace(len(states) - 1, 0, wanted).round().long().flip(0)
            return Run(whole.u[kept], whole.z[kept]), whole
        goal = moves + moves // 3


def mixed_share(chains: int) -> float:
    """Return the `unmixed_share` up to which so many chains count as mixed."""
    return min(MOST_UNMIXED, PARTS * chains / FEWEST_EFFECTIVE)


def unmixed_share(trace: Tensor) -> Tensor:
    """Return the share (...) of the variance of chains (n, C, ...) that lies between their parts.

    It is about 1 - 1 / R-hat², and the effective sample size is the number of all parts over it.
    """
    if not trace.numel():
        return trace.new_zeros(trace.shape[2:])
    parts = trace[len(trace) % PARTS :].unflatten(0, (PARTS, -1))
    between = parts.mean(1).flatten(0, 1).var(0)
    return (between / trace.flatten(0, 1).var(0)).nan_to_num(0.0, 0.0).clamp_max(1)
