"""`Data`: the one form in which simulations, observations and queries are held."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .._arrays import MASKED
from .batch import Batch
from .rows import Rows
from .schema import Schema


@dataclass(frozen=True, eq=False)
class Data(Rows):
    """B data sets, in float64 and the user's units. NaN marks whatever is unknown.

    Attributes:
        x: The values, (B, *shape, C) on a grid and (B, N, C) for points.
        locations: Where the points lie, (B, N, K), if they have locations.
        latents: The latents of each data set, (B, L), if any is known.
    """

    x: Tensor
    locations: Tensor | None = None
    latents: Tensor | None = None

    @property
    def present(self) -> Tensor:
        """Which points (B, ...) have a value in any channel."""
        return ~self.x.isnan().all(-1)

    def hide(self, mask: Tensor | bool = True) -> Self:
        """Return the data with NaN where a mask that broadcasts to x is true; by default all."""
        return replace(self, x=self.x.masked_fill(torch.as_tensor(mask), MASKED))

    def encode(self, schema: Schema) -> Batch:
        """Return the batch whose context is everything that is not NaN."""
        latents = torch.full((len(self), len(schema.latents)), torch.nan, dtype=torch.float32)
        if self.latents is not None:
            latents = schema.encode_latents(self.latents).float()
        return Batch(
            latents=latents,
            latent_context=~latents.isnan(),
            features=schema.layout.cut(schema.features(self.x)),
            context=schema.cut_mask(~self.x.isnan()),
            locations=schema.layout.encode_locations(self.x, self.locations),
        )

    def encode_examples(self, schema: Schema) -> Batch:
        """Return a batch to train on: the latents are targets, and masks can make values so."""
        batch = self.encode(schema)
        return replace(
            batch,
            latent_context=torch.zeros_like(batch.latent_context),
            cells=schema.layout.cut(schema.cells(self.x)),
        )
