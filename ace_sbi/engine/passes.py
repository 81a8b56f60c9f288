"""Passes of the network over many problems, in parts that bound the memory."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Batch, Points

TOKENS_AT_ONCE = 2**14
MOST_POINTS = 4096  # For a network whose points all attend to one another.


def parts(network: Network, x: Tensor) -> Iterator[slice]:
    """Yield slices of the problems in x (B, ..., C) that fit in one pass."""
    schema = network.schema
    tokens = max(1, x[:1].numel() // schema.layout.token_size + len(schema.latents))
    if isinstance(schema.layout, Points) and network.pool is None:
        if x.shape[1] > MOST_POINTS:
            raise ValueError(
                f"x has {x.shape[1]:,} points, but this network takes at most {MOST_POINTS:,}. "
                "Thin them, or train on data of that length."
            )
        tokens += tokens**2 // network.architecture.width
    rows = max(1, TOKENS_AT_ONCE // tokens)
    return (slice(start, start + rows) for start in range(0, len(x), rows))


def predictive(network: Network, batch: Batch, asked: Tensor) -> Mixture:
    """Return the distribution, in z, of each value of `x[asked]`. `asked` is shaped like x."""
    layout, cut = network.schema.layout, network.schema.cut_mask(asked)
    _, data, places = network(replace(batch, asked=cut).to(network.device))
    # The network answers token by token, which on a grid is not the order of x.
    position = places.new_zeros(cut.numel())
    position[places] = torch.arange(len(places), device=places.device)
    order = layout.join(position.view(*cut.shape, 1))[..., 0][asked]
    return Mixture(data.parameters.index_select(1, order).cpu())
