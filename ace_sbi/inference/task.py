"""A user's simulations as a task for the trainer."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from .._random import generator_for
from ..network import Architecture
from ..network.architecture import MOST_PATCHES
from ..training import Masking, Settings
from ..variables import Batch, Grid, Latent, Points, Scale, Schema
from .kinds import read_kinds
from .prior import Prior
from .simulations import Simulations

MOST_HELD_OUT = 2000
MOST_VALUES_FOR_SCALE = 200_000
RIVALS = 16
TOKENS_IN_A_BATCH = 20_000
MOST_STEPS = 5000  # For 10,000 simulations. More simulations keep gaining for longer.


def declare(prior: Prior, simulations: Simulations, kinds: Sequence[str]) -> Schema:
    """Declare the variables of successful simulations to the core."""
    form, (x, locations) = simulations.format, simulations.data
    layout: Grid | Points
    if form.any_length:
        places = () if locations is None else locations.flatten(0, 1).T
        bounds = tuple((float(c[c.isfinite()].min()), float(c[c.isfinite()].max())) for c in places)
        layout, columns = (
            Points(bounds, form.channels, form.exchangeable),
            x.view(-1, form.channels),
        )
    else:
        patch = _patch(form.shape[0], form.channels)
        layout, columns = Grid(form.shape[:1], (patch,), form.channels), x.flatten(1)
    if len(columns) > MOST_VALUES_FOR_SCALE:
        chosen = torch.randperm(len(columns), generator=generator_for(0))
        columns = columns[chosen[:MOST_VALUES_FOR_SCALE]]
    latents = tuple(map(Latent, prior.names, prior.marginals))
    return Schema(latents, layout, Scale.fit(columns, read_kinds(columns, kinds)))


class SimulationTask:
    """Draws masked batches from stored simulations, and holds some out."""

    def __init__(
        self, schema: Schema, prior: Prior, simulations: Simulations, validation_fraction: float
    ) -> None:
        self.schema, self.masking = schema, Masking()
        self.architecture = Architecture.suited_to(schema, simulations.format.shape[0])
        usable = simulations[~simulations.failed]
        x, locations = schema.layout.arrange(*usable.data)
        self.examples = schema.examples(usable.theta, x, locations)
        self.settings = _settings(self.examples, self.architecture)
        self.rivals = None
        if simulations.proposed.any():
            # Failed runs are rivals too: they were proposed like the rest.
            z = schema.encode_latents(simulations.theta)
            self.examples = replace(self.examples, proposed=usable.proposed)
            self.rivals = z.float(), _log_prior(schema, prior, simulations.theta)
            self.own_log_prior = self.rivals[1][~simulations.failed]

        count = min(max(1, round(validation_fraction * len(usable))), len(usable) - 1)
        order = usable.lot.argsort(stable=True)
        self.validation_rows, self.training_rows = order[:count], order[count:]
        self.held_out = usable[self.validation_rows[:MOST_HELD_OUT]]

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return a training batch."""
        chosen = torch.randint(len(self.training_rows), (size,), generator=generator)
        return self._pose(self.training_rows[chosen], self.masking, generator)

    def validation(self) -> Batch:
        """Return the held-out simulations, with most of them whole."""
        masking = replace(self.masking, whole=0.7, all_known=0.1, some_known=0, histograms=0)
        return self._pose(self.validation_rows, masking, generator_for(0))

    def _pose(self, rows: torch.Tensor, masking: Masking, generator: torch.Generator) -> Batch:
        batch = masking(self.schema, self.examples[rows], generator)
        if self.rivals is None:
            return batch
        assert batch.proposed is not None
        assert batch.asked is not None
        z, log_prior = self.rivals
        others = torch.randint(len(z), (len(rows), RIVALS), generator=generator)
        # Only the likelihood is the same under every proposal.
        valid = ~batch.proposed | batch.known.all(1)
        return replace(
            batch,
            asked=batch.asked & valid[:, None, None],
            rivals=torch.cat([batch.latents[:, None], z[others]], 1),
            rival_log_prior=torch.cat([self.own_log_prior[rows, None], log_prior[others]], 1),
        )


def _patch(length: int, channels: int) -> int:
    """Return how many points share a token. Fewer are more accurate, and more are faster."""
    if length <= 4 or (channels > 1 and length <= 16):
        return 1
    if length * channels <= 8 * MOST_PATCHES:
        return max(2, math.ceil(length / MOST_PATCHES))
    return max(1, 8 // channels, math.ceil(length / 1024))  # These tokens are pooled.


def _settings(examples: Batch, architecture: Architecture) -> Settings:
    count, tokens, _ = examples.seen.shape
    attending = (architecture.summaries or tokens) + examples.latents.shape[1]
    return Settings(
        batch_size=max(32, min(256 if attending <= 16 else 128, TOKENS_IN_A_BATCH // tokens)),
        max_steps=round(MOST_STEPS * max(1, count / 10_000) ** 0.3),
    )


def _log_prior(schema: Schema, prior: Prior, theta: torch.Tensor) -> torch.Tensor:
    """Return the prior's log density in the network's space."""
    z = schema.encode_latents(theta)
    marginals = sum(latent.log_prior(z[:, i]) for i, latent in enumerate(schema.latents))
    dependence = prior.log_prob(theta) - sum(
        m.log_prob(theta[:, i]) for i, m in enumerate(prior.marginals)
    )
    return (marginals + dependence.nan_to_num(0.0, 0.0, 0.0)).float()
