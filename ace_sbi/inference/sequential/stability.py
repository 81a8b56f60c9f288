"""The search for stable parameters, under a prior for which nearly every series explodes.

Such runs say too little to train on. So, as in subset simulation (Au and Beck, 2001), each round is
drawn near the runs of the last that grew least.
"""

import torch
from torch import Tensor

from ...engine.correction import resample
from ...priors import Prior
from ...variables import Latents, Proposal
from ..data.explosions import growth

NEARLY_ALL = 0.8
FEWEST_KEPT, KEPT_FOR_EACH_PARAMETER, WIDENING = 40, 6, 1.1


def nearly_all_explode(x: Tensor) -> bool:
    """Tell whether nearly all series (N, T, C) explode, among those that hold any value."""
    explodes = growth(x[~x.isnan().flatten(1).all(1)])[1]
    return bool(explodes.double().mean() > NEARLY_ALL)


def calmest(
    prior: Prior, theta: Tensor, x: Tensor, last: Proposal | None, generator: torch.Generator
) -> tuple[Proposal, Tensor]:
    """Return a proposal around the calmest runs of a round from `last`, and their scores."""
    latents, (decades, explodes) = Latents.of(prior), growth(x)
    stable = int((~explodes & decades.isfinite()).sum())
    count = max(FEWEST_KEPT, KEPT_FOR_EACH_PARAMETER * len(latents), stable)
    scores = latents.encode(theta[decades.argsort()[:count]])
    log_weights = scores.new_zeros(len(scores))
    if last is not None:  # Their root keeps the weights of so few runs from collapsing.
        log_weights = (latents.log_prior(prior, scores) - last.log_prob(scores)) / 2
    draws = scores[resample(log_weights, 10 * count, generator)]
    return Proposal.fit(latents, draws, count).widened(WIDENING), scores
