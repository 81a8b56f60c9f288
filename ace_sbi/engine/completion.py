"""The joint distribution of data given the latents, as a chain from coarse to fine.

Each link is one pass of the network, which predicts values that lie far apart from all that
came before. For a Markov series the chain is exact, and it takes O(log T) passes.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Points
from .passes import parts, predictive, rows_of

MOST_ROUNDS = 8  # Passes into which one level of a short series is split, in case it is not Markov.
LONG = 256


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
        places, latents = rows_of(locations, rows), z[rows].float()
        links = _links(network, missing[rows], places)
        for link in links[missing[rows]].unique():
            asked = missing[rows] & (links == link)
            batch = network.schema.context(x[rows], places)
            batch = replace(batch, latents=latents, known=~latents.isnan())
            x[rows] = choose(rows, asked, predictive(network, batch, asked)).where(asked, x[rows])


def _links(network: Network, missing: Tensor, locations: Tensor | None) -> Tensor:
    """Number the missing entries (B, ..., C) by the link that predicts them."""
    layout, channels = network.schema.layout, missing.shape[-1]
    channel = torch.arange(channels)
    if isinstance(layout, Points) and layout.independent:
        return channel.expand(missing.shape)
    points = missing.any(-1).flatten(1)
    order = torch.arange(points.shape[1]).expand(points.shape)
    if locations is not None:
        order = torch.from_numpy(np.lexsort(locations.movedim(-1, 0).flip(0).numpy()))
    number = torch.empty_like(order).scatter_(1, order, points.gather(1, order).cumsum(1))
    stride = (number & -number).clamp_min(1)  # Numbers 8, then 4 and 12, then 2, 6, 10, ...
    rounds = torch.where(points.sum(1, keepdim=True) > LONG, 1, max(1, MOST_ROUNDS // channels))
    link = -stride * MOST_ROUNDS + number // (2 * stride) % rounds
    return (link[..., None] * channels + channel).view(missing.shape)
