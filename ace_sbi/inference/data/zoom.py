"""Closing in on an observation: which simulations still help, and how they were distributed."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ..._random import generator_for
from ...priors import Prior
from ...variables import Data, Latents, Proposal, Region
from .simulations import Simulations

WIDENING = 1.7  # Of a proposal that may be no wider than the posterior.
OUTSIDE = 1e-3  # The share of the newest proposal that lies outside the region.
SPARSE_SHARE, SPARSE_RATIO = 0.1, 30.0


def zoom(
    simulations: Simulations, prior: Prior, known: Mapping[int, Proposal], observation: Data | None
) -> tuple[Simulations, Region]:
    """Keep the simulations that lie where the newest proposal reaches.

    Args:
        simulations: Those of all rounds, failed runs included.
        prior: The prior.
        known: Proposals by the `offset` of their round. The others are fitted to their draws.
        observation: What the rounds are about, if that is known.
    """
    latents = Latents.of(prior)
    newest = int(simulations.offset[simulations.proposed].max())
    if newest not in known:
        simulations = _of_one_design(simulations, newest)
    scores, offsets = latents.encode(simulations.theta), simulations.offset
    proposals = {
        offset: known.get(offset)
        or Proposal.fit(latents, own := scores[offsets == offset]).with_mass(len(own))
        for offset in offsets[simulations.proposed].unique().tolist()
    }
    window = proposals[newest].widened(1 if newest in known else WIDENING)
    level = float(window.log_prob(window.draw(20_000, generator_for(0))).quantile(OUTSIDE))
    region = Region(
        proposals=Proposal.total(list(proposals.values())),
        from_prior=int((~simulations.proposed).sum()),
        window=window,
        level=level,
        observation=None if observation is None else digest(observation),
    )
    inside = region.overshoot(scores) <= 0
    simulations, scores = simulations[inside], scores[inside]
    log_prior = latents.log_prior(prior, scores)
    ratios = (log_prior - region.log_density(scores, log_prior)).nan_to_num()
    most = max(ratios.quantile(1 - SPARSE_SHARE), ratios.median() + math.log(SPARSE_RATIO))
    return simulations, replace(region, most_log_ratio=float(most))


def digest(observation: Data) -> str:
    """Return a hash by which to know an observation again, without keeping it."""
    return hashlib.sha256(observation.x.float().nan_to_num(math.pi).numpy().tobytes()).hexdigest()


def _of_one_design(simulations: Simulations, newest: int) -> Simulations:
    """Drop the rounds whose gaps or locations are unlike the newest one's.

    They would tell the network which proposal a simulation came from.
    """

    def design(offset: int) -> Tensor:
        own = simulations[(simulations.offset == offset) & ~simulations.failed]
        gaps = own.x.isnan().flatten(1).double()
        return gaps if own.locations is None else torch.cat([gaps, own.locations.flatten(1)], 1)

    def is_alike(other: Tensor) -> bool:
        shift = (other.nanmean(0) - ours.nanmean(0)).abs()
        scatter = sum((part - part.nanmean(0)).abs().nanmean(0) for part in (ours, other))
        return not (shift > scatter + 1e-6 * ours.abs().nanmean(0)).any()

    ours, offsets = design(newest), simulations.offset.unique()
    kept = offsets[torch.tensor([is_alike(design(int(offset))) for offset in offsets])]
    return simulations[torch.isin(simulations.offset, kept)]
