"""The export of a posterior, ours or sbi's, to ArviZ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .._arrays import as_array, float_type
from .._fingerprint import generators_of
from .._random import draw_seed, generator_for, seeded
from .._tables import as_table
from ..export import CHAINS, to_arviz
from ..variables import Data
from .data import DataFormat
from .data.format import real_channels
from .estimator import ACEEstimator

Simulator = Callable[..., Any]


def export_draws(
    estimator: ACEEstimator,
    observations: Data,
    num_samples: int,
    simulator: Simulator | None,
    coords: Mapping[str, Any],
    seed: int | None,
    *,
    design: Sequence[str | int] | None = None,
    log_likelihood: bool = True,
    prior_predictive: bool = True,
) -> Any:
    """Return ArviZ's container for one observation, or for several along "observation"."""
    generator, count = generator_for(seed), _whole_chains(num_samples)
    theta, effective = estimator.draw(count, observations, generator)
    form, data = estimator.record.format, observations.repeated(count)
    rows, observed, predictive = theta.flatten(0, 1), form.shaped(observations.x), None
    if simulator is not None:
        places = () if data.locations is None else (_narrowest(data.locations.squeeze(-1)),)
        shape = form.shaped(data.x).shape
        predictive = _simulate(simulator, draw_seed(generator), shape, rows, *places, form=form)
    elif estimator.predicts_data:
        predictive = estimator.simulate(replace(data.hide(), latents=rows.double()), generator)
        predictive = form.shaped(predictive)

    pick = 0 if len(observations) == 1 else slice(None)
    latents = estimator.net.schema.latents
    return to_arviz(
        estimator.prior.names,
        theta[:, pick],
        prior=estimator.prior_draws(count, generator),
        observed=observed[pick],
        predictive=None if predictive is None else predictive.view(count, *observed.shape)[:, pick],
        sample_stats={"effective_sample_size": effective.expand(count, -1)[:, pick]},
        coords=coords,
        vectors=estimator.record.prior.vectors,
        discrete=[latent.name for latent in latents if latent.num_classes],
    )


def data_coordinates(
    x: Any, values: Tensor, locations: Tensor | None, form: DataFormat | None
) -> dict[str, Any]:
    """Label the axes of `values`, a batch read from x, by the user's labels or locations."""
    if form and form.spatial_dims > 1:
        sides = ["plane", "row", "column"][-form.spatial_dims :]
        channel = ["channel"] * (len(form.shape) > form.spatial_dims)
        return dict.fromkeys(channel + sides if form.channels_first else sides + channel)
    columns = form.columns if form else None
    coords: dict[str, Any] = {"entry": columns}
    if form and form.complex_channels is not None:
        return coords
    x, channels = as_table(x, "x", columns), form and form.channel_names
    if isinstance(x, pd.DataFrame) and values.ndim == 3:
        return {"entry": (form.in_order(x) if form else x).index, "channel": channels or x.columns}
    if channels and values.ndim == 3:
        coords["channel"] = channels
    if isinstance(x, pd.DataFrame | pd.Series) and x.shape[-1] == values.shape[1]:
        # The observation's labels may be dates, but its order may not be that of the columns.
        labels = x.axes[-1]
        coords["entry"] = columns if columns and tuple(map(str, labels)) != columns else labels
    if locations is not None and locations.shape[2] == 1 and (locations == locations[0]).all():
        places = pd.Index(locations[0].flatten().numpy())
        coords["entry"] = places if places.is_unique and not places.hasnans else None
    if isinstance(x, pd.DataFrame) and len(values) > 1:
        coords["observation"] = x.index
    return coords


def to_inference_data(
    posterior: Any,
    x: Any,
    num_samples: int = 1000,
    *,
    parameter_names: Sequence[str] | None = None,
    simulator: Simulator | None = None,
    locations: Any = None,
    seed: int | None = None,
) -> Any:
    """Export any sbi posterior to ArviZ, so that several methods can share one plot.

    Args:
        posterior: An sbi posterior, such as NPE's or Simformer's, or ACE's own.
        x: One observation, or several as rows.
        num_samples: How many draws to take. It is rounded up to a multiple of four.
        parameter_names: By default "theta_0" and so on, or the names that ACE was given.
        simulator: Maps parameters (N, D) to data, for the posterior predictive draws.
        locations: Those of x, for an ACE posterior that was trained with them.
        seed: Fixes all draws.

    Returns:
        An `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x.

    Example:
        >>> both = [to_inference_data(each, x_o) for each in (ace_posterior, npe_posterior)]
        >>> arviz.plot_forest(both, model_names=["ACE", "NPE"])
    """
    if isinstance(getattr(posterior, "posterior_estimator", None), ACEEstimator):
        if parameter_names is not None and list(parameter_names) != posterior.parameter_names:
            raise ValueError(f"This posterior's parameters are named {posterior.parameter_names}.")
        return posterior.to_inference_data(
            x, num_samples, simulator=simulator, locations=locations, seed=seed
        )

    observed, count = as_array(x, "x").float(), _whole_chains(num_samples)
    shape = posterior.potential_fn.x_event_shape
    single = observed.ndim <= (len(shape) if shape else 1) or len(observed) == 1
    batch = observed.reshape(1 if single else len(observed), *(shape or (-1,)))
    generator, prior = generator_for(seed), posterior.potential_fn.prior
    with seeded(draw_seed(generator)):
        draws = [posterior.sample((count,), x=row[None], show_progress_bars=False) for row in batch]
        prior_draws = None if prior is None else prior.sample((count,)).cpu().view(count, -1)
    theta, pick = torch.stack(draws, 1).cpu(), 0 if single else slice(None)
    predictive = None
    if simulator is not None:
        size = torch.Size((count * len(batch), *batch.shape[1:]))
        predictive = _simulate(simulator, draw_seed(generator), size, theta.flatten(0, 1))
        predictive = predictive.view(count, *batch.shape)[:, pick]
    return to_arviz(
        parameter_names or [f"theta_{i}" for i in range(theta.shape[-1])],
        theta[:, pick],
        prior=prior_draws,
        observed=batch[pick],
        predictive=predictive,
        coords=data_coordinates(x, batch, None, None),
    )


def _simulate(
    simulator: Simulator,
    seed: int,
    shape: torch.Size,
    *arguments: Tensor,
    form: DataFormat | None = None,
) -> Tensor:
    with seeded(seed, generators_of(simulator)):
        output = simulator(*map(torch.clone, arguments))
    labels = form.labels(output) if form else None
    x = as_array(output, "The simulator's output", labels, ragged=True, allow_complex=bool(form))
    x = x[:, None] if x.ndim == 1 else x
    x = real_channels(x, form.spatial_dims) if form and x.is_complex() else x
    if x[:, : shape[1]].shape != shape:
        raise ValueError(
            f"The simulator gave shape {tuple(x.shape)} for {shape[0]} rows of parameters, but "
            f"{tuple(shape)} is needed to match x. It must take all the rows at once."
        )
    return x[:, : shape[1]].contiguous()


def _narrowest(values: Tensor) -> Tensor:
    return values.float() if float_type(values.unique().tolist()) == torch.float32 else values


def _whole_chains(num_samples: int) -> int:
    return -(-num_samples // CHAINS) * CHAINS
