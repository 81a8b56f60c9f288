"""The export of a hierarchy to ArviZ."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from ...export import to_arviz
from ...variables import Data
from ..design import design_columns, find_design, has_columns
from ..inference_data import _log_likelihood, _predict, data_coordinates
from .population import Population

GROUP = "group_id"  # ArviZ 1.x reserves "group".
MOST_TERMS = 2**24  # Of the log-likelihood, unless it is asked for.


def export_hierarchy(
    population: Population,
    data: Data,
    groups: pd.Index,
    hyperparameters: Tensor,
    theta: Tensor,
    generator: torch.Generator,
    *,
    design: Sequence[str | int] | None,
    log_likelihood: bool | None,
    predictive: bool,
) -> Any:
    """Return ArviZ's container for hyperparameters (S, H) and the groups' parameters (S, G, D)."""
    import arviz

    estimator, form = population.estimator, population.estimator.record.format
    declared = columns = design_columns(form, () if design is None else design)
    if predictive and design is None and has_columns(form):
        columns = design_columns(form, find_design(population.schema, estimator.record.held_out))
    if log_likelihood is None:
        log_likelihood = len(theta) * data.present.numel() <= MOST_TERMS
    observed = form.shaped(data.x)
    labels = groups.map(lambda key: ", ".join(map(str, key))) if groups.nlevels > 1 else groups
    result = to_arviz(
        estimator.prior.names,
        theta,
        observed=observed,
        predictive=_predict(estimator, data, columns, None, generator, theta)
        if predictive
        else None,
        log_likelihood=_log_likelihood(estimator, data, declared, theta)
        if log_likelihood
        else None,
        constant_data={} if data.locations is None else {"locations": data.locations.squeeze(-1)},
        coords=data_coordinates(None, observed, None, form) | {"observation": labels},
        vectors=estimator.record.prior.vectors,
        discrete=[latent.name for latent in population.schema.latents if latent.num_classes],
    )
    parts = {
        name: part.rename(observation=GROUP) if "observation" in part.coords else part
        for name, part in _datasets(result).items()
    }
    posterior = parts["posterior"]
    for name, is_shared in zip(list(posterior), population.is_shared.values(), strict=True):
        if is_shared:
            posterior[name] = posterior[name].isel({GROUP: 0}, drop=True)
    if population.names:
        common = to_arviz(population.names, hyperparameters, vectors=population.vectors)
        parts["posterior"] = _datasets(common)["posterior"].assign(posterior)
    tree = xr.DataTree.from_dict(parts)
    return tree if isinstance(result, xr.DataTree) else arviz.from_datatree(tree)


def _datasets(container: Any) -> dict[str, xr.Dataset]:
    tree = container if isinstance(container, xr.DataTree) else container.to_datatree()
    return {name: child.to_dataset() for name, child in tree.children.items()}
