"""`Data`: the one form in which simulations, observations and queries are held."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .._arrays import MASKED, is_masked
from .batch import Batch
from .rows import Rows
from .schema import Schema

GAP_FEATURES = 0.0, -5.0  # No value has this z-score with this normal score.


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
        features, context = schema.features(self.x), ~self.x.isnan()
        if schema.gap_columns:
            gaps = self._informative_gaps(schema)
            features[gaps], context = features.new_tensor(GAP_FEATURES), context | gaps
        return Batch(
            latents=latents,
            latent_context=~latents.isnan(),
            features=schema.layout.cut(features),
            context=schema.cut_mask(context),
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

    def _informative_gaps(self, schema: Schema) -> Tensor:
        """Tell which NaN are data. Padding is not, nor is a data set with no value at all."""
        columns = torch.zeros(len(schema.scale.center), dtype=torch.bool)
        columns[list(schema.gap_columns)] = True
        gaps = (self.x.isnan() & ~is_masked(self.x)).reshape(-1, len(columns))
        return (gaps & columns & ~self.x.isnan().reshape(gaps.shape).all(1, True)).view(
            self.x.shape
        )
