"""`LogLoss`: the negative log-probability of a batch's targets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..network import Mixture, Network
from ..variables import Batch

WORST_DATA_LOSS = 50.0  # An outlier beyond this teaches nothing, and would swamp the gradient.
LIKELIHOOD_WEIGHT = 3  # Problems with all latents known are few, and `simulate` rests on them.


@dataclass(frozen=True)
class LogLoss:
    """The joint loss of the target latents, plus the mean loss of the target values.

    A task changes either term by overriding its method.

    Args:
        data_weight: The weight of the second term, for each latent.
    """

    data_weight: float = 1.0

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        """Return the loss (B,) of each problem."""
        output = network(batch)
        with torch.autocast(network.device.type, enabled=False):  # Sharp answers need all digits.
            total = self.latent_loss(network, output.latents, batch)
            if output.data is None or output.positions is None:
                return total
            weight = self.data_weight * max(1, batch.latents.shape[1])
            weights = weight * torch.where(batch.latent_context.all(1), LIKELIHOOD_WEIGHT, 1)
            return total + weights * self.data_loss(output.data, output.positions, batch)

    def latent_loss(self, network: Network, tokens: Tensor, batch: Batch) -> Tensor:
        """Return -log q(target latents | context), (B,), from their tokens (B, L, width)."""
        if not network.schema.latents:
            return tokens.sum((1, 2))
        scores = network.latent_head(tokens, batch.latents[:, None])[:, 0]
        return -(scores * ~batch.latent_context).sum(-1)

    def data_loss(self, prediction: Mixture, index: Tensor, batch: Batch) -> Tensor:
        """Return the mean of -log q(value | context) over each problem's targets, (B,)."""
        assert batch.target is not None
        assert batch.cells is not None
        cells, target = batch.cells.reshape(-1, 2).index_select(0, index), batch.target.flatten(1)
        scores = prediction.log_cell(*cells.T).clamp_min(-WORST_DATA_LOSS)
        scores = scores.new_zeros(target.numel()).index_copy(0, index, scores).view_as(target)
        return -(scores * target).sum(1) / target.sum(1).clamp_min(1)
