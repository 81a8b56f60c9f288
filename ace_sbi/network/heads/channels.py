"""The data head of colour images, in which the channels of a pixel share one mixture."""

import torch
from torch import Tensor, nn

from ...variables import Batch, Schema
from ..architecture import Architecture
from ..masks import true_rows
from ..tokens import Tokens
from .data import DataHead

FINEST = 0.02  # An observed value stands for a cell, so no component explains it more sharply.


class TiedChannelsHead(DataHead):
    """Makes the channels of a point one mixture, and conditions it on those in the context.

    The channels share their component, and within it one normal factor. A token is too narrow to
    carry each point's channels to their siblings, and colours would then come out as speckle.
    It needs an embedding that keeps a token for every patch.
    """

    limits: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self.channels = schema.layout.channels
        limits = schema.scale.knots[: self.channels, [0, -1]].T[..., None]
        self.register_buffer("limits", limits, persistent=False)
        self.loadings = nn.Linear(self.width, schema.layout.token_size * self.components)
        nn.init.zeros_(self.loadings.weight)
        nn.init.constant_(self.loadings.bias, 1.5)

    def mixtures(self, outputs: Tensor, rows: Tensor, tokens: Tokens, batch: Batch) -> Tensor:
        parameters = self.mixture(outputs).view(-1, 3 * self.components)
        count, points, channel = self.components, rows // self.channels, rows % self.channels
        logits = parameters[:, :count].index_select(0, rows - channel)
        plain = torch.cat([logits, parameters[:, count:].index_select(0, rows)], 1)
        context = batch.context.reshape(-1, self.channels)
        partial = true_rows(context[points].any(1))
        points, own = points[partial], channel[partial, None, None].expand(-1, 1, count)

        def of_points(values: Tensor, size: int) -> Tensor:
            return values.reshape(-1, self.channels, size).index_select(0, points)

        _, loc, log_scale = of_points(parameters, 3 * count).chunk(3, -1)
        scale = log_scale.clamp(-11, 3).exp()
        loading = 0.995 * of_points(self.loadings(outputs), count).tanh()
        rest, context, blurred = 1 - loading.square(), of_points(context, 1), scale + FINEST
        # A component beyond the end of the range predicts the end itself.
        score = (of_points(batch.features, 2)[..., :1] - loc.clamp(*self.limits)) / blurred
        precision = 1 + (context * loading.square() / rest).sum(1)
        factor = (context * loading * score / rest).sum(1) / precision
        squares = (context * score.square() / rest).sum(1) - factor.square() * precision
        volume = (context * (rest * blurred.square()).log()).sum(1) + precision.log()
        # Heavy tails bound the gradient.
        fit = -5 * (squares.clamp_min(0) / 10).log1p() - volume / 2

        loc, scale, loading, rest = (
            part.gather(1, own)[:, 0] for part in (loc, scale, loading, rest)
        )
        informed = [
            logits.index_select(0, partial) + fit,
            loc + scale * loading * factor.clamp(-5, 5),
            scale.log() + (rest + loading.square() / precision).log() / 2,
        ]
        return plain.index_copy(0, partial, torch.cat(informed, 1))
