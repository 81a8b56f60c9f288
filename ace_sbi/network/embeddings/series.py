"""The embedding of a series, in which a hidden value knows its nearest observed neighbours."""

from typing import Any

import torch
from torch import Tensor, nn

from ...variables import Batch, Schema
from ..architecture import Architecture
from ..heads import SeriesHead
from ..masks import any_true
from ..tokens import Tokens
from .patches import PatchEmbedding


class SeriesEmbedding(PatchEmbedding):
    """Patches of a series, whose hidden values also read the context on each side of their gap.

    A step of a series is small beside its range, and attention alone does not fetch a neighbour
    precisely enough.

    Args:
        schema, architecture, options: As for `PatchEmbedding`.
    """

    data_head = SeriesHead

    def __init__(self, schema: Schema, architecture: Architecture, **options: Any) -> None:
        super().__init__(schema, architecture, **options)
        self.read_neighbours = nn.Linear(4 * self.grid.token_size, self.width, bias=False)

    def forward(self, batch: Batch) -> Tokens:
        patches, neighbours = self.patches(batch), self.neighbours(batch)
        if neighbours is not None:
            patches = patches + self.read_neighbours(neighbours)
        return self.arrange(patches, batch)._replace(skip=neighbours)

    def neighbours(self, batch: Batch) -> Tensor | None:
        """Return (B, N, 4 P): each neighbour's term in a linear interpolation, and 1 / distance.

        These are 0 at a value of the context. Without gaps there is nothing to return.
        """
        (length,) = self.grid.shape
        if not any_true(batch.context.sum((1, 2)) < length * self.grid.channels):
            return None
        context, z = map(self.grid.join, (batch.context[..., None], batch.features[..., :1]))
        time = torch.arange(length, device=z.device)[:, None, None]
        before = time.where(context, -1).cummax(1).values
        after = time.where(context, length).flip(1).cummin(1).values.flip(1)
        places = torch.cat([before, after], -1)
        usable = (places >= 0) & (places < length) & ~context
        inverse = usable / (places - time).abs().clamp_min(1).to(z)
        shares = inverse / inverse.sum(-1, keepdim=True).clamp_min(1e-9)
        values = z.expand_as(places).gather(1, places.clamp(0, length - 1))
        return self.grid.cut(torch.cat([shares * values, inverse], -1)).flatten(2)
