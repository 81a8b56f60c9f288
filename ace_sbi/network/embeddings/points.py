"""The embedding of trials, and of points at their own locations."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ...variables import Batch, Data, Schema
from ..architecture import Architecture
from ..heads import DataHead
from ..masks import any_true, true_first
from ..tokens import Tokens, take
from .base import Embedding
from .encoder import TokenEncoder
from .pooling import Pooling, target_index

MOST_ATTENDING = 4096  # Points that all attend to one another.


class PointEmbedding(Embedding):
    """A token for each of any number of `Points`, whose order does not matter.

    Args:
        schema, architecture: As for any `Embedding`.
        summaries: Pool the tokens into this many, so that the cost is linear in their number.
        frequencies: The number of Fourier features of a location.
        distance_bias: Whether attention favours near points, in each head to another degree.
    """

    data_head = DataHead

    def __init__(
        self,
        schema: Schema,
        architecture: Architecture,
        summaries: int | None = None,
        frequencies: int = 4,
        distance_bias: bool = True,
    ) -> None:
        super().__init__(schema, architecture)
        layout, self.heads, self.distance_bias = schema.layout, architecture.heads, distance_bias
        if layout.ordered:
            raise ValueError(f"{type(self).__name__} needs trials, or points with locations.")
        self.encoder = TokenEncoder(layout.channels, layout.location_size, self.width, frequencies)
        self.pool = Pooling(self.width, summaries) if summaries else None

    def hidden_layers(self) -> list[nn.Module]:
        return [self.encoder.mix]

    def forward(self, batch: Batch) -> Tokens:
        assert batch.locations is not None
        encoder = self.encoder
        points = encoder(encoder.inputs(batch), encoder.fourier_features(batch.locations))
        if self.pool is not None:
            return self.pool(points, batch)
        context, targets = true_first(batch.context.any(-1)), target_index(batch)
        bias = self._attention_bias(batch, context, targets)
        return Tokens(take(points, context), None, take(points, targets), targets, bias)

    def check(self, data: Data) -> None:
        if self.pool is None and data.x.shape[1] > MOST_ATTENDING:
            raise ValueError(
                f"x has {data.x.shape[1]:,} points, but this network takes at most "
                f"{MOST_ATTENDING:,}. Thin them, or train on data of that length."
            )

    def cost(self, data: Data) -> int:
        count = data.x.shape[1]
        return count if self.pool else count + count**2 // self.width

    def _attention_bias(self, batch: Batch, context: Tensor, targets: Tensor) -> Tensor | None:
        """Hide the padding among the context's points, and favour the near ones."""
        count = len(self.schema.latents)
        padding = pad(~take(batch.context, context).any(-1), (count, 0))[:, None, None]
        if not self.distance_bias:
            return torch.where(padding, -torch.inf, 0.0).float() if any_true(padding) else None
        assert batch.locations is not None
        places = take(batch.locations, torch.cat([context, targets], 1))
        distance = torch.cdist(
            places, places[:, : context.shape[1]], compute_mode="donot_use_mm_for_euclid_dist"
        )
        slopes = 3.0 ** torch.arange(self.heads, device=padding.device).to(distance) - 1
        bias = pad(distance, (count, 0, count, 0))[:, None] * -slopes[:, None, None]
        return bias.masked_fill_(padding, -torch.inf)
