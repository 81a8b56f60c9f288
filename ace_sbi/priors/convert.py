"""Reading a user's distributions, of torch, sbi, SciPy or their own, as independent blocks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import distributions as td

from .._arrays import as_array
from .blackbox import BlackBox, declared_bounds
from .families import FAMILIES, is_sbi
from .joint import Custom, Dirichlet, Gaussian, Joint, no_density
from .marginals import Discrete, LogNormal, Marginal, Normal, Scipy, Uniform, tabulate
from .marginals.discrete import MAX_CLASSES, TAIL, too_many_classes

Block = Marginal | Joint
Function = Callable[[Any], Any]

_TORCH_GAUSSIAN = td.MultivariateNormal, td.LowRankMultivariateNormal
_SCIPY_FAMILY = stats.rv_continuous | stats.rv_discrete
_CLOSED_FORM: dict[str, Callable[..., Marginal]] = {
    "uniform": lambda loc=0.0, scale=1.0: Uniform(loc, loc + scale),
    "norm": lambda loc=0.0, scale=1.0: Normal(loc, scale),
    "lognorm": lambda s, loc=0.0, scale=1.0: LogNormal(math.log(scale), s, loc),
}


def as_marginal(distribution: Any) -> Marginal:
    """Return any distribution of one variable as a marginal.

    Known families are exact. Any other object that can sample and score itself is tabulated.

    Example:
        >>> as_marginal(stats.uniform(2, 3))
        Uniform on [2, 5]
    """
    match as_blocks(distribution):
        case [Marginal() as marginal]:
            return marginal
    raise ValueError(
        f"Expected a distribution of one parameter, but this {type(distribution).__name__} "
        "has several. Give each parameter its own, or pass one joint prior over them all."
    )


def as_blocks(distribution: Any) -> list[Block]:
    """Split a distribution into the smallest blocks that are known to be independent."""
    d = unwrap(distribution)
    if isinstance(d, Marginal):
        return [d]
    if is_sbi(d, "MultipleIndependent"):
        return [block for member in d.dists for block in as_blocks(member)]
    names, family = FAMILIES.get(type(d), ("", None))
    if family is not None:
        values = [getattr(d, name).detach() for name in names.split()]
        columns = [v.reshape(-1, *v.shape[len(d.batch_shape) :]).tolist() for v in values]
        return [as_marginal(family(*row)) for row in zip(*columns, strict=True)]
    if type(d) in _TORCH_GAUSSIAN and d.batch_shape.numel() == 1:
        return _split_gaussian(d.loc, d.scale_tril)
    if type(d) is td.Dirichlet:
        return [Dirichlet(row) for row in d.concentration.reshape(-1, d.event_shape[0])]
    if isinstance(d, type(stats.dirichlet([1, 1]))):
        return [Dirichlet(d.alpha)]
    if isinstance(d, type(stats.multivariate_normal())):
        factor, failed = torch.linalg.cholesky_ex(as_array(d.cov, "The covariance"))
        if failed:
            raise no_density()
        return _split_gaussian(d.mean, factor)
    if isinstance(d, _SCIPY_FAMILY):
        if d.numargs:
            raise TypeError(f"Give the prior its parameters: `{d.name}({d.shapes})`.")
        d = d()
    if isinstance(getattr(d, "dist", None), _SCIPY_FAMILY):
        return _split_frozen(d)
    if hasattr(d, "iccdf"):  # SciPy's newer classes, such as `stats.Normal`.
        return [_from_variable(d, i) for i in range(np.size(d.support()[0]))]
    return _split_black_box(d)


def unwrap(d: Any) -> Any:
    """Strip what changes only types and shapes: `Independent`, and sbi's wrappers."""
    if is_sbi(d, "PytorchReturnTypeWrapper", "OneDimPriorWrapper"):
        return unwrap(d.prior)
    if getattr(type(d), "log_prob", None) is td.Independent.log_prob:
        return unwrap(d.base_dist)
    return d


def _split_gaussian(loc: Any, scale_tril: Any) -> list[Block]:
    gaussian = Gaussian(loc, scale_tril)
    return [gaussian] if gaussian.scale_tril.tril(-1).any() else list(gaussian.marginals)


def _split_frozen(frozen: Any) -> list[Block]:
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    arrays = np.broadcast_arrays(*(as_array(v, key).numpy() for key, v in given.items()))
    rows = list(zip(*(array.ravel().tolist() for array in arrays), strict=True)) or [()]
    return [_from_family(frozen.dist, dict(zip(given, row, strict=True))) for row in rows]


