"""`Rounds`: which simulations came from the prior, and which from a proposal."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from sbi.utils import RestrictedPrior
from torch import Tensor

from ..._warnings import warn
from ...priors import Prior
from .simulations import Simulations

KEPT_FROM_PRIOR = 0.1


@dataclass(frozen=True)
class Rounds:
    """What is known of the distributions that the simulated parameters came from.

    Attributes:
        truncated: Whether every proposal so far was the prior cut to a region.
        proposals: The different proposals so far. After `load`, each is None.
        mismatch: Why some parameters that came with no proposal are not from the prior.
    """

    truncated: bool = True
    proposals: tuple[Any, ...] = ()
    mismatch: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain data. Only the proposals' number is kept."""
        return vars(self) | {"proposals": [None] * len(self.proposals)}

    def add(
        self, new: Simulations, proposal: Any, prior: Prior, may_wait: bool
    ) -> tuple[Simulations, "Rounds"]:
        """Check new simulations against their source, and mark those from a proposal.

        With `may_wait`, a mismatch with the prior is raised only by `select`, because sbi's
        recipe for truncated rounds names no proposal, and says what it means when it trains.
        """
        new = replace(new, latents=prior.snap(new.theta))
        proposed = replace(new, proposed=torch.ones_like(new.proposed))
        if not _is_the_prior(proposal, prior):
            inside = prior.log_prob(new.theta).isfinite()
            if not inside.all():
                warn(
                    f"{int((~inside).sum())} of {len(new)} proposed parameters lie outside the "
                    "prior, and are left out."
                )
            truncated = self.truncated and _is_truncation(proposal, prior, new.theta[inside])
            proposals = (*(other for other in self.proposals if other is not proposal), proposal)
            return proposed[inside], replace(self, truncated=truncated, proposals=proposals)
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
        """Return the simulations to train on, marked where the loss must correct for a proposal."""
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
