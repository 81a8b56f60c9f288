"""`DataHead`: a mixture of normal distributions for each target value."""

import torch
from torch import Tensor

from ...variables import Batch, Schema
from ..architecture import Architecture, Part
from ..distributions import Mixture
from ..masks import true_rows
from ..tokens import Tokens
from .mixture import MixtureLayer


class DataHead(Part):
    """Predicts each target value from its token. A subclass may add to `mixtures`.

    Args:
        schema: The variables of the task.
        architecture: The size of the network, with the number of components.
    """

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self.components = architecture.data_components
        self.mixture = MixtureLayer(self.width, self.components, schema.layout.token_size)

    def forward(self, outputs: Tensor, tokens: Tokens, batch: Batch) -> tuple[Mixture, Tensor]:
        """Return mixtures (R,) that include every target's, and their flat index in (B, N, P).

        Args:
            outputs: What the transformer made of the latents, the context and the targets,
                (B, L + n + m, width).
            tokens: What the embedding gave.
            batch: The batch, with its `target` mask.
        """
        assert batch.target is not None
        index = torch.arange(batch.target.numel(), device=outputs.device).view_as(batch.target)
        target, index = tokens.at_targets(batch.target), tokens.at_targets(index)
        rows = true_rows(target)
        parameters = self.mixtures(outputs[:, -target.shape[1] :], rows, tokens, batch)
        return Mixture(parameters.T.contiguous()), index.flatten()[rows]

    def mixtures(self, outputs: Tensor, rows: Tensor, tokens: Tokens, batch: Batch) -> Tensor:
        """Return parameters (R, 3 K) for the values at flat `rows` of outputs (B, m, width)."""
        return self.mixture(outputs).view(-1, 3 * self.components).index_select(0, rows)
