"""`log_evidence`: the marginal likelihood of data, with its Monte Carlo error."""

import copy

import torch
from torch import Tensor

from .._threads import one_thread
from .._warnings import warn
from ..engine import LikelihoodFactor
from ..variables import Data
from .estimator import ACEEstimator
from .prior_mass import prior_mass

PRIOR_DRAWS = 10  # For each draw that needs the likelihood, which costs far more.
DOUBTFUL = 0.06  # Importance weights never leave so large an error, so the draws had to be moved.


@one_thread()
def log_evidence(
    estimator: ACEEstimator, data: Data, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return log p(x) of each data set, (B,), and its standard error (B,)."""
    value, error = _at_full_strength(estimator).condition(data).mass(count, generator).T
    log_mass, its_error = prior_mass(estimator, data, PRIOR_DRAWS * count, generator).T
    if not estimator.is_exact:
        impossible = estimator.net.schema.is_impossible(data.x).flatten(1).any(1)
        value = value.masked_fill(impossible, -torch.inf)
    error = error.hypot(its_error)
    if error.max() > DOUBTFUL:
        warn(
            f"The log evidence has a standard error of {error.max():.2g}, since no proposal fits "
            "the posterior or the prior well. If they have a funnel or many modes, the true error "
            "may be far larger. Train on more simulations, or remove the funnel by a change of "
            "parameters."
        )
    return value - log_mass, error


def _at_full_strength(estimator: ACEEstimator) -> ACEEstimator:
    """Return the estimator whose posterior is prior × likelihood, whatever sampling uses."""
    if any(isinstance(factor, LikelihoodFactor) for factor in estimator.factors):
        raise ValueError(
            "The evidence cannot tell what a `LikelihoodFactor` in `with_factor` stands for. Pass "
            "the likelihood to `with_likelihood` instead."
        )
    if estimator.exact is not None:
        return estimator
    if (learned := copy.copy(estimator.record.correction)) is None:
        raise ValueError(
            "The evidence needs a likelihood, and this posterior has not learned one, as for a "
            "field, very large data or very few simulations. Pass your own to `with_likelihood`."
        )
    learned.strengths = [1.0, 1.0]
    return estimator.under(exact=learned, weighted=True)
