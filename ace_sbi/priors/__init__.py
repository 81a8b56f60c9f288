"""Priors: one `Prior` over named parameters, which is a product of independent blocks.

A block is a `Marginal` of one parameter, or a `Joint` of several. `convert` reads a user's
distributions as blocks, and only the blocks are used from then on.
"""

from .checks import judge_overlap
from .convert import as_marginal
from .marginals import Discrete, Histogram, Marginal, Normal, Remainder, marginal_from_json
from .marginals.base import normal_cdf, normal_log_prob
from .marginals.discrete import fill_remainders
from .prior import Prior, columns_of

__all__ = [
    "Discrete",
    "Histogram",
    "Marginal",
    "Normal",
    "Prior",
    "Remainder",
    "as_marginal",
    "columns_of",
    "fill_remainders",
    "judge_overlap",
    "marginal_from_json",
    "normal_cdf",
    "normal_log_prob",
]
