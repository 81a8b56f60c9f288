"""More independent trials than any simulation had.

The posterior of all trials is the product of those of groups, over the prior once for each group
but the first. The first group is conditioned on, and the others act on it as a new prior does.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._random import generator_for
from .._warnings import warn
from ..engine import Belief, Conditions, Problems
from ..network import Network
from ..priors import Prior

SAFE_GROUPS, MOST_GROUPS = 10, 100


@dataclass(frozen=True)
class _OtherGroups:
    others: Belief
    prior: Prior
    conditions: Conditions

    def __call__(self, theta: Tensor) -> Tensor:
        rows = theta.reshape(-1, 1, theta.shape[-1])
        gains = (self.others.log_prob(rows) - self.prior.log_prob(rows)).sum(1)
        return gains.view(theta.shape[:-1]) + self.conditions.log_ratio(theta)


def pool_trials(
    network: Network,
    x: Tensor,
    locations: Tensor | None,
    conditions: Conditions,
    prior: Prior,
    most: int,
) -> tuple[Tensor, Conditions]:
    """Return x (1, T, C) with only its first group left, and conditions that hold the others."""
    (trials,) = (~x[0].isnan().all(-1)).nonzero().T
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

    def gather(values: Tensor) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence([values[0, g] for g in groups[1:]], True, torch.nan)

    others = Belief(network, Problems(gather(x), None if locations is None else gather(locations)))
    first = torch.full_like(x, torch.nan).index_copy_(1, groups[0], x[:, groups[0]])
    return first, replace(
        conditions, joint_ratio=_OtherGroups(others, prior, conditions), corrected=True
    )
