"""Answers that take one pass of the network, for problems that each know their own latents.

Data x are (B, ..., C) on a grid, and latents z are (B, L). Both are NaN where unknown.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.quasirandom import SobolEngine

from .._random import uniform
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


def draw_classes(network: Network, x: Tensor, z: Tensor, generator: torch.Generator) -> Tensor:
    """Fill the NaN in z, whose latents are all discrete, with a joint draw."""
    if not z.isnan().any():
        return z
    levels = uniform(generator, len(z), 1, z.shape[1])
    draws = [_walk(network, x[rows], z[rows], levels[rows])[0] for rows in parts(network, x)]
    return torch.cat(draws)[:, 0].to(z)


def class_probabilities(network: Network, x: Tensor, z: Tensor) -> list[Tensor]:
    """Return the probabilities (B, classes) of each latent, when all are discrete.

    Each conditional is averaged over draws of the latents before it, at fixed, even levels.
    """
    sequence = SobolEngine(z.shape[1], scramble=True, seed=0)
    levels = sequence.draw(CLASS_DRAWS if z.shape[1] > 1 else 1, dtype=torch.float32)
    levels = levels.expand(len(z), -1, -1)
    found = [_walk(network, x[rows], z[rows], levels[rows])[1] for rows in parts(network, x)]
    return [torch.cat(chances).cpu() for chances in zip(*found, strict=True)]


@torch.no_grad()
def _walk(network: Network, x: Tensor, z: Tensor, levels: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the classes (B, S, L) at levels of their conditionals, and each one's mean chances."""
    batch, chances = conditioned(network, x, None, z).to(network.device), []

    def choose(i: int, conditional: Mixture | Classes) -> Tensor:
        assert isinstance(conditional, Classes)
        given, mean = batch.latents[:, i, None], conditional.logits.softmax(0).mean(-1).T
        certain = one_hot(given[:, 0].nan_to_num().long(), mean.shape[1])
        chances.append(mean.where(given.isnan(), certain))
        return conditional.icdf(levels[..., i]).where(given.isnan(), given)

    return network.latent_head.walk(network(batch).latents, choose), chances
