"""The export of a posterior, ours or sbi's, to ArviZ."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .._arrays import as_array, float_type
from .._fingerprint import generators_of
from .._random import draw_seed, generator_for, seeded
from .._tables import as_table
from .._threads import one_thread
from ..engine.correction import pareto_k
from ..export import CHAINS, to_arviz
from ..priors import Prior, columns_of
from ..variables import Data
from .data import DataFormat
from .data.format import real_channels
from .design import design_columns, find_design, has_columns, real_points
from .estimator import ACEEstimator
from .exact import ExactLikelihood

Simulator = Callable[..., Any]
# Prior predictions are few if a simulator or the transformer makes them, or they have many values.
COSTLY_PRIOR_PREDICTIONS, CHEAP_VALUES = 100, 100_000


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
    form, schema = estimator.record.format, estimator.net.schema
    declared = columns = design_columns(form, () if design is None else design)
    if design is None and simulator is None and has_columns(form):
        # A guess leaves the log-likelihood alone, so that all models score the same data.
        columns = design_columns(form, find_design(schema, estimator.record.held_out))
    theta, effective, log_weights = estimator.draw(count, observations, generator)
    statistics = {"effective_sample_size": effective}
    if log_weights is not None:
        statistics["pareto_k"] = pareto_k(log_weights)

    predict = partial(_predict, estimator, observations, columns, simulator, generator)
    draws = {"predictive": predict(theta)}
    prior = estimator.prior_draws(count, generator)
    # After rounds, only the simulator knows the data far from the posterior.
    if prior_predictive and (simulator is not None or schema.region is None):
        cheap = simulator is None and estimator.record.correction is not None
        cheap &= count * observations.x.numel() <= CHEAP_VALUES
        some = prior if cheap else prior[:COSTLY_PRIOR_PREDICTIONS]
        draws["prior_predictive"] = predict(some[:, None].expand(-1, len(observations), -1))
    if log_likelihood:
        draws["log_likelihood"] = _log_likelihood(estimator, observations, declared, theta)

    pick = 0 if len(observations) == 1 else slice(None)
    observed = form.shaped(observations.x)
    learned = None if estimator.record.correction is None else "learned"
    constants = {"num_points": observations.present.flatten(1).sum(1)}
    constants |= {name: observed[..., i] for name, i in columns.items()}
    if observations.locations is not None:
        constants["locations"] = observations.locations.squeeze(-1)
    return to_arviz(
        estimator.prior.names,
        theta[:, pick],
        prior=prior,
        observed=observed[pick],
        log_prior=_log_prior(estimator.prior, theta[:, pick], estimator.fixed),
        constant_data={name: values[pick] for name, values in constants.items()},
        sample_stats={name: each.expand(count, -1)[:, pick] for name, each in statistics.items()},
        coords=coords,
        vectors=estimator.record.prior.vectors,
        discrete=[latent.name for latent in schema.latents if latent.num_classes],
        attrs={"likelihood": "exact" if estimator.is_exact else learned},
        **{name: values[:, pick] for name, values in draws.items() if values is not None},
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
        simulator: Maps parameters (N, D) to data, for the prior and posterior predictive draws.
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

    def predict(rows: Tensor | None, most: int = count) -> Tensor | None:
        if simulator is None or rows is None:
            return None
        rows = rows.view(count, -1, theta.shape[-1])[:most].expand(-1, len(batch), -1).flatten(0, 1)
        size = torch.Size((len(rows), *batch.shape[1:]))
        simulated = _simulate(simulator, draw_seed(generator), size, rows)
        return simulated.view(-1, *batch.shape)[:, pick]

    return to_arviz(
        parameter_names or [f"theta_{i}" for i in range(theta.shape[-1])],
        theta[:, pick],
        prior=prior_draws,
        observed=batch[pick],
        predictive=predict(theta),
        prior_predictive=predict(prior_draws, COSTLY_PRIOR_PREDICTIONS),
        coords=data_coordinates(x, batch, None, None),
    )


def _predict(
    estimator: ACEEstimator,
    observations: Data,
    design: Mapping[str, int],
    simulator: Simulator | None,
    generator: torch.Generator,
    theta: Tensor,
) -> Tensor | None:
    """Draw data (S, B, ...) at parameters (S, B, D), with the points and the design of x."""
    form, rows = estimator.record.format, theta.flatten(0, 1)
    data = _only(observations, design, form).repeated(len(theta))
    if simulator is not None:
        places = () if data.locations is None else (_narrowest(data.locations.squeeze(-1)),)
        given = form.shaped(data.x)
        x = _simulate(simulator, draw_seed(generator), given.shape, rows, *places, form=form)
        if not x.isclose(given, equal_nan=True)[~given.isnan() & ~x.isnan()].all():
            raise ValueError(
                f"The simulator draws {list(design)} itself, so its data have another design than "
                "x. Pass one that uses the values in x, or leave out `simulator`."
            )
    elif estimator.predicts_data:
        x = form.shaped(estimator.simulate(replace(data, latents=rows.double()), generator))
    else:
        return None
    x = x.view(*theta.shape[:2], *x.shape[1:])
    if observations.locations is None:  # With a location, a missing value is one to predict.
        real = real_points(estimator.net.schema, observations)
        if (padding := ~real & real.any(1, keepdim=True)).any():
            x[:, padding] = torch.nan
    return x


def _only(data: Data, design: Mapping[str, int], form: DataFormat) -> Data:
    """Hide all but the columns of the design."""
    hidden = torch.ones_like(form.shaped(data.x), dtype=torch.bool)
    hidden[..., list(design.values())] = False
    return data.hide(form.arranged(hidden))


@torch.inference_mode()
@one_thread()
def _log_likelihood(
    estimator: ACEEstimator, data: Data, design: Mapping[str, int], theta: Tensor
) -> Tensor | None:
    """Return `to_arviz`'s terms at parameters (S, B, D), if there are data and a likelihood."""
    form, exact, learned = estimator.record.format, estimator.exact, estimator.record.correction
    theta, given = estimator.record.prior.snap(theta), _only(data, design, form)
    measured = (given.x.isnan() & ~data.x.isnan()).any(-1)
    if not measured.flatten(1).any(1).all():
        return None
    if isinstance(exact, ExactLikelihood):
        parts = [exact.pointwise(data[i : i + 1], theta[:, i]) for i in range(len(data))]
        if (terms := torch.stack(parts, 1)).ndim == 2:
            return terms
    elif learned is not None:
        z = estimator.net.schema.encode_latents(theta.transpose(0, 1))
        terms = learned.likelihood.evaluator(data, pointwise=True)(z)
        if design:
            terms = terms - learned.likelihood.evaluator(given, pointwise=True)(z)
        terms = terms.transpose(0, 1)
    else:
        return None
    # A gap has a term if the model gives it a probability.
    terms = terms.where(measured | (terms.abs() > 1e-4).any(0), torch.nan)
    if form.channels_first:
        return terms.unsqueeze(2)
    return terms.reshape(*terms.shape, *[1] * (len(form.shape) - form.spatial_dims))


def _log_prior(prior: Prior, theta: Tensor, fixed: Collection[int]) -> dict[str, Tensor]:
    """Return a term for each parameter or vector, and one for any that depend on each other."""
    theta, terms, first = prior.snap(theta), dict[str, Tensor](), 0
    owners = {i: vector for vector in prior.vectors for i in columns_of(vector, prior.names)}
    for block in prior.blocks:
        run = range(first, first := first + len(block.marginals))
        if not all(i in fixed for i in run):
            names = list(dict.fromkeys(owners.get(i, prior.names[i]) for i in run))
            name = ", ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}"
            term = block.log_prob(theta[..., run].reshape(-1, len(run))).view(theta.shape[:-1])
            terms[name] = term + terms.get(name, 0)
    return terms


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
