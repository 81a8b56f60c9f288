"""Priors: one joint `Prior` over named parameters, and the marginals that it is made of."""

from .marginals import Discrete, Histogram, Marginal, Normal, as_marginal, marginal_from_json
from .marginals.base import normal_cdf, normal_log_prob
from .overlap import judge_overlap
from .prior import Prior

__all__ = [
    "Discrete",
    "Histogram",
    "Marginal",
    "Normal",
    "Prior",
    "as_marginal",
    "judge_overlap",
    "marginal_from_json",
    "normal_cdf",
    "normal_log_prob",
]
