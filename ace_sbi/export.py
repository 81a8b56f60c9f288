"""Exports named arrays to ArviZ: `InferenceData` on 0.x, and `DataTree` on 1.x."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ._warnings import warn
from .priors import columns_of

__all__ = ["CHAINS", "to_arviz"]

# Independent draws have no chains, but ArviZ's r_hat is NaN for a single one.
CHAINS = 4
MOST_BINS = 10**5  # ArviZ may give each whole number a bin of its own.


def to_arviz(
    names: Sequence[str],
    posterior: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    predictive: ArrayLike | None = None,
    prior_predictive: ArrayLike | None = None,
    log_likelihood: ArrayLike | None = None,
    log_prior: Mapping[str, ArrayLike] | None = None,
    constant_data: Mapping[str, ArrayLike] | None = None,
    sample_stats: Mapping[str, ArrayLike] | None = None,
    coords: Mapping[str, ArrayLike | None] | None = None,
    discrete: Collection[str] = (),
    vectors: Collection[str] = (),
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Return ArviZ's container, with one variable for each parameter and the data as "x".

    Draws are dealt into four chains. Up to three are left over, and dropped with a warning. A name
    that ArviZ or netCDF cannot hold is changed as little as possible, also with a warning.

    Args:
        names: The names of the D parameters.
        posterior: Draws (S, D), or (S, B, D) for B observations along the dimension "observation".
        prior: Draws (any number, D).
        observed: The data, (*x_shape) or (B, *x_shape), with NaN where missing.
        predictive: Data drawn for each posterior draw, (S, *x_shape) or (S, B, *x_shape).
        prior_predictive: Likewise, for each of the first draws of `prior`.
        log_likelihood: A term for each point, shaped like `predictive`, but with length 1 along an
            axis of channels. Points that are NaN are left out. Or only their sum, (S,) or (S, B).
        log_prior: The terms of the prior at each posterior draw, (S,) or (S, B), by name.
        constant_data: What was taken as given. The axes of each array are "observation" if there
            is one, then the first of the data, and then its own, as far as it has any.
        sample_stats: Arrays (S,) or (S, B), or numbers that hold for every draw.
        coords: The name of each axis of `x_shape`, in order, with its labels or None. The key
            "observation" labels the observations instead.
        discrete: The names of the parameters to store as integers, if their values are whole.
        vectors: Names such as "w", whose "w[0]", "w[1]" and so on become one variable.
        attrs: Facts to record with the draws.

    Returns:
        An `InferenceData` on ArviZ 0.x, and an `xarray.DataTree` on 1.x.

    Example:
        >>> data = to_arviz(["mu", "sigma"], draws, observed=x, coords={"day": days})
        >>> arviz.summary(data)
    """
    import arviz

    draws = np.asarray(posterior)
    if draws.ndim not in (2, 3) or draws.shape[-1] != len(names) or len(draws) < CHAINS:
        raise ValueError(
            f"Expected draws of shape (S, {len(names)}) or (S, B, {len(names)}) with S at least "
            f"{CHAINS}, but got {draws.shape}."
        )
    if len(draws) % CHAINS:
        warn(
            f"The last {len(draws) % CHAINS} of {len(draws)} draws are left out, to make {CHAINS} "
            f"chains of equal length. Ask for a multiple of {CHAINS} to keep them all."
        )
    batch = ["observation"] * (draws.ndim - 2)
    per_draw = ["chain", "draw", *batch]
    labels = dict(coords or {})
    axes = _legal([name for name in labels if name not in batch], {*per_draw, "x"})
    labels = {axes.get(name, name): values for name, values in labels.items()}
    runs = {vector: columns_of(vector, names) for vector in vectors}
    owners = {i: vector for vector, run in runs.items() for i in run}
    columns = {owners.get(i, n): runs[owners[i]] if i in owners else i for i, n in enumerate(names)}
    variables = _legal(list(columns), set(per_draw))

    def parameters(values: np.ndarray, dims: list[str]) -> dict[str, Any]:
        group = {}
        for name, index in columns.items():
            whole = all(names[i] in discrete for i in np.atleast_1d(index))
            axis, part = [f"{variables[name]}_dim_0"] * (name in runs), values[..., index]
            group[variables[name]] = dims + axis, _whole(part) if whole else part
        return group

    def data(values: np.ndarray, dims: list[str]) -> dict[str, Any]:
        rank = values.ndim - len(dims)
        rest = [*axes.values(), *(f"x_dim_{i}" for i in range(len(axes), rank))]
        # ArviZ picks its plot by the type of the predictions, and NaN needs a floating one.
        return {"x": (dims + rest, values if values.dtype.kind == "f" else values.astype(float))}

    groups = {"posterior": parameters(_chains(draws), per_draw)}
    if prior is not None:
        # Repeated for each observation, since ArviZ 0.x compares only groups of one shape.
        shared = np.expand_dims(prior, (0, 2) if batch else 0)
        shape = (*shared.shape[:2], *draws.shape[1:])
        groups["prior"] = parameters(np.broadcast_to(shared, shape), per_draw)
    if observed is not None:
        groups["observed_data"] = data(np.asarray(observed), batch)
    if predictive is not None:
        groups["posterior_predictive"] = data(_chains(np.asarray(predictive)), per_draw)
    if prior_predictive is not None:
        groups["prior_predictive"] = data(np.asarray(prior_predictive)[None], per_draw)
    if log_likelihood is not None:
        terms = _chains(_untied(np.asarray(log_likelihood)))
        dims = data(terms, per_draw)["x"][0][: terms.ndim]
        sizes = (*terms.shape[:2], *np.shape(terms[0, 0] if observed is None else observed))
        kept = [i for i, size in enumerate(terms.shape) if size == sizes[i]]
        terms = terms.reshape([sizes[i] for i in kept])
        groups["log_likelihood"] = {"x": ([dims[i] for i in kept], terms)}
    for name, term in _renamed(log_prior, variables, per_draw).items():
        groups.setdefault("log_prior", {})[name] = (per_draw, _chains(_untied(term)))
    leading = [*batch, next(iter(axes.values()), "x_dim_0")]
    for name, values in _renamed(constant_data, variables, leading).items():
        dims = [*leading, *(f"{name}_dim_{i}" for i in range(values.ndim))][: values.ndim]
        groups.setdefault("constant_data", {})[name] = (dims, values)
    for name, statistic in (sample_stats or {}).items():
        values = _chains(
            np.asarray(statistic) if np.ndim(statistic) else np.full(len(draws), statistic)
        )
        groups.setdefault("sample_stats", {})[name] = (per_draw[: values.ndim], values)

    old = arviz.__version__.startswith("0.")
    for name in {"posterior_predictive", "prior_predictive"}.intersection(groups) if old else ():
        _as_counts_if_flat(groups, name)
    facts = _storable(_provenance(arviz.__version__) | dict(attrs or {}))
    datasets = {name: _dataset(group, labels, facts) for name, group in groups.items()}
    if "log_likelihood" in datasets:
        datasets["log_likelihood"] = _without_gaps(datasets["log_likelihood"])
    tree = xr.DataTree.from_dict(datasets)
    if old:
        return arviz.from_datatree(tree)
    for name in sorted({"model", "group", "summary"}.intersection(names)):
        warn(
            f"ArviZ 1.x uses the name {name!r} itself, so some of its plots or summaries will fail "
            "on this parameter. Give the parameter another name if you need them."
        )
    return tree


