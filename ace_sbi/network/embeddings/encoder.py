"""The layer that makes one token of a patch or a point."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...variables import Batch


class TokenEncoder(nn.Module):
    """Reads the values of each token in the light of its location.

    Args:
        size: The number of values that a token reads.
        coordinates: The number of coordinates of a location.
        width: The size of a token.
        frequencies: A location is read as it is, and as this many Fourier features.
        places: The number of positions that learn an embedding of their own.
    """

    frequencies: Tensor

    def __init__(
        self, size: int, coordinates: int, width: int, frequencies: int = 4, places: int = 1
    ) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi / 2 * torch.arange(1, frequencies + 1), False)
        self.values = nn.Linear(3 * size, width)
        self.mix = nn.Linear(width, width)
        self.location = nn.Linear(1 + (1 + 2 * frequencies) * coordinates, 3 * width)
        nn.init.zeros_(self.location.weight[:width])
        nn.init.zeros_(self.location.bias)
        self.places = nn.Parameter(0.1 * torch.randn(places, 3 * width))

    def forward(self, inputs: Tensor, fourier: Tensor) -> Tensor:
        """Return tokens (B, N, width) from `inputs` (B, N, 3 size) and `fourier_features`."""
        gain, inner, outer = (self.location(fourier) + self.places).chunk(3, -1)
        values = self.values(inputs) * (1 + gain)
        return values + outer + self.mix(silu(values + inner))

    def fourier_features(self, locations: Tensor) -> Tensor:
        """Expand locations (..., K) in [-1, 1]."""
        angles = (locations[..., None] * self.frequencies).flatten(-2)
        one = locations.new_ones(*locations.shape[:-1], 1)
        return torch.cat([one, locations, angles.sin(), angles.cos()], -1)

    @staticmethod
    def inputs(batch: Batch) -> Tensor:
        """Return (B, N, 3 P): the two features of each context value, and a flag if hidden."""
        context = batch.context[..., None]
        return torch.cat([batch.features * context, ~context], -1).flatten(2)
