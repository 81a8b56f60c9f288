"""`SimulationTask`: a user's simulations as a task for the trainer."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..._random import generator_for, integers, uniform
from ...likelihood import has_likelihood
from ...network import Architecture, LinearPath, Network, complete_architecture
from ...network.linear import MOST_ROWS
from ...training import History, Masking, NetworkSource, Settings
from ...training.schedule import COOL_SHARE
from ...variables import Batch, Schema
from ..data import Simulations

TOKENS_IN_A_BATCH, MOST_TOKENS_IN_A_BATCH = 2560, 20_000
MOST_STEPS = 5000  # For 10,000 simulations. More simulations keep gaining for longer.
EVEN_STEPS = 800
LIKE_OBSERVED = 0.8  # The share of examples in rounds that get the gaps of the observation.


class SimulationTask(NetworkSource):
    """Draws masked batches from some rows of stored simulations, and validates on others.

    Args:
        schema, simulations: What to train on.
        training_rows, validation_rows: Which simulations serve for what.
        architecture: The user's, in which anything that is None gets its default.
        gaps: In rounds, which values (1, ..., C) the observation lacks.
    """

    draws_on_device = True

    def __init__(
        self,
        schema: Schema,
        simulations: Simulations,
        training_rows: Tensor,
        validation_rows: Tensor,
        architecture: Architecture | None,
        gaps: Tensor | None = None,
    ) -> None:
        self.schema = schema
        self.training_rows, self.validation_rows = training_rows, validation_rows
        self.examples = simulations.data.encode_examples(schema)
        self.stored = self.examples.latents, self.examples.features
        self.architecture = complete_architecture(architecture, schema, self.examples)
        assert self.architecture.embedding is not None
        embedding = partial(self.architecture.embedding)
        self.settings = _settings(self.examples, embedding.keywords.get("summaries"))
        self.masking, self.resumed = Masking(), False
        self.gaps, self.predicts_data = gaps, True
        ours = architecture is None or architecture.embedding is None
        if ours and LinearPath.suits(schema, self.examples[training_rows[:MOST_ROWS]]):
            self.architecture = replace(self.architecture, skip=LinearPath)
        if has_likelihood(simulations, len(training_rows)):
            # It predicts the data. The data head's loss stays, since it delays overfitting.
            self.masking = Masking(whole=0.2, all_known=0)
        if gaps is not None:  # Rounds are about one observation.
            self.masking = replace(self.masking, whole=0.7)
        if schema.region is not None:  # The bins of a histogram are of equal mass under the prior.
            self.masking = replace(self.masking, histograms=0)
        self.validation_masking = Masking(whole=0.7, all_known=0, some_known=0, histograms=0)
        if not getattr(embedding.func, "reads_gaps", True):
            self.masking = replace(self.masking, whole=1, all_known=0)
            self.validation_masking = replace(self.validation_masking, whole=1)

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        chosen = integers(generator, len(self.training_rows), size)
        return self._masked(self.training_rows[chosen], self.masking, generator)

    def validation(self) -> Batch:
        """Return the held-out simulations, most of them whole, to be scored on the posterior."""
        batch = self._masked(self.validation_rows, self.validation_masking, generator_for(0))
        return replace(batch, target=None, histograms=None)

    def build(self) -> Network:
        network = super().build()
        if not self.masking.histograms:  # Untrained, they would only disturb.
            network.latent_embedding.histogram.get_parameter("2.weight").detach().zero_()
        if network.skip is not None:
            network.skip.fit(self.examples[self.training_rows[:MOST_ROWS]])
        return network

    def resume(self, start: Network) -> Network:
        self.resumed = True
        return super().resume(start)

    def after_step(self, module: Network, step: int, history: History) -> None:
        """At first, hold the components of the latents' mixtures at equal weights.

        Left free, all but one for each blurred mode die early, and are missed when it splits.
        """
        if not self.resumed and step < min(EVEN_STEPS, (1 - COOL_SHARE) * history.end):
            module.latent_head.mixture.even_out()

    def finish(self, network: Network) -> None:
        """Adjust the trained network, if the task has any last step."""

    def _masked(self, rows: Tensor, masking: Masking, generator: torch.Generator) -> Batch:
        batch = masking(self.schema, self.examples[rows], generator)
        batch = batch if self.predicts_data else replace(batch, target=None)
        if self.gaps is None:
            return batch
        hidden = self.schema.cut_mask(self.gaps) & (
            uniform(generator, len(rows), 1, 1) < LIKE_OBSERVED
        )
        return replace(batch, context=batch.context & ~hidden)


def _settings(examples: Batch, summaries: int | None) -> Settings:
    (count, tokens, _), latents = examples.context.shape, examples.latents.shape[1]
    # A token that is pooled costs about a tenth of one that attends.
    cost = latents + (tokens if summaries is None else summaries + tokens / 10)
    return Settings(
        batch_size=round(
            min(
                256,
                max(32, MOST_TOKENS_IN_A_BATCH / tokens),
                max(64, min(TOKENS_IN_A_BATCH / cost, count / 8)),
            )
        ),
        # With many parameters, the loss lies flat until each has found its part of the data.
        min_steps=Settings.min_steps + 10 * max(0, latents - 4),
        max_steps=round(MOST_STEPS * max(1, count / 10_000) ** 0.3),
        tolerance=Settings.tolerance * max(1, latents / 4),
    )
