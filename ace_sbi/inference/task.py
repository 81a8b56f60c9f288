"""A user's simulations as a task for the trainer."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from .._random import generator_for, integers
from ..network import Architecture
from ..network.architecture import MOST_PATCHES, is_series
from ..priors import Prior
from ..training import Masking, Settings
from ..variables import Batch, Grid, Latent, Points, Scale, Schema
from .data import Simulations, read_kinds
from .unfamiliar import FAR_LOCATION

MOST_ROWS_FOR_SCALE = 200_000
TOKENS_IN_A_BATCH = 20_000
SERIES_PATCH = 4
MOST_STEPS = 5000  # For 10,000 simulations. More simulations keep gaining for longer.


def declare(prior: Prior, simulations: Simulations, kinds: Sequence[str]) -> Schema:
    """Declare to the core the variables of the simulations that will be trained on."""
    form, (x, locations) = simulations.format, simulations.data
    layout: Grid | Points
    if form.any_length:
        places = () if locations is None else locations.flatten(0, 1).T
        bounds = tuple((float(c[c.isfinite()].min()), float(c[c.isfinite()].max())) for c in places)
        layout, columns = (
            Points(bounds, form.channels, form.exchangeable),
            x.reshape(-1, form.channels),
        )
    else:
        patch = _patch(form.shape[0], form.channels)
        layout, columns = Grid(form.shape[:1], (patch,), form.channels), x.flatten(1)
    if len(columns) > MOST_ROWS_FOR_SCALE:
        chosen = torch.randperm(len(columns), generator=generator_for(0))
        columns = columns[chosen[:MOST_ROWS_FOR_SCALE]]
    latents = tuple(map(Latent, prior.names, prior.marginals))
    schema = Schema(latents, layout, Scale.fit(columns, read_kinds(columns, kinds, form.channels)))
    if isinstance(layout, Grid) and layout.token_size < SERIES_PATCH <= layout.shape[0] / 6:
        # Neighbours that say much the same lose little by sharing a token.
        sample = schema.context(layout.arrange(x[:2000], None)[0])
        if is_series(layout, sample):
            return replace(schema, layout=replace(layout, patch=(SERIES_PATCH,)))
    return schema


def still_fits(schema: Schema, simulations: Simulations) -> bool:
    """Tell whether variables declared for earlier simulations suit these too."""
    x, locations = schema.layout.arrange(*simulations.data.rows(~simulations.failed))
    strange = schema.is_impossible(x) | schema.is_far(x)
    if isinstance(schema.layout, Points) and locations is not None:
        strange |= (schema.layout.standardize(locations).abs() > FAR_LOCATION).any(-1, keepdim=True)
    columns = strange.reshape(-1, len(schema.scale.center))
    return bool(columns.float().mean(0).max() < 0.01)


class SimulationTask:
    """Draws masked batches from some rows of stored simulations, and validates on others.

    `earlier_steps` is how long the last training took to reach its best, or 0.
    """

    def __init__(
        self,
        schema: Schema,
        prior: Prior,
        simulations: Simulations,
        training_rows: Tensor,
        validation_rows: Tensor,
        earlier_steps: int,
    ) -> None:
        self.schema, self.masking = schema, Masking()
        self.training_rows, self.validation_rows = training_rows, validation_rows
        theta, (x, locations) = simulations.theta, simulations.data
        x = x.masked_fill(x.isinf(), torch.nan)  # Failed runs are never drawn.
        self.examples = schema.examples(theta, *schema.layout.arrange(x, locations))
        self.stored = self.examples.latents, self.examples.features
        self.architecture = Architecture.suited_to(schema, self.examples)
        self.settings = _settings(self.examples, self.architecture)
        if simulations.proposed.any():
            self.examples = replace(self.examples, proposed=simulations.proposed)
            self.log_prior = _log_prior(schema, prior, theta)
            # Rivals must come from where the truth may have. Gaps or locations that differ
            # between rounds tell which round that was. Rivals from all rounds guard more widely.
            pool = simulations.round * (not simulations.have_one_design)
            self.first_rival = torch.searchsorted(pool, pool)
            self.rival_count = torch.searchsorted(pool, pool, right=True) - self.first_rival
            self.masking = Masking(whole=0.7)  # Rounds are about one whole observation.
            self.settings = _for_rounds(self.settings, earlier_steps)

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return a training batch."""
        chosen = integers(generator, len(self.training_rows), size)
        return self._pose(self.training_rows[chosen], self.masking, generator)

    def to(self, device: torch.device) -> Self:
        """Return a copy whose simulations lie on a device."""
        other = copy.copy(self)
        held = {k: v for k, v in vars(self).items() if isinstance(v, Tensor | Batch)}
        vars(other).update({name: value.to(device) for name, value in held.items()})
        return other

    def validation(self) -> Batch:
        """Return the held-out simulations, most of them whole, to be scored on the posterior."""
        masking = Masking(whole=0.7, all_known=0, some_known=0, histograms=0)
        batch = self._pose(self.validation_rows, masking, generator_for(0))
        return replace(batch, asked=None, histograms=None)

    def _pose(self, rows: Tensor, masking: Masking, generator: torch.Generator) -> Batch:
        batch = masking(self.schema, self.examples[rows], generator)
        if batch.proposed is None or batch.asked is None:
            return batch
        # Failed runs are rivals too, since they were proposed like the rest.
        count = 32 if len(self.schema.latents) <= 4 else 16
        lots = integers(generator, 2**40, len(rows), count)
        others = self.first_rival[rows, None] + lots % self.rival_count[rows, None]
        rivals = torch.cat([rows[:, None], others], 1)
        # Of the distributions over data, only the likelihood is the same under every proposal.
        valid = ~batch.proposed | batch.known.all(1)
        return replace(
            batch,
            asked=batch.asked & valid[:, None, None],
            rivals=self.examples.latents[rivals],
            rival_log_prior=self.log_prior[rivals],
        )


