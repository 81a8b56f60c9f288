"""The classes of torch, SciPy and sbi that are known by name: how to read and store each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch import distributions as td

from .marginals import Discrete, LogNormal, Normal, Uniform

# For each class: the attributes that its constructor takes, and for a family of one variable a
# function of them that gives the same distribution as a marginal or in SciPy.
FAMILIES: dict[type, tuple[str, Callable[..., Any] | None]] = {
    td.Uniform: ("low high", Uniform),
    td.Normal: ("loc scale", Normal),
    td.LogNormal: ("loc scale", LogNormal),
    td.Beta: ("concentration1 concentration0", stats.beta),
    td.Cauchy: ("loc scale", stats.cauchy),
    td.Chi2: ("df", stats.chi2),
    td.Exponential: ("rate", lambda rate: stats.expon(scale=1 / rate)),
    td.FisherSnedecor: ("df1 df2", stats.f),
    td.Gamma: ("concentration rate", lambda a, rate: stats.gamma(a, scale=1 / rate)),
    td.Gumbel: ("loc scale", stats.gumbel_r),
    td.HalfCauchy: ("scale", lambda scale: stats.halfcauchy(scale=scale)),
    td.HalfNormal: ("scale", lambda scale: stats.halfnorm(scale=scale)),
    td.InverseGamma: ("concentration rate", lambda a, rate: stats.invgamma(a, scale=rate)),
    td.Laplace: ("loc scale", stats.laplace),
    td.Pareto: ("scale alpha", lambda scale, alpha: stats.pareto(alpha, scale=scale)),
    td.StudentT: ("df loc scale", stats.t),
    td.VonMises: ("loc concentration", lambda loc, kappa: stats.vonmises(kappa, loc)),
    td.Weibull: ("scale concentration", lambda scale, c: stats.weibull_min(c, scale=scale)),
    td.Bernoulli: ("probs", stats.bernoulli),
    td.Binomial: ("total_count probs", stats.binom),
    td.Categorical: ("probs", lambda probs: Discrete(range(len(probs)), probs)),
    td.Geometric: ("probs", lambda p: stats.geom(p, loc=-1)),
    td.NegativeBinomial: ("total_count probs", lambda n, p: stats.nbinom(n, 1 - p)),
    td.Poisson: ("rate", stats.poisson),
    td.Independent: ("base_dist reinterpreted_batch_ndims", None),
    td.MixtureSameFamily: ("mixture_distribution component_distribution", None),
    td.MultivariateNormal: ("loc covariance_matrix", None),
    td.LowRankMultivariateNormal: ("loc cov_factor cov_diag", None),
    td.TransformedDistribution: ("base_dist transforms", None),
    td.AffineTransform: ("loc scale event_dim", None),
    td.ExpTransform: ("", None),
    td.SigmoidTransform: ("", None),
    td.SoftplusTransform: ("", None),
    td.TanhTransform: ("", None),
    type(stats.multivariate_t()): ("loc shape df", None),
}


def is_sbi(value: Any, *names: str) -> bool:
    """Return whether `value` is of one of sbi's named classes, without the slow import of sbi."""
    return any(c.__module__.startswith("sbi.") and c.__name__ in names for c in type(value).__mro__)


def to_recipe(value: Any) -> Any:
    """Describe a distribution as plain data. Raises KeyError if it holds an unknown class."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, list):
        return [to_recipe(entry) for entry in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Tensor):
        dtype = "float64" if value.dtype == torch.float64 else "float32"
        return {"tensor": value.tolist(), "dtype": dtype}
    cls = (
        td.Independent
        if is_sbi(value, "BoxUniform") and is_sbi(value, type(value).__name__)
        else type(value)
    )
    arguments = [to_recipe(getattr(value, name)) for name in FAMILIES[cls][0].split()]
    return {"class": cls.__name__, "arguments": arguments}


def from_recipe(recipe: Any) -> Any:
    """Undo `to_recipe`. The data only ever pick among `FAMILIES`, so no stored code runs."""
    if isinstance(recipe, list):
        return [from_recipe(entry) for entry in recipe]
    if not isinstance(recipe, dict):
        return recipe
    if "tensor" in recipe:
        dtype = torch.float64 if recipe["dtype"] == "float64" else torch.float32
        return torch.tensor(recipe["tensor"], dtype=dtype)
    classes = {cls.__name__: cls for cls in FAMILIES}
    if recipe["class"] not in classes:
        raise ValueError(f"The stored prior has the unknown class {recipe['class']!r}.")
    return classes[recipe["class"]](*from_recipe(recipe["arguments"]))
