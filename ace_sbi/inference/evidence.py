"""`log_evidence`: the marginal likelihood of data, with its Monte Carlo error."""

import copy
import math

import torch
from torch import Tensor

from ..variables import Data
from .estimator import ACEEstimator

RUNS = 8


def log_evidence(
    estimator: ACEEstimator, data: Data, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return log p(x) of each data set, (B,), and its standard error (B,)."""
    belief = _at_full_strength(estimator).condition(data)
    runs = torch.stack([belief.estimate_normalizer(count // RUNS, generator) for _ in range(RUNS)])
    return runs.logsumexp(0) - math.log(RUNS), runs.std(0) / RUNS**0.5


def _at_full_strength(estimator: ACEEstimator) -> ACEEstimator:
    """Return the estimator whose posterior is prior × likelihood, whatever sampling uses."""
    if estimator.exact is not None:
        return estimator
    if (learned := copy.copy(estimator.record.correction)) is None:
        raise ValueError(
            "The evidence needs a likelihood, and this posterior has not learned one. Pass your "
            "own to `with_likelihood`."
        )
    learned.strengths = [1.0, 1.0]
    return estimator.under(exact=learned, weighted=True)
