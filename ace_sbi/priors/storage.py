"""Priors as plain data. Stored data only pick among the classes listed here, and never run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch import distributions as td

from .._arrays import as_array
from .marginals import Marginal, marginal_from_json
from .marginals.foreign import Foreign
from .parts import Custom, Empirical, Gaussian, Part, Single
from .wrappers import is_sbi

# The classes from which standard joint priors are built, with the attributes that rebuild each.
_RECIPES: dict[type, str] = {
    td.Independent: "base_dist reinterpreted_batch_ndims",
    td.MixtureSameFamily: "mixture_distribution component_distribution",
    td.TransformedDistribution: "base_dist transforms",
    td.MultivariateNormal: "loc covariance_matrix",
    td.LowRankMultivariateNormal: "loc cov_factor cov_diag",
    td.Categorical: "probs",
    td.Beta: "concentration1 concentration0",
    td.Gamma: "concentration rate",
    td.Laplace: "loc scale",
    td.LogNormal: "loc scale",
    td.Normal: "loc scale",
    td.StudentT: "df loc scale",
    td.Uniform: "low high",
    td.AffineTransform: "loc scale event_dim",
    td.ExpTransform: "",
    td.SigmoidTransform: "",
    td.SoftplusTransform: "",
    td.TanhTransform: "",
    type(stats.multivariate_t()): "loc shape df",
}
_CLASSES = {cls.__name__: cls for cls in _RECIPES}
_TYPES = {"float32": torch.float32, "float64": torch.float64}


def storable(part: Part) -> bool:
    """Say whether a part can be stored whole."""
    return not isinstance(part, Custom) or _recipe_or_none(part.foreign.source) is not None


def parts_to_json(parts: Sequence[Part]) -> list[dict[str, Any]]:
    """Describe each part by its marginals, and by whatever else its kind needs."""
    specs = []
    for part in parts:
        spec: dict[str, Any] = {"kind": type(part).__name__}
        spec["marginals"] = [marginal.to_json() for marginal in part.marginals]
        if isinstance(part, Gaussian):
            spec |= {"loc": part.loc.tolist(), "scale_tril": part.scale_tril.tolist()}
        elif isinstance(part, Empirical):
            spec |= {"rows": part.rows.tolist()}
        elif isinstance(part, Custom):
            rows = part.foreign.draws[:32]
            spec |= {"recipe": _recipe_or_none(part.foreign.source), "fills_box": part.fills_box}
            spec |= {"rows": rows.tolist(), "log_prob": part.log_prob(rows).tolist()}
        specs.append(spec)
    return specs


def parts_from_json(
    specs: Sequence[Mapping[str, Any]], names: Sequence[str], given: Sequence[Part] | None
) -> list[Part]:
    """Rebuild the parts, taking from `given` those that could not be stored."""
    if given is None:
        return [_part(spec, None) for spec in specs]
    dimension = sum(len(part.marginals) for part in given)
    if dimension != len(names):
        raise _mismatch(f"it has {dimension} parameters, not {len(names)}")
    if any(spec["kind"] == "Empirical" for spec in specs):
        raise _mismatch("the model was trained with no prior")
    if [len(part.marginals) for part in given] != [len(spec["marginals"]) for spec in specs]:
        raise _mismatch("other parameters depend on one another")

    parts = [_part(spec, part) for spec, part in zip(specs, given, strict=True)]
    stored, offered = ([m for part in side for m in part.marginals] for side in (parts, given))
    for name, one, other in zip(names, stored, offered, strict=True):
        if not _alike(one, other):
            raise _mismatch(f"{name!r} has another distribution")
    return parts


def _part(spec: Mapping[str, Any], given: Part | None) -> Part:
    marginals = [marginal_from_json(marginal) for marginal in spec["marginals"]]
    match spec["kind"]:
        case "Single":
            return Single(*marginals)
        case "Gaussian":
            gaussian = Gaussian(spec["loc"], spec["scale_tril"])
            rows = gaussian.draw(32, torch.Generator().manual_seed(0))
            _compare(given, rows, gaussian.log_prob(rows))
            return gaussian
        case "Empirical":
            return Empirical(spec["rows"], marginals)

    _compare(given, as_array(spec["rows"], "rows"), as_array(spec["log_prob"], "log_prob"))
    if spec["recipe"] is not None:
        foreign = Foreign(_build(spec["recipe"]))
        foreign.probe()
    elif isinstance(given, Custom):
        foreign = given.foreign
    elif given is None:
        raise ValueError(
            "This model's prior is a custom object, which a file cannot hold. Call "
            "`load(path, prior=...)` with the prior that it was trained with."
        )
    else:
        raise _mismatch("that one was a custom object")
    # The stored marginals are kept, since the network learnt in their coordinates.
    return Custom(foreign, marginals, spec["fills_box"])


def _compare(given: Part | None, rows: Tensor, log_prob: Tensor) -> None:
    # Up to a constant, which a restricted prior estimates afresh.
    if given is not None and not (given.log_prob(rows) - log_prob).std() < 1e-2:
        raise _mismatch("its density differs")


def _alike(one: Marginal, other: Marginal) -> bool:
    """Compare two marginals, loosely enough for two fits to different draws."""
    values = one.from_normal(torch.linspace(-2, 2, 9, dtype=torch.float64))
    return bool((one.cdf(values) - other.cdf(values)).abs().max() < 0.05)


def _mismatch(reason: str) -> ValueError:
    return ValueError(
        f"This is not the prior that the model was trained with: {reason}. Load the model with its "
        "own prior, and then call `with_prior` to use another."
    )


def _recipe_or_none(distribution: Any) -> Any:
    try:
        return _recipe(distribution)
    except KeyError:
        return None


def _recipe(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, list):
        return [_recipe(entry) for entry in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Tensor):
        dtype = "float64" if value.dtype == torch.float64 else "float32"
        return {"tensor": value.tolist(), "dtype": dtype}
    cls = (
        td.Independent
        if type(value).__name__ == "BoxUniform" and is_sbi(value, "BoxUniform")
        else type(value)
    )
    arguments = [_recipe(getattr(value, name)) for name in _RECIPES[cls].split()]
    return {"class": cls.__name__, "arguments": arguments}


def _build(recipe: Any) -> Any:
    if isinstance(recipe, list):
        return [_build(entry) for entry in recipe]
    if not isinstance(recipe, dict):
        return recipe
    if "tensor" in recipe:
        return torch.tensor(recipe["tensor"], dtype=_TYPES[recipe["dtype"]])
    if recipe["class"] not in _CLASSES:
        raise ValueError(f"The stored prior has the unknown class {recipe['class']!r}.")
    return _CLASSES[recipe["class"]](*_build(recipe["arguments"]))
