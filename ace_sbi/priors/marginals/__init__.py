"""One-dimensional distributions in float64: the form in which the core holds priors."""

from .base import Marginal
from .closed_form import LogNormal, Normal, ProbitNormal, Uniform, fitted_marginal
from .convert import as_marginal, as_marginals, marginal_from_json
from .discrete import Discrete
from .histogram import Histogram

__all__ = [
    "Discrete",
    "Histogram",
    "LogNormal",
    "Marginal",
    "Normal",
    "ProbitNormal",
    "Uniform",
    "as_marginal",
    "as_marginals",
    "fitted_marginal",
    "marginal_from_json",
]
