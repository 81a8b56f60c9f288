"""The embedding of the latents, with their values or their histogram priors."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from ...variables import BINS, Batch, Schema
from ..masks import any_true


class LatentValues(nn.Module):
    """Each latent's own line for its continuous value, or its own vector for each class."""

    discrete: Tensor
    first_row: Tensor

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        classes = torch.tensor([latent.num_classes for latent in schema.latents]).long()
        rows = classes.clamp_min(1)
        self.register_buffer("discrete", classes > 0, persistent=False)
        self.register_buffer("first_row", rows.cumsum(0) - rows, persistent=False)
        self.slope = nn.Parameter(0.5 * torch.randn(len(classes), width))
        self.table = nn.Parameter(0.5 * torch.randn(int(rows.sum()), width))

    def forward(self, z: Tensor) -> Tensor:
        """Embed values (B, L) as (B, L, width)."""
        rows = self.first_row + (z * self.discrete).long()
        vectors = embedding(rows, self.table)  # The gradient of plain indexing is not repeatable.
        return torch.addcmul(vectors, self.slope, (z * ~self.discrete)[..., None])


class LatentEmbedding(nn.Module):
    """One token for each latent: its identity, plus its value, its histogram or nothing."""

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        self.identity = nn.Parameter(0.5 * torch.randn(len(schema.latents), width))
        self.value = LatentValues(schema, width)
        # Without biases a flat histogram adds nothing, so it need not be computed.
        self.histogram = nn.Sequential(
            nn.Linear(BINS, width, bias=False), nn.SiLU(), nn.Linear(width, width, bias=False)
        )

    def forward(self, batch: Batch) -> Tensor:
        """Return tokens (B, L, width)."""
        tokens, context = self.identity.expand(len(batch), -1, -1), batch.latent_context
        if any_true(context):
            tokens = tokens + self.value(batch.latents.where(context, 0.0)) * context[..., None]
        if batch.histograms is not None:
            tokens = tokens + self.histogram((batch.histograms * BINS).sqrt() - 1)
        return tokens
