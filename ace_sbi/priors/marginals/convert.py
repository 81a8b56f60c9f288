"""From torch's and SciPy's distributions, and from stored data, to marginals."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import distributions as td

from ..._arrays import as_array
from ..wrappers import unwrap
from .base import Marginal
from .closed_form import LogNormal, Normal, ProbitNormal, Uniform
from .discrete import MAX_CLASSES, TAIL, Discrete, too_many_classes
from .foreign import Foreign, declared_bounds
from .histogram import Histogram
from .numerical import Scipy
from .table import Table, tabulate

_FAMILIES: dict[str, Callable[..., Marginal]] = {
    family.__name__: family
    for family in (Uniform, Normal, LogNormal, ProbitNormal, Histogram, Discrete, Scipy, Table)
}

# For each torch family: its parameters, and the same distribution as a marginal or in SciPy.
_TORCH: dict[type, tuple[str, Callable[..., Any]]] = {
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
    td.Pareto: ("alpha scale", lambda alpha, scale: stats.pareto(alpha, scale=scale)),
    td.StudentT: ("df loc scale", stats.t),
    td.VonMises: ("concentration loc", stats.vonmises),
    td.Weibull: ("concentration scale", lambda c, scale: stats.weibull_min(c, scale=scale)),
    td.Bernoulli: ("probs", stats.bernoulli),
    td.Binomial: ("total_count probs", stats.binom),
    td.Geometric: ("probs", lambda p: stats.geom(p, loc=-1)),
    td.NegativeBinomial: ("total_count probs", lambda n, p: stats.nbinom(n, 1 - p)),
    td.Poisson: ("rate", stats.poisson),
}

_CLOSED_FORM: dict[str, Callable[..., Marginal]] = {
    "uniform": lambda loc=0.0, scale=1.0: Uniform(loc, loc + scale),
    "norm": lambda loc=0.0, scale=1.0: Normal(loc, scale),
    "lognorm": lambda s, loc=0.0, scale=1.0: LogNormal(math.log(scale), s, loc),
}


def as_marginal(distribution: Any) -> Marginal:
    """Return any distribution of one variable as a marginal.

    Known families are exact. Any other object that can sample and score itself is tabulated.
    """
    marginals = as_marginals(unwrap(distribution))
    if marginals is None or len(marginals) != 1:
        raise ValueError(
            f"Expected a distribution of one parameter, but this {type(distribution).__name__} "
            "has several. Give each parameter its own, or pass one joint prior over them all."
        )
    return marginals[0]


def as_marginals(distribution: Any) -> list[Marginal] | None:
    """Return a marginal for each coordinate, or None unless they are known to be independent."""
    if isinstance(distribution, Marginal):
        return [distribution]
    if isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        distribution = _freeze(distribution)
    if isinstance(getattr(distribution, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return _split_scipy(distribution)

    distribution = _unwrap(distribution)
    if type(distribution) in _TORCH:
        names, family = _TORCH[type(distribution)]
        columns = [getattr(distribution, name).flatten().tolist() for name in names.split()]
        return [as_marginal(family(*values)) for values in zip(*columns, strict=True)]
    if type(distribution) is td.Categorical:
        rows = distribution.probs.reshape(-1, distribution.probs.shape[-1]).tolist()
        return [Discrete(range(len(probs)), probs) for probs in rows]
    if isinstance(distribution, td.Distribution) and distribution.event_shape.numel() > 1:
        return None
    return _split_foreign(distribution)


def marginal_from_json(spec: Mapping[str, Any]) -> Marginal:
    """Rebuild a marginal from its `to_json`. The data only ever pick among the families here."""
    arguments = dict(spec)
    family = arguments.pop("family", None)
    if family not in _FAMILIES:
        raise ValueError(f"The stored prior has the unknown family {family!r}. Upgrade ace-sbi.")
    return _FAMILIES[family](**arguments)


def _unwrap(distribution: Any) -> Any:
    """Strip `Independent`, also from under elementwise transforms."""
    if getattr(type(distribution), "log_prob", None) is td.Independent.log_prob:
        return _unwrap(distribution.base_dist)
    if type(distribution) is td.TransformedDistribution:
        base, transforms = _unwrap(distribution.base_dist), distribution.transforms
        if all(transform.domain.event_dim == 0 for transform in transforms):
            return td.TransformedDistribution(base, transforms)
    return distribution


def _freeze(family: Any) -> Any:
    if family.numargs:
        raise TypeError(f"Give the prior its parameters: `{family.name}({family.shapes})`.")
    return family()


def _split_scipy(frozen: Any) -> list[Marginal]:
    family = frozen.dist
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    arrays = np.broadcast_arrays(*(as_array(v, key).numpy() for key, v in given.items()))
    rows = list(zip(*(array.ravel().tolist() for array in arrays), strict=True)) or [()]
    return [_from_scipy(family, dict(zip(given, row, strict=True))) for row in rows]


def _from_scipy(family: Any, parameters: dict[str, float]) -> Marginal:
    with np.errstate(invalid="ignore"):
        low, high = map(float, family.support(**parameters))
    if math.isnan(low):
        raise ValueError(f"The prior {family.name} has invalid parameters: {parameters}.")
    if hasattr(family, "xk"):
        return Discrete(family.xk + parameters.get("loc", 0.0), family.pk)
    if isinstance(family, stats.rv_discrete):
        if high - low >= MAX_CLASSES:
            low = family.ppf(TAIL, **parameters)
            # Asked first, since SciPy may search for ever for the end of a heavy tail.
            if family.sf(low + MAX_CLASSES - 1, **parameters) > TAIL:
                raise too_many_classes()
            high = family.isf(TAIL, **parameters)
        classes = np.arange(low, high + 1)
        return Discrete(classes, family.pmf(classes, **parameters))

    standard = type(vars(stats).get(family.name)) is type(family)
    if standard and family.name in _CLOSED_FORM:
        return _CLOSED_FORM[family.name](**parameters)
    if standard and family.name == "vonmises":  # Its density repeats, and its draws wrap.
        low, high = -math.pi, math.pi
        landmarks = np.linspace(low, high, 1000)
    elif standard and type(family)._ppf is not stats.rv_continuous._ppf:
        return Scipy(family.name, parameters)
    else:  # SciPy would solve an equation for every draw.
        landmarks = family.ppf(np.linspace(0.005, 0.995, 34), **parameters)
        landmarks = np.union1d(landmarks, np.linspace(landmarks[0], landmarks[-1], 500))
    return tabulate(lambda x: family.logpdf(x, **parameters), landmarks, low, high)


def _split_foreign(distribution: Any) -> list[Marginal] | None:
    foreign = Foreign(distribution)
    dimension = foreign.draws.shape[1]
    if dimension > 1 and not hasattr(distribution, "log_prob"):
        return None
    foreign.probe()
    if foreign.log_prob(foreign.draws[:2]).shape[1] != dimension:
        return None
    declared = declared_bounds(distribution, dimension).tolist()
    return [_from_foreign(foreign, column, *declared[column]) for column in range(dimension)]


def _from_foreign(foreign: Foreign, column: int, low: float, high: float) -> Marginal:
    def log_prob(values: np.ndarray) -> np.ndarray:
        rows = foreign.draws[:1].repeat(len(values), 1)
        rows[:, column] = torch.from_numpy(values)
        return foreign.log_prob(rows)[:, column].detach().numpy()

    draws = np.sort(foreign.draws[:, column].numpy())
    classes = np.unique(draws)
    if (classes % 1 == 0).all() and np.abs(classes).max() < 1e6:
        classes = np.arange(draws[0] - MAX_CLASSES, draws[-1] + MAX_CLASSES)
        classes = classes[(classes >= low) & (classes <= high)]
    elif len(classes) > MAX_CLASSES:
        landmarks = np.append(draws[::20], draws[-1])
        table = tabulate(log_prob, landmarks, *foreign.bounds(column, low, high))
        return _agreeing(table, draws)
    probs = np.exp(log_prob(classes))
    kept = probs > TAIL * probs.sum()
    return _agreeing(Discrete(classes[kept], probs[kept]), draws)


def _agreeing(marginal: Marginal, draws: np.ndarray) -> Marginal:
    below = np.searchsorted(draws, draws, side="right") / len(draws)
    if not np.abs(marginal.cdf(torch.from_numpy(draws)).numpy() - below).max() < 0.05:
        raise ValueError(
            "The prior's `sample` and `log_prob` describe different distributions. Check that "
            "`log_prob` is the log density of the draws, and -inf wherever they cannot fall."
        )
    return marginal
