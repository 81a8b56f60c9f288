"""Exports named arrays to ArviZ: `InferenceData` on 0.x, and `DataTree` on 1.x."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ._warnings import warn
from .priors import columns_of

__all__ = ["CHAINS", "to_arviz"]

# Independent draws have no chains, but ArviZ's r_hat is NaN for a single one.
CHAINS = 4


def to_arviz(
    names: Sequence[str],
    posterior: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    predictive: ArrayLike | None = None,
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
    for name, statistic in (sample_stats or {}).items():
        values = _chains(
            np.asarray(statistic) if np.ndim(statistic) else np.full(len(draws), statistic)
        )
        groups.setdefault("sample_stats", {})[name] = (per_draw[: values.ndim], values)

    facts = _storable({"inference_library": "ace-sbi", **(attrs or {})})
    tree = xr.DataTree.from_dict({name: _dataset(g, labels, facts) for name, g in groups.items()})
    if arviz.__version__.startswith("0."):
        return arviz.from_datatree(tree)
    for name in sorted({"model", "group", "summary"}.intersection(names)):
        warn(
            f"ArviZ 1.x uses the name {name!r} itself, so some of its plots or summaries will fail "
            "on this parameter. Give the parameter another name if you need them."
        )
    return tree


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
