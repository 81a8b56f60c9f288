"""Passes of the network over many data sets, in parts that bound the memory."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Batch, Data

TOKENS_AT_ONCE = 2**14


def parts(network: Network, data: Data) -> Iterator[slice]:
    """Yield slices of the data sets that fit in one pass, once the embedding has accepted them."""
    network.embedding.check(data)
    rows = max(
        1, TOKENS_AT_ONCE // max(1, network.embedding.cost(data) + len(network.schema.latents))
    )
    return (slice(start, start + rows) for start in range(0, len(data), rows))


def require_data_head(network: Network) -> None:
    """Raise if the network cannot predict data."""
    if network.data_head is None:
        raise ValueError(
            "This call needs a model of the data, but the network reads them only through a "
            "summary, such as that of an `embedding_net`, from which they cannot be predicted. "
            "Use the simulator instead, or train with ACE's own embedding."
        )


def predictive(network: Network, batch: Batch, target: Tensor) -> Mixture:
    """Return the distribution, in z, of each value of `x[target]`. `target` is shaped like x."""
    require_data_head(network)
    layout, cut = network.schema.layout, network.schema.cut_mask(target)
    _, data, index = network(replace(batch, target=cut).to(network.device))
    # The network answers token by token, which on a grid is not the order of x.
    position = index.new_zeros(cut.numel())
    position[index] = torch.arange(len(index), device=index.device)
    order = layout.join(position.view(*cut.shape, 1))[..., 0][target]
    return Mixture(data.parameters.index_select(1, order).cpu())
