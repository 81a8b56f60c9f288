"""The joint distribution of data given the latents, as a chain from coarse to fine.

Each link is one pass of the network, which predicts values that lie far apart from all that
came before. For a Markov series the chain is exact, and it takes O(log T) passes.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Grid, Points
from .passes import conditioned, parts, predictive, rows_of

MOST_ROUNDS = 8  # Passes into which one level of a short series is split, in case it is not Markov.
LONG = 256
FIELD_LINKS = 48  # Passes for a grid of several axes, where no few values screen off the rest.


def draw_data(
    network: Network, x: Tensor, locations: Tensor | None, z: Tensor, generator: torch.Generator
) -> Tensor:
    """Fill the NaN in x (B, ..., C) with a joint draw, given latents z (B, L)."""
    schema, filled = network.schema, x.clone()

    def draw(_: slice, asked: Tensor, conditional: Mixture) -> Tensor:
        drawn = conditional.draw(conditional.batch_shape, generator)
        return schema.by_column(
            schema.scale.decode, drawn.new_zeros(asked.shape).masked_scatter(asked, drawn)
        )

    missing = x.isnan()
    if locations is not None:
        missing = missing & ~locations.isnan().any(-1, keepdim=True)
    _chain(network, filled, locations, z, missing, draw)
    return filled


def score_data(network: Network, x: Tensor, locations: Tensor | None, z: Tensor) -> Tensor:
    """Return log p(x | z), (B,), of the values in x (B, ..., C) that are not NaN."""
    total = x.new_zeros(len(x))

    def score(rows: slice, asked: Tensor, conditional: Mixture) -> Tensor:
        total[rows] += log_probs(network, conditional, x[rows], asked).flatten(1).sum(1)
        return x[rows]

    _chain(network, torch.full_like(x, torch.nan), locations, z, ~x.isnan(), score)
    return total


def log_probs(network: Network, conditional: Mixture, x: Tensor, asked: Tensor) -> Tensor:
    """Return the log-probability of each asked value in the user's units, and 0 for the rest."""
    schema = network.schema
    cells = schema.by_column(schema.scale.cells, x)[asked]
    scores = conditional.log_cell(*cells.T) + schema.by_column(schema.scale.log_slope, x)[asked]
    return x.new_zeros(x.shape).masked_scatter(asked, scores)


@torch.no_grad()
def _chain(
    network: Network,
    x: Tensor,
    locations: Tensor | None,
    z: Tensor,
    missing: Tensor,
    choose: Callable[[slice, Tensor, Mixture], Tensor],
) -> None:
    """Write into x, link by link, the values that `choose` gives for the missing entries."""
    for rows in parts(network, x):
        places = rows_of(locations, rows)
        links = _links(network, missing[rows], places)
        for link in links[missing[rows]].unique():
            asked = missing[rows] & (links == link)
            batch = conditioned(network, x[rows], places, z[rows])
            x[rows] = choose(rows, asked, predictive(network, batch, asked)).where(asked, x[rows])


def _links(network: Network, missing: Tensor, locations: Tensor | None) -> Tensor:
    """Number the missing entries (B, ..., C) by the link that predicts them."""
    layout, channels = network.schema.layout, missing.shape[-1]
    channel = torch.arange(channels)
    if isinstance(layout, Points) and layout.independent:
        return channel.expand(missing.shape)
    points = missing.any(-1).flatten(1)
    if isinstance(layout, Grid) and len(layout.shape) > 1:
        number = _number(points, _dithered(layout.shape).expand(points.shape))
        # Early values settle the whole, so they come few at a time. Each channel lags one link.
        link = (FIELD_LINKS * (number / points.sum(1, keepdim=True).clamp_min(1)).sqrt()).long()
        return (link[..., None] + channel).view(missing.shape)
    order = torch.arange(points.shape[1]).expand(points.shape)
    if locations is not None:
        order = torch.from_numpy(np.lexsort(locations.movedim(-1, 0).flip(0).numpy()))
    number = _number(points, order)
    stride = (number & -number).clamp_min(1)  # Numbers 8, then 4 and 12, then 2, 6, 10, ...
    rounds = torch.where(points.sum(1, keepdim=True) > LONG, 1, max(1, MOST_ROUNDS // channels))
    link = -stride * MOST_ROUNDS + number // (2 * stride) % rounds
    return (link[..., None] * channels + channel).view(missing.shape)


def _number(chosen: Tensor, order: Tensor) -> Tensor:
    """Count the chosen points (B, N) from 1, in an order."""
    return torch.empty_like(order).scatter_(1, order, chosen.gather(1, order).cumsum(1))


def _dithered(shape: tuple[int, ...]) -> Tensor:
    """Order a grid as Bayer's dither does, so that successive points lie far apart."""
    index = torch.cartesian_prod(*map(torch.arange, shape)).view(-1, len(shape))
    rank = torch.zeros(len(index), dtype=torch.long)
    for bit in range(max(shape).bit_length()):
        bits = index >> bit & 1
        for axis in [*range(1, len(shape)), 0]:
            rank = 2 * rank + (bits[:, axis] ^ bits[:, 0] * (axis > 0))
    return rank.argsort()
