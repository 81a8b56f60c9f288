"""`LikelihoodFactor`: the factor that moves the network's posterior towards prior × likelihood."""

from abc import abstractmethod

import torch
from torch import Tensor

from ...priors import Prior
from ...variables import Data
from .base import Draws, Factor


class LikelihoodFactor(Factor):
    """Makes the posterior q^(1 - b) (prior × likelihood)^b, where q is the network's.

    Args:
        prior: The training prior. After rounds the proposals stand in for it here, and
            `ProposalRatio` puts it back.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior = prior

    @abstractmethod
    def log_likelihood(self, draws: Draws) -> Tensor:
        """Return log p(x | theta), (B, S)."""

    def strength(self, data: Data) -> Tensor:
        """Return the power b, (B,), for each data set."""
        return data.x.new_ones(len(data))

    def log_weight(self, draws: Draws) -> Tensor:
        strength = self.strength(draws.data)[:, None]
        return (strength * self.log_ratio(draws)).where(strength > 0, 0.0)

    def log_ratio(self, draws: Draws) -> Tensor:
        """Return log(prior × likelihood / q), (B, S)."""
        log_prior = draws.product.schema.log_training(self.prior, draws.z, lambda: draws.theta)
        ratio = log_prior + self.log_likelihood(draws) - draws.log_posterior
        return ratio.where(ratio < torch.inf, -torch.inf)
