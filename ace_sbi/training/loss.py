"""The one loss: the negative log-probability of whatever a batch hides."""

import torch
from torch import Tensor, nn

from ..network import Mixture, Network
from ..variables import Batch
from .precision import precision
from .schedule import Settings

WORST_DATA_LOSS = 50.0  # An outlier beyond this teaches nothing, and would swamp the gradient.
LIKELIHOOD_WEIGHT = 3  # Problems with all latents known are few, and `simulate` rests on them.


class MeanLoss(nn.Module):
    """The loss of a batch as a module, which is what DistributedDataParallel takes."""

    def __init__(self, network: Network, settings: Settings) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    def forward(self, batch: Batch) -> Tensor:
        """Return the mean over the batch's problems."""
        return loss(self.network, batch, self.settings).mean()


def loss(network: Network, batch: Batch, settings: Settings) -> Tensor:
    """Return each problem's loss (B,): that of its joint latents, plus its mean data loss."""
    with precision(settings, network.device):
        output = network(batch)
    total = _latent_loss(network, output.latents, batch)
    if output.data is not None and output.places is not None:
        weight = settings.data_weight * max(1, batch.latents.shape[1])
        weights = weight * torch.where(batch.known.all(1), LIKELIHOOD_WEIGHT, 1)
        data = _steadied(output.data, settings.steady_below)
        total = total + weights * _data_loss(data, output.places, batch)
    return total


def _latent_loss(network: Network, tokens: Tensor, batch: Batch) -> Tensor:
    if not network.schema.latents:
        return tokens.sum((1, 2))
    candidates = batch.latents[:, None] if batch.rivals is None else batch.rivals
    scores = (network.latent_head(tokens, candidates) * ~batch.known[:, None]).sum(-1)
    return -scores[:, 0] if batch.rivals is None else _contrast(scores, batch)


def _steadied(data: Mixture, width: float) -> Mixture:
    """Shrink the gradients of narrow components' means, which would drown out all the others."""
    if not width:
        return data
    shares = (data.log_scale.detach().exp() / width).clamp_max(1)
    return Mixture(
        torch.cat([data.logits, data.loc.detach().lerp(data.loc, shares), data.log_scale])
    )


def _data_loss(data: Mixture, places: Tensor, batch: Batch) -> Tensor:
    assert batch.asked is not None
    assert batch.cells is not None
    cells, asked = batch.cells.reshape(-1, 2).index_select(0, places), batch.asked.flatten(1)
    scores = data.log_cell(*cells.T).clamp_min(-WORST_DATA_LOSS)
    scores = scores.new_zeros(asked.numel()).index_copy(0, places, scores).view_as(asked)
    return -(scores * asked).sum(1) / asked.sum(1).clamp_min(1)


def _contrast(scores: Tensor, batch: Batch) -> Tensor:
    """Pick the true latents among rivals by posterior / prior (Greenberg et al., 2019).

    The best picker is the posterior under the prior, wherever the rivals came from. Problems
    from the prior keep their usual loss too, which pins the mass where rivals are scarce.
    """
    assert batch.proposed is not None
    assert batch.rival_log_prior is not None
    picking = -(scores - batch.rival_log_prior).log_softmax(1)[:, 0]
    plain = ~batch.known.any(1)
    if batch.histograms is not None:
        plain &= (batch.histograms == batch.histograms[..., :1]).all(-1).all(-1)
    return picking * plain - scores[:, 0] * ~batch.proposed