def _patch(length: int, channels: int) -> int:
    """Return how many points share a token. Fewer are more accurate, and more are faster."""
    if length <= 4 or (channels > 1 and length <= 16):
        return 1
    if length * channels <= 8 * MOST_PATCHES:
        return max(2, math.ceil(length / MOST_PATCHES))
    return max(1, 8 // channels, math.ceil(length / 1024))  # These tokens are pooled.


def _settings(examples: Batch, architecture: Architecture) -> Settings:
    (count, tokens, _), latents = examples.seen.shape, examples.latents.shape[1]
    attending = (architecture.summaries or tokens) + latents
    batch_size = 64 if latents > 16 else 128 if attending > 16 else 256
    # Half batches save little time with very few tokens, and cost accuracy among points.
    halves = batch_size > 128 and attending > 8 and examples.locations is None
    return Settings(
        batch_size=max(32, min(batch_size, TOKENS_IN_A_BATCH // tokens)),
        # With many parameters, the loss lies flat until each has found its part of the data.
        min_steps=Settings.min_steps + 10 * max(0, latents - 4),
        max_steps=round(MOST_STEPS * max(1, count / 10_000) ** 0.3),
        tolerance=Settings.tolerance * max(1, latents / 4),
        small_steps=1500 if halves else 0,
        even_steps=800,
    )


def _for_rounds(settings: Settings, earlier_steps: int) -> Settings:
    """A round's gains are small and come late, so the last training's length is its guide."""
    return replace(
        settings,
        batch_size=min(128, settings.batch_size),
        learning_rate=5e-3,
        small_steps=0,
        min_steps=max(settings.min_steps, min(1000, round(0.4 * earlier_steps))),
    )


def _log_prior(schema: Schema, prior: Prior, theta: Tensor) -> Tensor:
    """Return the prior's log density in the network's space."""
    z = schema.encode_latents(theta)
    marginals = sum(latent.log_prior(z[:, i]) for i, latent in enumerate(schema.latents))
    dependence = prior.log_prob(theta) - sum(
        m.log_prob(theta[:, i]) for i, m in enumerate(prior.marginals)
    )
    return (marginals + dependence.nan_to_num(0.0, 0.0, 0.0)).float()
