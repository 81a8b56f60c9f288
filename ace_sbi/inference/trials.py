"""`OtherTrials`: the factor for more independent trials than any simulation had.

The posterior of all trials is the product of those of groups, over the prior once for each group
but the first. The network reads the first group, and the others are a factor.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._random import generator_for
from .._warnings import warn
from ..engine import Belief, Draws, Factor
from ..network import Network
from ..priors import Prior
from ..variables import Data

SAFE_GROUPS, MOST_GROUPS = 10, 100


@dataclass(frozen=True)
class OtherTrials(Factor):
    """The likelihood of further groups of trials: each one's posterior over the training prior.

    Where a learned likelihood of all the trials counts in part, this one has the rest, `power`.
    """

    groups: Belief
    prior: Prior
    power: float = 1.0

    def log_weight(self, draws: Draws) -> Tensor:
        posteriors = self.groups.score(draws.z.expand(len(self.groups), -1, -1)).log_posterior
        log_prior = draws.product.schema.log_training(self.prior, draws.z, lambda: draws.theta)
        ratios = (posteriors - log_prior).sum(0, keepdim=True)
        return self.power * ratios.where(log_prior.isfinite(), -torch.inf)


def pool_trials(network: Network, data: Data, prior: Prior, most: int) -> tuple[Data, OtherTrials]:
    """Split one data set into groups of at most `most` trials: the first, and the rest."""
    (trials,), x, locations = data.present[0].nonzero().T, data.x, data.locations
    count = math.ceil(len(trials) / most)
    excess = f"x has {len(trials)} trials, and no simulation had more than {most}."
    if len(x) > 1 or count > MOST_GROUPS or not prior.has_density:
        raise ValueError(
            f"{excess} Simulate as many as x has. Failing that, ACE pools up to {MOST_GROUPS} "
            "times as many, for one observation at a time, if it was given a prior."
        )
    if count > SAFE_GROUPS:
        warn(
            f"{excess} Pooling {count} groups of them adds up the network's errors, so the "
            "posterior may be off centre. Simulate more trials."
        )
    # Sorting first makes the groups the same in whatever order the trials came.
    points = x[0] if locations is None else torch.cat([x[0], locations[0]], -1)
    for column in points.T:
        trials = trials[column[trials].argsort(stable=True)]
    trials = trials[torch.randperm(len(trials), generator=generator_for(0))]
    groups = [trials[i::count] for i in range(count)]

    grouped = data.map(lambda part: pad_sequence([part[0, g] for g in groups], True, torch.nan))
    return grouped[:1], OtherTrials(Belief(network, grouped[1:]), prior)