def _provenance(arviz_version: str) -> dict[str, Any]:
    """Return the attributes that ArviZ's own converters write."""
    try:
        ours = version("ace-sbi")
    except PackageNotFoundError:  # The source was put on the path, and not installed.
        ours = None
    return {
        "created_at": datetime.now(UTC).isoformat(),
        "arviz_version": arviz_version,
        "inference_library": "ace-sbi",
        "inference_library_version": ours,
    }


def _renamed(
    arrays: Mapping[str, ArrayLike] | None, known: Mapping[str, str], reserved: Sequence[str]
) -> dict[str, np.ndarray]:
    """Give arrays names that ArviZ can hold, and a parameter's the one that it has already."""
    names = {**_legal([name for name in arrays or () if name not in known], set(reserved)), **known}
    return {names[name]: np.asarray(values) for name, values in (arrays or {}).items()}


def _untied(terms: np.ndarray) -> np.ndarray:
    """Add under 1e-8 to any log density (S, ...) whose extreme many draws share.

    A uniform prior has such ties, and so has a point that no parameter affects. ArviZ fits a tail
    to them, for which 0.x gives a false alarm and 1.x raises.
    """
    ties = np.maximum((terms == terms.min(0)).sum(0), (terms == terms.max(0)).sum(0))
    tied = ties > max(1, len(terms) // 200)
    return terms + np.multiply.outer(1e-8 * np.random.default_rng(0).random(len(terms)), tied)


def _as_counts_if_flat(groups: dict[str, dict[str, Any]], name: str) -> None:
    """Make whole predictions integers if one is constant, which ArviZ 0.x cannot smooth."""
    dims, values = groups[name]["x"]
    rows = values.reshape(values.shape[0] * values.shape[1], -1)
    gaps = "observed_data" in groups and np.isnan(groups["observed_data"]["x"][1]).any()
    if not gaps and (rows == rows[:, :1]).all(1).any() and np.ptp(rows) < MOST_BINS:
        groups[name]["x"] = dims, _whole(values)


def _without_gaps(terms: xr.Dataset) -> xr.Dataset:
    """Drop the points that are NaN, since LOO would count them. Ragged ones go along "point"."""
    seen = terms["x"].isel(chain=0, draw=0, drop=True).notnull()
    if seen.all():
        return terms
    used = {dim: seen.any(set(seen.dims) - {dim}).values for dim in seen.dims}
    if seen.isel(used).all():
        return terms.isel(used)
    places = zip(seen.dims, seen.values.nonzero(), strict=True)
    terms = terms.isel({dim: xr.DataArray(index, dims="point") for dim, index in places})
    return terms.assign_coords(point=np.arange(terms.sizes["point"]))


def _chains(values: np.ndarray) -> np.ndarray:
    length = len(values) // CHAINS
    return values[: CHAINS * length].reshape(CHAINS, length, *values.shape[1:])


def _whole(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if (values % 1 == 0).all() else values


def _dataset(
    variables: dict[str, Any], labels: Mapping[Any, ArrayLike | None], attrs: dict[str, Any]
) -> xr.Dataset:
    dataset = xr.Dataset(variables, attrs=attrs)
    for dim, size in dict(dataset.sizes).items():
        given = labels.get(dim)
        dataset.coords[dim] = np.arange(size) if given is None else _labels(given)
    return dataset.copy(deep=True)


def _labels(values: ArrayLike) -> np.ndarray:
    """Keep numbers and dates, and turn the rest into text, which netCDF can hold."""
    array = np.asarray(values)
    return array if array.dtype.kind in "iufMm" else array.astype(str)


def _legal(names: Sequence[str], reserved: set[str]) -> dict[str, str]:
    """Map each name to itself, unless it is a dimension's or has a slash, which means a group."""
    legal: dict[str, str] = {}
    for name in names:
        new = name.replace("/", "\N{DIVISION SLASH}")
        while not new or new in reserved or (new != name and new in [*names, *legal.values()]):
            new += "_"
        legal[name] = new
        if new != name:
            warn(f"ArviZ cannot hold the name {name!r}, so it is {new!r}.")
    return legal


def _storable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Leave only numbers and text: netCDF has no booleans and no None."""
    plain = {key: value for key, value in attrs.items() if value is not None}
    for key, value in plain.items():
        if isinstance(value, bool | np.bool_):
            plain[key] = int(value)
        elif not isinstance(value, str | int | float | np.number):
            plain[key] = str(value)
    return plain
