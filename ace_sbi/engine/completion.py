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
from ..variables import Grid, Points
from .passes import parts, predictive
from .problems import Problems

MOST_ROUNDS = 8  # Passes into which one level of a short series is split, in case it is not Markov.
LONG = 256  # Rounds dwindle to one at this length, so that the passes stay about as many.
FIELD_LINKS = 48  # Passes for a grid of several axes, where no few values screen off the rest.


def draw_data(network: Network, problems: Problems, generator: torch.Generator) -> Tensor:
    """Fill the NaN in the problems' data with a joint draw, given their known latents."""
    filled, missing = problems.x.clone(), problems.x.isnan()

    def draw(_: slice, asked: Tensor, conditional: Mixture) -> Tensor:
        drawn = conditional.draw(conditional.batch_shape, generator)
        return network.schema.decode_data(drawn.new_zeros(asked.shape).masked_scatter(asked, drawn))

    if problems.locations is not None:
        missing = missing & ~problems.locations.isnan().any(-1, keepdim=True)
    _chain(network, replace(problems, x=filled), missing, draw)
    return filled


def score_data(network: Network, problems: Problems) -> Tensor:
    """Return the joint log-probability (B,) of the problems' data, given their known latents."""
    x, total = problems.x, problems.x.new_zeros(len(problems))

    def score(rows: slice, asked: Tensor, conditional: Mixture) -> Tensor:
        total[rows] += log_probs(network, conditional, x[rows], asked).flatten(1).sum(1)
        return x[rows]

    _chain(network, replace(problems, x=torch.full_like(x, torch.nan)), ~x.isnan(), score)
    return total


def log_probs(network: Network, conditional: Mixture, x: Tensor, asked: Tensor) -> Tensor:
    """Return the log-probability of each asked value in the user's units, and 0 for the rest."""
    schema = network.schema
    cells = schema.cells(x)[asked]
    scores = conditional.log_cell(*cells.T) + schema.log_slope(x)[asked]
    return x.new_zeros(x.shape).masked_scatter(asked, scores)


@torch.no_grad()
def _chain(
    network: Network,
    problems: Problems,
    missing: Tensor,
    choose: Callable[[slice, Tensor, Mixture], Tensor],
) -> None:
    """Write into the data, link by link, the values that `choose` gives for the missing ones."""
    for rows in parts(network, problems.x):
        part = problems[rows]
        links = _links(network, missing[rows], part.locations)
        for link in links[missing[rows]].unique():
            asked = missing[rows] & (links == link)
            conditional = predictive(network, part.batch(network.schema), asked)
            part.x.copy_(choose(rows, asked, conditional).where(asked, part.x))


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
    rounds = LONG // points.sum(1, keepdim=True).clamp_min(1)
    rounds = rounds.clamp_max(MOST_ROUNDS // channels).clamp_min(1)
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
