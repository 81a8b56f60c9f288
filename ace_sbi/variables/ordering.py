"""The order, from coarse to fine, in which a chain of predictions fills in a field."""

from functools import lru_cache

import torch
from torch import Tensor

FIELD_LINKS = 48  # No few pixels screen off the rest, so the chain is longer than for a series.


def field_links(missing: Tensor) -> Tensor:
    """Number the missing entries of fields (B, *shape, C) by the link that predicts them."""
    points = missing.any(-1).flatten(1)
    number = count_in_order(points, _dithered(missing.shape[1:-1]).expand(points.shape))
    # Early values settle the whole, so they come few at a time. Each channel lags one link.
    link = (FIELD_LINKS * (number / points.sum(1, keepdim=True).clamp_min(1)).sqrt()).long()
    return (link[..., None] + torch.arange(missing.shape[-1])).view(missing.shape)


def count_in_order(chosen: Tensor, order: Tensor) -> Tensor:
    """Count the chosen points (B, N) from 1, in an order."""
    return torch.empty_like(order).scatter_(1, order, chosen.gather(1, order).cumsum(1))


@lru_cache(maxsize=4)
def _dithered(shape: tuple[int, ...]) -> Tensor:
    """Order a grid as Bayer's dither does, so that successive points lie far apart."""
    index = torch.cartesian_prod(*map(torch.arange, shape)).view(-1, len(shape))
    rank = torch.zeros(len(index), dtype=torch.long)
    for bit in range(max(shape).bit_length()):
        bits = index >> bit & 1
        for axis in [*range(1, len(shape)), 0]:
            rank = 2 * rank + (bits[:, axis] ^ bits[:, 0] * (axis > 0))
    return rank.argsort()
