"""Answers that take one pass of the network, for problems that each know their own latents.

Data x are (B, ..., C) on a grid, and latents z are (B, L). Both are NaN where unknown.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .._random import generator_for
from ..network import Classes, Mixture, Network
from .completion import log_probs
from .passes import conditioned, parts, predictive

CLASS_DRAWS = 128


@torch.no_grad()
def moments(network: Network, x: Tensor, z: Tensor) -> Tensor:
    """Return the mean and the standard deviation (2, *x.shape) of every value."""
    schema, result = network.schema, torch.stack([x, torch.zeros_like(x)])
    for rows in parts(network, x):
        if (asked := x[rows].isnan()).any():
            mixture = predictive(network, conditioned(network, x[rows], None, z[rows]), asked)
            mean = square = torch.zeros_like(x[rows])
            for node, weight in zip(*mixture.quadrature(), strict=True):
                filled = node.new_zeros(asked.shape).masked_scatter_(asked, node)
                value = schema.by_column(schema.scale.decode, filled)
                share = weight.new_zeros(asked.shape).masked_scatter_(asked, weight) * value
                mean, square = mean + share, square + share * value
            result[0, rows] = mean.where(asked, x[rows])
            result[1, rows] = (square - mean.square()).clamp_min(0).sqrt()
    return result


@torch.no_grad()
def score_values(network: Network, x: Tensor, z: Tensor, truth: Tensor) -> Tensor:
    """Return the log-probability of each value of `truth` that x lacks, and NaN for the rest."""
    asked, scores = x.isnan() & ~truth.isnan(), torch.empty_like(x)
    for rows in parts(network, x):
        if asked[rows].any():
            mixture = predictive(network, conditioned(network, x[rows], None, z[rows]), asked[rows])
            scores[rows] = log_probs(network, mixture, truth[rows], asked[rows])
    return scores.where(asked, torch.nan)


def draw_latents(network: Network, x: Tensor, z: Tensor, generator: torch.Generator) -> Tensor:
    """Fill the NaN in z with a joint draw."""
    if not z.isnan().any():
        return z
    draws = [_walk(network, x[rows], z[rows], 1, generator) for rows in parts(network, x)]
    return torch.cat(draws)[:, 0].to(z)


def class_probabilities(network: Network, x: Tensor, z: Tensor) -> list[Tensor]:
    """Return the probabilities (B, classes) of each discrete latent.

    Each conditional is averaged over draws of the latents before it, with a fixed seed.
    """
    found: dict[int, list[Tensor]] = {}

    def record(i: int, conditional: Mixture | Classes, given: Tensor) -> None:
        if isinstance(conditional, Classes):
            chances = conditional.logits.softmax(0).mean(-1).T
            certain = one_hot(given[:, 0].nan_to_num().long(), chances.shape[1])
            found.setdefault(i, []).append(chances.where(given.isnan(), certain).cpu())

    count = CLASS_DRAWS if z.shape[1] > 1 else 1
    for rows in parts(network, x):
        _walk(network, x[rows], z[rows], count, generator_for(0), record)
    return [torch.cat(chances) for chances in found.values()]


@torch.no_grad()
def _walk(
    network: Network,
    x: Tensor,
    z: Tensor,
    count: int,
    generator: torch.Generator,
    record: Callable[[int, Mixture | Classes, Tensor], None] = lambda *_: None,
) -> Tensor:
    batch = conditioned(network, x, None, z).to(network.device)

    def choose(i: int, conditional: Mixture | Classes) -> Tensor:
        given = batch.latents[:, i, None]
        record(i, conditional, given)
        return conditional.draw(torch.Size((len(x), count)), generator).where(given.isnan(), given)

    return network.latent_head.walk(network(batch).latents, choose)
