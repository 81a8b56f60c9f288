"""`Rounds`: which simulations came from the prior, and which from a proposal."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from sbi.utils import RestrictedPrior
from torch import Tensor

from ..._warnings import warn
from ...priors import Prior
from ...variables import Data, Proposal, Region
from .explosions import censor_explosions, report_explosions
from .simulations import Simulations
from .zoom import zoom

KEPT_FROM_PRIOR = 0.1


@dataclass(frozen=True)
class Rounds:
    """What is known of the distributions that the simulated parameters came from.

    Attributes:
        truncated: Whether every proposal so far was the prior cut to a region.
        proposals: The different proposals so far. After `load`, each is None.
        mismatch: Why some parameters that came with no proposal are not from the prior.
        known: The densities of proposals that ACE made itself, by the `offset` of their rounds.
        observation: What the newest round is about, if that is known.
    """

    truncated: bool = True
    proposals: tuple[Any, ...] = ()
    mismatch: str | None = None
    known: Mapping[int, Proposal] = field(default_factory=dict)
    observation: Data | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the constructor's first arguments. Of the proposals, only the number is kept."""
        proposals = [None] * len(self.proposals)
        return {"truncated": self.truncated, "proposals": proposals, "mismatch": self.mismatch}

    def add(
        self, new: Simulations, proposal: Any, prior: Prior, may_wait: bool
    ) -> tuple[Simulations, "Rounds"]:
        """Check new simulations against their source, and mark those from a proposal.

        With `may_wait`, a mismatch with the prior is raised only by `select`, because sbi's
        recipe for truncated rounds names no proposal, and says what it means when it trains.
        """
        new = replace(new, latents=prior.snap(new.theta))
        proposed = replace(new, proposed=torch.ones_like(new.proposed))
        if isinstance(proposal, Proposal):
            known = {**self.known, int(new.offset[0]): proposal}
            return proposed, replace(self, truncated=False, known=known)
        if not _is_the_prior(proposal, prior):
            inside = prior.log_prob(new.theta).isfinite()
            if not inside.all():
                warn(
                    f"{int((~inside).sum())} of {len(new)} proposed parameters lie outside the "
                    "prior, and are left out."
                )
            truncated = self.truncated and _is_truncation(proposal, prior, new.theta[inside])
            proposals = (*(other for other in self.proposals if other is not proposal), proposal)
            observation = getattr(proposal, "_default_data", None)
            rounds = Rounds(truncated, proposals, self.mismatch, self.known, observation)
            return proposed[inside], rounds
        prior.check_support(new.theta)
        try:
            prior.check_draws(new.theta)
        except ValueError as error:
            if not may_wait:
                raise
            return proposed, replace(self, mismatch=str(error))
        return new, self

    def select(
        self, simulations: Simulations, force_first_round_loss: bool, discard_prior: bool
    ) -> Simulations:
        """Return the simulations to train on, marked where a proposal must be corrected for."""
        proposed = simulations.proposed
        if self.mismatch is not None and not force_first_round_loss:
            raise ValueError(self.mismatch)
        if not proposed.any():
            return simulations
        if discard_prior:
            # A few must stay: nothing else shows where the posterior is not.
            simulations = simulations[proposed | (simulations.lot * 97 % 1 < KEPT_FROM_PRIOR)]
        if force_first_round_loss and not self.truncated:
            warn(
                "With `force_first_round_loss`, the result is the posterior under the proposals "
                "and not under the prior. Leave it out, unless the proposals are truncated priors."
            )
        one_truncation = self.truncated and len(self.proposals) == 1 and proposed.all()
        if force_first_round_loss or one_truncation:
            return replace(simulations, proposed=torch.zeros_like(simulations.proposed))
        if proposed.all():
            raise ValueError(
                "All simulations came from a proposal, so none shows how much of the posterior "
                "lies outside it. Append some from the prior as well."
            )
        return simulations

    def focus(
        self, simulations: Simulations, prior: Prior, trials: bool
    ) -> tuple[Simulations, Region | None]:
        """Return those of the selected simulations that still help, and their region if any."""
        region = None
        if simulations.proposed.any():
            simulations, region = zoom(simulations, prior, self.known, self.observation)
        if simulations.x.ndim == 3 and not trials:
            if self.observation is None:
                report_explosions(simulations)
            else:
                simulations = censor_explosions(simulations, self.observation)
        return simulations, region

    def gaps(self, simulations: Simulations) -> Tensor | None:
        """Return which of a simulation's values (1, ..., C) any known observation lacks."""
        if self.observation is None:
            return None
        gaps, x = torch.ones_like(simulations.x[:1], dtype=torch.bool), self.observation.x
        gaps[:, : x.shape[1]] = x.isnan()[:, : gaps.shape[1]]
        return gaps


def _is_the_prior(proposal: Any, prior: Prior) -> bool:
    if proposal is None:
        return True
    if isinstance(proposal, RestrictedPrior) or _is_posterior(proposal):
        return False
    other = Prior.of(proposal)
    return other.storable and other.to_json()["parts"] == prior.to_json()["parts"]


def _is_truncation(proposal: Any, prior: Prior, theta: Tensor) -> bool:
    if isinstance(proposal, RestrictedPrior) or _is_posterior(proposal):
        return isinstance(proposal, RestrictedPrior)
    ratio = Prior.of(proposal).log_prob(theta) - prior.log_prob(theta)
    return bool(ratio[ratio.isfinite()].std() < 1e-3)


def _is_posterior(proposal: Any) -> bool:
    return hasattr(proposal, "set_default_x")