def _from_family(family: Any, parameters: dict[str, float]) -> Marginal:
    def method(name: str) -> Function:
        return partial(getattr(family, name), **parameters)

    with np.errstate(invalid="ignore"):
        low, high = map(float, family.support(**parameters))
    if math.isnan(low):
        raise ValueError(f"The prior {family.name} has invalid parameters: {parameters}.")
    if hasattr(family, "xk"):
        return Discrete(family.xk + parameters.get("loc", 0.0), family.pk)
    if isinstance(family, stats.rv_discrete):
        return _counts(low, high, *map(method, ("pmf", "ppf", "sf", "isf")))

    standard = type(vars(stats).get(family.name)) is type(family)
    if standard and family.name in _CLOSED_FORM:
        return _CLOSED_FORM[family.name](**parameters)
    if standard and family.name == "vonmises":  # Its density repeats, and its draws wrap.
        return tabulate(method("logpdf"), np.linspace(-math.pi, math.pi, 1000), -math.pi, math.pi)
    if standard and type(family)._ppf is not stats.rv_continuous._ppf:
        return Scipy(family.name, parameters)
    # SciPy would solve an equation for every draw.
    return tabulate(method("logpdf"), _landmarks(method("ppf")), low, high)


def _from_variable(variable: Any, i: int) -> Marginal:
    """Read entry `i` of one of SciPy's random variables."""
    support = np.array(variable.support(), float)

    def method(name: str) -> Function:
        def call(x: Any) -> Any:
            values = getattr(variable, name)(np.reshape(x, (-1,) + (1,) * (support.ndim - 1)))
            return values.reshape(np.size(x), -1)[:, i].reshape(np.shape(x))

        return call

    low, high = support.reshape(2, -1)[:, i].tolist()
    kinds = {cls.__name__ for cls in type(variable).__mro__}
    if math.isnan(low):
        raise ValueError(f"The prior {variable} has invalid parameters.")
    if "DiscreteDistribution" in kinds:
        return _counts(low, high, *map(method, ("pmf", "icdf", "ccdf", "iccdf")))
    if "Normal" in kinds:
        return Normal(np.ravel(variable.mean())[i], np.ravel(variable.standard_deviation())[i])
    if "Uniform" in kinds:
        return Uniform(low, high)
    return tabulate(method("logpdf"), _landmarks(method("icdf")), low, high)


def _counts(
    low: float, high: float, pmf: Function, ppf: Function, sf: Function, isf: Function
) -> Discrete:
    if high - low >= MAX_CLASSES:
        low = ppf(TAIL)
        # Asked first, since SciPy may search for ever for the end of a heavy tail.
        if sf(low + MAX_CLASSES - 1) > TAIL:
            raise too_many_classes()
        high = isf(TAIL)
    classes = np.arange(low, high + 1)
    return Discrete(classes, pmf(classes))


def _landmarks(ppf: Function) -> np.ndarray:
    quantiles = ppf(np.linspace(0.005, 0.995, 34))
    return np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], 500))


def _split_black_box(d: Any) -> list[Block]:
    """Tabulate each column if the object scores them apart, and else keep it whole."""
    apart = _columnwise(d)
    box = BlackBox(apart)
    size = box.draws.shape[1]
    if size == 1 or (hasattr(d, "log_prob") and box.log_prob(box.draws[:2]).shape[1] == size):
        return [_from_column(box, column) for column in range(size)]
    return [Custom.fit(box if apart is d else BlackBox(d))]


def _columnwise(d: Any) -> Any:
    """Strip `Independent` from under elementwise transforms."""
    if type(d) is td.TransformedDistribution and not any(t.domain.event_dim for t in d.transforms):
        return td.TransformedDistribution(_columnwise(unwrap(d.base_dist)), d.transforms)
    return d


def _from_column(box: BlackBox, column: int) -> Marginal:
    def log_prob(values: np.ndarray) -> np.ndarray:
        rows = box.draws[:1].repeat(len(values), 1)
        rows[:, column] = torch.from_numpy(values)
        return box.log_prob(rows)[:, column].detach().numpy()

    draws = np.sort(box.draws[:, column].numpy())
    classes = np.unique(draws)
    whole = (classes % 1 == 0).all() and np.abs(classes).max() < 1e6
    marginal: Marginal
    if whole or len(classes) <= MAX_CLASSES:
        if whole:  # Rare counts may be missing from the draws.
            low, high = declared_bounds(box.source, box.draws.shape[1])[column].tolist()
            classes = np.arange(draws[0] - MAX_CLASSES, draws[-1] + MAX_CLASSES)
            classes = classes[(classes >= low) & (classes <= high)]
        probs = np.exp(log_prob(classes))
        kept = probs > TAIL * probs.sum()
        marginal = Discrete(classes[kept], probs[kept])
    else:
        marginal = tabulate(log_prob, np.append(draws[::20], draws[-1]), *box.bounds(column))

    below = np.searchsorted(draws, draws, side="right") / len(draws)
    if not np.abs(marginal.cdf(torch.from_numpy(draws)).numpy() - below).max() < 0.05:
        raise ValueError(
            "The prior's `sample` and `log_prob` describe different distributions. Check that "
            "`log_prob` is the log density of the draws, and -inf wherever they cannot fall."
        )
    return marginal
