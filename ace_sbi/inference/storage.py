"""An estimator as JSON and tensors."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from .. import engine
from .._warnings import warn
from ..priors import Prior
from .change import change_prior
from .data import DataFormat, Observations
from .estimator import ACEEstimator, Origin

FACTS = "double", "most_points", "had_rounds", "count", "narrowed"


def pack(
    estimator: ACEEstimator, default: Observations | None
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return what `unpack` needs to rebuild an estimator and its default observation."""
    origin, conditions = estimator.origin, estimator.conditions
    changed = estimator.prior is not origin.prior
    custom = [prior for prior in {origin.prior, estimator.prior} if not prior.storable]
    if len(custom) > 1:
        raise ValueError(
            "The training prior and the new prior are both custom objects, which a file cannot "
            "hold. Save the posterior from before `with_prior`, and apply it again after loading."
        )
    if custom:
        warn(
            "The prior is a custom object, which a file cannot hold. Keep it, and open this file "
            "with `load(path, prior=...)`."
        )
    description, tensors = engine.pack(estimator.net)
    description |= {
        "training_prior": origin.prior.to_json(),
        "new_prior": estimator.prior.to_json() if changed else None,
        "new_prior_is_custom": changed and not estimator.prior.storable,
        "given": list(conditions.given.items()),
        "corrected": conditions.corrected,
        "format": asdict(origin.format),
        "training": {name: getattr(origin, name) for name in FACTS},
    }
    tensors["held_out.theta"] = origin.theta
    for name, data in (("held_out", origin.data), ("default", default)):
        parts = data._asdict().items() if data else ()
        tensors |= {f"{name}.{key}": part for key, part in parts if part is not None}
    return description, tensors


def unpack(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor], prior: Any
) -> tuple[ACEEstimator, Observations | None]:
    """Undo `pack`. `prior` is the custom prior that could not be stored, if there was one."""
    for_training, for_new = (None, prior) if description["new_prior_is_custom"] else (prior, None)
    form = description["format"]
    tuples = {key: form[key] and tuple(form[key]) for key in ("shape", "columns")}

    def data(name: str) -> Observations:
        return Observations(tensors[f"{name}.x"], tensors.get(f"{name}.locations"))

    origin = Origin(
        prior=Prior.from_json(description["training_prior"], for_training),
        format=DataFormat(**form | tuples),
        theta=tensors["held_out.theta"],
        data=data("held_out"),
        **description["training"],
    )
    estimator = ACEEstimator(engine.unpack(description, tensors), origin)
    conditions = replace(estimator.conditions, corrected=description["corrected"])
    conditions = conditions.with_given(dict(description["given"]))
    new = description["new_prior"] and Prior.from_json(description["new_prior"], for_new)
    estimator = estimator.under(*change_prior(origin.prior, conditions, new))
    return estimator, data("default") if "default.x" in tensors else None
