"""The `Schema` of a user's simulations: their latents, layout and scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..._random import generator_for
from ...likelihood import informative_gaps
from ...network.defaults import MOST_PATCHES, redundancy
from ...priors import Prior
from ...variables import Data, Grid, Latent, Latents, Points, Region, Scale, Schema
from ..data import DataFormat, Simulations, read_kinds
from ..unfamiliar import FAR_LOCATION

MOST_ROWS_FOR_SCALE = 200_000
VALUES_IN_A_TOKEN, MOST_TOKENS = 8, 1024


def declare(
    prior: Prior,
    form: DataFormat,
    simulations: Simulations,
    kinds: Sequence[str],
    region: Region | None = None,
) -> Schema:
    """Return the variables of the simulations that will be trained on."""
    layout: Grid | Points
    data = simulations.data
    if form.any_length:
        places = () if data.locations is None else data.locations.flatten(0, 1).T
        bounds = tuple((float(c[c.isfinite()].min()), float(c[c.isfinite()].max())) for c in places)
        layout = Points(bounds, form.channels, form.exchangeable)
    else:
        layout = Grid(form.sides, (1,) * len(form.sides), form.channels)
    # The entries of a vector may be unlike one another. Points and pixels are alike.
    by_entry = layout.ordered and form.spatial_dims == 1
    columns = data.x.flatten(1) if by_entry else data.x.reshape(-1, form.channels)
    everything = columns
    if len(columns) > MOST_ROWS_FOR_SCALE:
        chosen = torch.randperm(len(columns), generator=generator_for(0))
        columns = columns[chosen[:MOST_ROWS_FOR_SCALE]]
    latents = tuple(Latents.of(prior))
    if region is not None:
        latents = tuple(map(_zoomed, latents, simulations.theta.T))
    scale = Scale.fit(columns, read_kinds(columns, kinds, form.channels))
    schema = Schema(latents, layout, scale, region=region)
    if form.spatial_dims > 1:  # The rarest pixels, such as a star's, may matter most.
        return replace(schema, scale=schema.scale.reaching(everything))
    if isinstance(layout, Grid):
        patch = _patch(
            layout.shape[0], layout.channels, redundancy(layout, data[:2000].encode(schema))
        )
        schema = replace(schema, layout=replace(layout, patch=(patch,)))
    return replace(schema, gap_columns=tuple(informative_gaps(schema, data).tolist()))


def still_fits(schema: Schema, data: Data) -> bool:
    """Tell whether variables declared for earlier simulations suit these too."""
    strange = schema.is_impossible(data.x) | schema.is_far(data.x)
    if (locations := schema.layout.encode_locations(data.x, data.locations)) is not None:
        strange |= (locations.abs() > FAR_LOCATION).any(-1, keepdim=True)
    columns = strange.reshape(-1, len(schema.scale.center))
    return bool(columns.float().mean(0).max() < 0.01)


def _zoomed(latent: Latent, values: Tensor) -> Latent:
    """Return the latent whose z is standardised over these values."""
    if latent.num_classes:
        return latent
    deviation, mean = torch.std_mean(latent.encode(values))
    return replace(latent, center=float(mean), scale=float(deviation.nan_to_num()) or 1.0)


def _patch(length: int, channels: int, overlap: float) -> int:
    """Return how many points share a token. Fewer are more accurate, and more are faster.

    Neighbours that say much the same lose little by sharing one. Long data have wider patches, to
    keep within a budget of tokens, and past the widest their tokens are pooled.
    """
    harmless = min(math.sqrt(0.6 * length / channels), max(2, min(overlap, 4) / channels))
    points = min(
        max(round(harmless), math.ceil(length / MOST_PATCHES)), VALUES_IN_A_TOKEN // channels
    )
    return max(1, points, math.ceil(length / MOST_TOKENS))
