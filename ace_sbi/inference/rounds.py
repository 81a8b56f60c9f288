"""Which simulations came from the prior, and which from a proposal."""

import warnings
from dataclasses import replace
from typing import Any

import torch
from sbi.utils import RestrictedPrior
from torch import Tensor

from .priors import Prior
from .simulations import Simulations

KEPT_FROM_PRIOR = 0.1


def is_the_prior(proposal: Any, prior: Prior, source: Any) -> bool:
    """Tell whether a `proposal` is just the prior, as in the first round of an sbi script."""
    if proposal is None or proposal is source or proposal is prior.distribution:
        return True
    if isinstance(proposal, RestrictedPrior) or not isinstance(
        proposal, torch.distributions.Distribution
    ):
        return False
    other = Prior.of(proposal, prior.names)
    return other.storable and other.to_json() == prior.to_json()


def is_truncation(proposal: Any, prior: Prior, theta: Tensor) -> bool:
    """Tell whether a proposal is the prior cut to a region, inside which the posterior is right."""
    if isinstance(proposal, RestrictedPrior):
        return True
    if hasattr(proposal, "set_default_x"):
        return False
    ratio = Prior.of(proposal, prior.names).log_prob(theta) - prior.log_prob(theta)
    return bool(ratio[ratio.isfinite()].std() < 1e-3)


def for_training(
    simulations: Simulations, truncated: bool, force_first_round_loss: bool, discard_prior: bool
) -> Simulations:
    """Return the simulations to train on, with `proposed` set where the loss must correct for it.

    `truncated` says that every proposal so far was a truncation of the prior.
    """
    proposed = simulations.proposed
    if not proposed.any():
        return simulations
    if discard_prior:
        # A few must stay: nothing else shows where the posterior is not.
        simulations = simulations[proposed | (simulations.lot * 1000 % 1 < KEPT_FROM_PRIOR)]
    if force_first_round_loss and not truncated:
        warnings.warn(
            "With `force_first_round_loss`, the result is the posterior under the proposals and "
            "not under the prior. Leave it out, unless the proposals are truncated priors.",
            stacklevel=3,
        )
    if force_first_round_loss or (truncated and proposed.all()):
        return replace(simulations, proposed=torch.zeros_like(simulations.proposed))
    if proposed.all():
        raise ValueError(
            "All simulations came from a proposal, so none shows how much of the posterior lies "
            "outside it. Append some from the prior as well."
        )
    return simulations
