"""Simulated searches for training: random points, then waves of points around the best so far.

A wave depends on the evaluations alone and never on the optimum. The posterior given such
points is therefore the same as given those of any other search.
"""

import torch
from torch import Tensor

from ..frame import MOST_DIMENSIONS as D
from .functions import BatchGenerator, Functions

WAVES, LEADERS = 9, 6


def search(functions: Functions, count: int) -> tuple[Tensor, Tensor]:
    """Return `count` places (B, count, D) on each function, and the values seen there."""
    random = functions.random
    start = min(count, 2 + int(float(random.uniform()[0]) * max(8, count / 4)))
    x = random.signed(start, D) * functions.active
    y = functions.evaluate(x)[1]
    exploring, stride = random.uniform().square() * 0.8, random.between(0.4, 1.4)
    for wave in torch.arange(count - start).tensor_split(WAVES):
        if len(wave):
            new = next_places(random, x, y, len(wave), exploring, stride) * functions.active
            x, y = torch.cat([x, new], 1), torch.cat([y, functions.evaluate(new)[1]], 1)
    return x, y


def next_places(
    random: BatchGenerator,
    x: Tensor,
    y: Tensor,
    count: int,
    exploring: Tensor | float,
    stride: Tensor | float,
) -> Tensor:
    """Propose places: a share `exploring` anywhere, and the rest a `stride` from the leaders."""
    order = y.nan_to_num(torch.inf).argsort(1)
    leaders = _rows(x, order[:, :LEADERS])
    best, others = leaders[:, :1], leaders[:, 1:] - leaders[:, :1]
    spread = others.square().sum(-1).median(1).values / x[:, 0].count_nonzero(-1).clamp_min(1)
    reach = stride * (spread.sqrt()[:, None, None] + 1e-3) * (0.9 * random.normal(count, 1)).exp()
    reach = random.between(0.02, 0.6, count, 1).where(random.chance(0.3, count, 1), reach)

    style = random.uniform(count, 1)
    # Steps within the span of the leaders follow a valley.
    along = random.normal(count, others.shape[1]) @ others / others.shape[1] ** 0.5 * 0.7 * stride
    across = reach.clamp_max(0.7) * random.normal(count, D)
    across *= random.chance(0.35, count, D) | (style > 0.2)
    step = (along + 0.25 * across).where(style > 0.65, across)
    rival = _rows(x, order.gather(1, (random.uniform(count) ** 2 * x.shape[1]).long()))
    parent = rival.where(random.chance(0.12, count, 1), best)
    parent = parent.lerp(
        leaders[:, :4].mean(1, keepdim=True), random.chance(0.25, count, 1).float()
    )
    anywhere = 1.1 * random.signed(count, D)
    return anywhere.where(random.chance(exploring, count, 1), parent + step).clamp(-1, 1)


def _rows(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(1, index[..., None].expand(-1, -1, D))
