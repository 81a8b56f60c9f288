"""Moments and class probabilities of a belief, computed without random draws."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.quasirandom import SobolEngine

from ..network import Classes, Mixture
from .belief import Belief

CLASS_DRAWS = 128


@torch.no_grad()
def moments(belief: Belief) -> Tensor:
    """Return the mean and the standard deviation (2, B, ..., C) of every value of the data."""
    schema, x = belief.network.schema, belief.data.x
    result = torch.stack([x, torch.zeros_like(x)])
    for rows, mixture in belief.marginals(x.isnan()):
        target = x[rows].isnan()
        mean = square = torch.zeros_like(x[rows])
        for node, weight in zip(*mixture.quadrature(), strict=True):
            value = schema.decode_data(node.new_zeros(target.shape).masked_scatter_(target, node))
            share = weight.new_zeros(target.shape).masked_scatter_(target, weight) * value
            mean, square = mean + share, square + share * value
        result[0, rows] = mean.where(target, x[rows])
        result[1, rows] = (square - mean.square()).clamp_min(0).sqrt()
    return result


@torch.no_grad()
def class_probabilities(belief: Belief, count: int) -> list[Tensor]:
    """Return the probabilities (B, classes) of the first `count` latents, which are discrete.

    Each conditional is averaged over draws of the latents before it, at fixed, even levels.
    """
    levels = torch.zeros(1, 1, dtype=torch.float32)
    if count > 1:
        levels = SobolEngine(count, scramble=True, seed=0).draw(CLASS_DRAWS, dtype=torch.float32)
    known, chances = belief.known_z, []

    def choose(i: int, conditional: Mixture | Classes) -> Tensor:
        assert isinstance(conditional, Classes)
        mean = conditional.logits.softmax(0).mean(-1).T.cpu()
        if known is not None:
            certain = one_hot(known[:, i].nan_to_num().long(), mean.shape[1])
            mean = mean.where(known[:, i, None].isnan(), certain)
        chances.append(mean)
        return conditional.icdf(levels[:, i].expand(len(belief), -1))

    belief.ancestral(choose, count=count)
    return chances
