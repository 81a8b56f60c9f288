"""`Likelihood`: the protocol of a model of the data, and the one that the data head gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Data
from ..variables.ordering import count_in_order, field_links
from .passes import parts, predictive, require_data_head

MOST_ROUNDS = 8  # Passes into which one level of a short series is split, in case it is not Markov.
LONG = 256  # Rounds dwindle to one at this length, so that the passes stay about as many.


class Likelihood(Protocol):
    """The joint distribution of data given their latents."""

    def sample(self, data: Data, generator: torch.Generator) -> Tensor:
        """Return x with its NaN filled in by a joint draw, given the rest and `data.latents`."""

    def log_prob(self, data: Data) -> Tensor:
        """Return log p(x | latents), (B,), of the values that are not NaN, in the user's units."""


@dataclass(frozen=True)
class DataHeadLikelihood:
    """The likelihood as an autoregressive chain of the transformer's predictions.

    Each link is one pass of the network, which predicts values that lie far apart from all that
    came before. For a Markov series the chain is exact, and it takes O(log T) passes.
    """

    network: Network

    def sample(self, data: Data, generator: torch.Generator) -> Tensor:
        """Return x with its NaN filled in by a joint draw, given the rest and `data.latents`."""
        filled, missing, schema = data.x.clone(), data.x.isnan(), self.network.schema

        def draw(_: slice, target: Tensor, conditional: Mixture) -> Tensor:
            drawn = conditional.draw(conditional.batch_shape, generator)
            return schema.decode_data(drawn.new_zeros(target.shape).masked_scatter(target, drawn))

        if data.locations is not None:
            missing = missing & ~data.locations.isnan().any(-1, keepdim=True)
        _chain(self.network, replace(data, x=filled), missing, draw)
        return filled

    def log_prob(self, data: Data) -> Tensor:
        """Return log p(x | latents), (B,), of the values that are not NaN, in the user's units."""
        x, total = data.x, data.x.new_zeros(len(data))

        def score(rows: slice, target: Tensor, conditional: Mixture) -> Tensor:
            total[rows] += log_probs(self.network, conditional, x[rows], target).flatten(1).sum(1)
            return x[rows]

        _chain(self.network, data.hide(), ~x.isnan(), score)
        return total


def log_probs(network: Network, conditional: Mixture, x: Tensor, target: Tensor) -> Tensor:
    """Return the log-probability of each target value in the user's units, and 0 for the rest."""
    schema = network.schema
    cells = schema.cells(x)[target]
    scores = conditional.log_cell(*cells.T) + schema.log_jacobian(x)[target]
    return x.new_zeros(x.shape).masked_scatter(target, scores)


@torch.no_grad()
def _chain(
    network: Network,
    data: Data,
    missing: Tensor,
    choose: Callable[[slice, Tensor, Mixture], Tensor],
) -> None:
    """Write into the data, link by link, the values that `choose` gives for the missing ones."""
    require_data_head(network)
    for rows in parts(network, data):
        part = data[rows]
        links = _links(network, missing[rows], part.locations)
        latents = part.encode(network.schema).latents
        for link in links[missing[rows]].unique():
            target = missing[rows] & (links == link)
            batch = replace(part, latents=None).encode(network.schema)
            batch = replace(batch, latents=latents, latent_context=~latents.isnan())
            conditional = predictive(network, batch, target)
            part.x.copy_(choose(rows, target, conditional).where(target, part.x))


def _links(network: Network, missing: Tensor, locations: Tensor | None) -> Tensor:
    """Number the missing entries (B, ..., C) by the link that predicts them."""
    layout, channels = network.schema.layout, missing.shape[-1]
    channel = torch.arange(channels)
    if layout.independent:
        return channel.expand(missing.shape)
    if missing.ndim > 3:
        return field_links(missing)
    points = missing.any(-1).flatten(1)
    order = torch.arange(points.shape[1]).expand(points.shape)
    if locations is not None:
        order = torch.from_numpy(np.lexsort(locations.movedim(-1, 0).flip(0).numpy()))
    number = count_in_order(points, order)
    stride = (number & -number).clamp_min(1)  # Numbers 8, then 4 and 12, then 2, 6, 10, ...
    rounds = LONG // points.sum(1, keepdim=True).clamp_min(1)
    rounds = rounds.clamp_max(MOST_ROUNDS // channels).clamp_min(1)
    link = -stride * MOST_ROUNDS + number // (2 * stride) % rounds
    return (link[..., None] * channels + channel).view(missing.shape)
