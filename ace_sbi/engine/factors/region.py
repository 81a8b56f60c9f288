"""`ProposalRatio`: the factor that undoes the proposals of rounds."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...priors import Prior
from .base import Draws, Factor
from .likelihood import LikelihoodFactor


@dataclass(frozen=True)
class ProposalRatio(Factor):
    """The ratio of the prior to the density of the simulations. It fades outside their region."""

    prior: Prior

    def log_weight(self, draws: Draws) -> Tensor:
        region, scores = draws.product.schema.region, draws.product.schema.scores(draws.z)
        assert region is not None
        return self.log_ratio(draws) + region.log_fading(scores)

    def log_ratio(self, draws: Draws) -> Tensor:
        """Return the log of the ratio alone, (B, S)."""
        schema, arguments = draws.product.schema, (self.prior, draws.z, lambda: draws.theta)
        assert schema.region is not None
        ratio = schema.log_prior(*arguments) - schema.log_training(*arguments)
        # Where simulations are sparse, a full weight would blow up the network's stray draws.
        excess = (ratio - schema.region.most_log_ratio).relu()
        likelihoods = (f for f in draws.product.factors if isinstance(f, LikelihoodFactor))
        strength = sum((f.strength(draws.data) for f in likelihoods), torch.zeros(1))
        return ratio - (1 - strength[:, None]) * excess


class ProposalsAsPrior(Factor):
    """Takes that ratio out again, which gives the posterior that held-out simulations follow."""

    def log_weight(self, draws: Draws) -> Tensor:
        (ratio,) = (f for f in draws.product.factors if isinstance(f, ProposalRatio))
        return -ratio.log_ratio(draws).nan_to_num(0.0, 0.0, 0.0)
