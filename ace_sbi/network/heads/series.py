"""The data head of a series, which interpolates between observed neighbours."""

import torch
from torch import Tensor, nn

from ...variables import Batch, Schema
from ..architecture import Architecture
from ..tokens import Tokens
from .data import DataHead

GAIN = 0.3  # At the full learning rate the weights jitter by more than a step of a series.


class SeriesHead(DataHead):
    """Adds to each predicted mean a weighted sum of the neighbours from `SeriesEmbedding`."""

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self.weights = nn.Linear(self.width, 2 * schema.layout.token_size)
        nn.init.zeros_(self.weights.weight)
        nn.init.zeros_(self.weights.bias)

    def mixtures(self, outputs: Tensor, rows: Tensor, tokens: Tokens, batch: Batch) -> Tensor:
        parameters = super().mixtures(outputs, rows, tokens, batch)
        if tokens.skip is None:
            return parameters
        neighbours = tokens.at_targets(tokens.skip).unflatten(-1, (-1, 4))[..., :2]
        shifts = GAIN * (self.weights(outputs).unflatten(-1, (-1, 2)) * neighbours).sum(-1)
        logits, means, log_scales = parameters.chunk(3, 1)
        return torch.cat([logits, means + shifts.view(-1, 1).index_select(0, rows), log_scales], 1)
