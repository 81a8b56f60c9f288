"""`LikelihoodTask`: simulations as a task for `fit`."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._random import generator_for, integers, uniform
from ..training import Settings, Source
from ..variables import Data
from .density import Density, Examples, grid_places
from .law import DEPTH

WINDOW = 40  # The points of a data set that one example holds, at most.
VALUES_IN_A_BATCH, VALUES_HELD_OUT = 8192, 40_000
MASKED_SHARE = 0.2
TOLERANCE = 0.007  # The gain in nats a value that is worth half as many steps again.
WIDEST = 64
JITTERS = 2048  # Dropout reuses a store of noise, which is faster than drawing it.
MOST_STEPS = 4000  # For 9,000 examples.
SURPRISE = 8.0  # Beyond this many nats, a value's loss grows only as a logarithm.


class LikelihoodTask(Source):
    """Maximum likelihood with a sparsity penalty, for the weights of a density that are not frozen.

    Args:
        density: The density to start from.
        data: The simulations, with their parameters as `latents`.
        training_rows: The rows to train on.
        validation_rows: The rows that say when to stop.
    """

    def __init__(
        self, density: Density, data: Data, training_rows: Tensor, validation_rows: Tensor
    ) -> None:
        self.density = density
        self.training = density.encode(data[training_rows])
        self.held_out = density.encode(data[validation_rows])
        _, self.points, columns = self.training.low.shape
        self.window = min(self.points, WINDOW, max(4, VALUES_IN_A_BATCH // (64 * columns)))
        self.burn_in = self.window // 4
        # Runs start and end at the edges more often, which are otherwise seen in one run alone.
        self.starts = self.points - self.window + 1 + self.window // 2
        self.runs = self._runs(self.training)
        self.size = self.window * columns
        values = VALUES_IN_A_BATCH // (1 if self.window == 1 else 3)
        self.settings = Settings(
            batch_size=max(32, min(256, values // self.size)),
            learning_rate=1.5e-2,
            min_steps=100,
            max_steps=round(MOST_STEPS * min(2, max(0.1, len(training_rows) / 9000) ** 0.6)),
            check_every=50 if len(training_rows) < 3000 else 100,
            tolerance=max(0.03, TOLERANCE * self.size),
        )

        shape = DEPTH, WIDEST, JITTERS + self.settings.batch_size
        self.jitter = torch.randn(shape, generator=generator_for(0), dtype=torch.float32)

    def build(self) -> Density:
        """Return the density, which `fit` then changes."""
        return self.density

    def batch(self, size: int, generator: torch.Generator) -> Examples:
        """Return training examples. A mixture learns to do without some values, by masks."""
        examples = self._cropped(self.training, self.runs, size, generator)
        start = int(integers(generator, JITTERS))
        jitter = self.jitter[:, : self.density.width, start : start + size]
        examples = replace(examples, jitter=jitter.movedim(-1, 0))
        if not self.density.structure.memory:
            return examples
        rate = (1 - uniform(generator, size, 1, 1) / MASKED_SHARE).relu()
        kept = uniform(generator, *examples.seen.shape) >= rate
        return replace(examples, seen=examples.seen * kept, counted=examples.counted * kept)

    def validation(self) -> Examples:
        """Return the held-out examples."""
        most = max(100, VALUES_HELD_OUT // self.size)
        if self.window == self.points:
            return self.held_out[:most]
        size = min(most, len(self.held_out) * (self.points // self.window))
        return self._cropped(self.held_out, self._runs(self.held_out), size, generator_for(0))

    def loss(self, module: Density, batch: Examples) -> Tensor:
        """Return minus the log-likelihood (B,), in which no single value can take over."""
        loss = self._robust(module, batch)
        if not module.training:
            return loss
        count = int(self.runs[-1]) * self.points // self.starts
        return loss + module.law.penalty(count) * (self.window / count)

    @torch.no_grad()
    def scores(self, density: Density) -> Tensor:
        """Return the log-likelihood (B,) of each whole held-out simulation, as `loss` counts it."""
        rows = self.held_out[: max(100, 4 * VALUES_HELD_OUT // self.held_out.low[0].numel())]
        return -torch.cat([self._robust(density, part) for part in density.parts(rows)])

    @staticmethod
    def _robust(density: Density, batch: Examples) -> Tensor:
        widths = batch.log_width.clamp_max(0) * batch.counted
        loss = widths - density(batch)
        loss = loss.clamp_max(SURPRISE) + SURPRISE * (loss / SURPRISE).clamp_min(1).log()
        return (loss - (widths + batch.log_jacobian * batch.counted)).sum((1, 2))

    def _runs(self, examples: Examples) -> Tensor:
        """Return the cumulative number (B,) of runs that start before their row's last value."""
        lengths = (examples.seen.amax(2).long() * torch.arange(1, self.points + 1)).amax(1)
        return (lengths + self.burn_in).clamp(1, self.starts).cumsum(0)

    def _cropped(
        self, examples: Examples, runs: Tensor, size: int, generator: torch.Generator
    ) -> Examples:
        """Draw runs of neighbouring points."""
        if self.window == self.points:
            return examples[integers(generator, len(examples), size)]
        chosen = integers(generator, int(runs[-1]), size)
        rows = torch.searchsorted(runs, chosen, right=True)
        start = chosen - pad(runs, [1, 0])[rows] - self.burn_in
        points = start.clamp(0, self.points - self.window)[:, None] + torch.arange(self.window)
        fields = {k: v[rows[:, None], points] for k, v in examples.tensors.items() if v.ndim == 3}
        if examples.places is None:
            fields["places"] = grid_places(self.points)[0, points]
        if self.density.structure.chained:
            # The first points of a run lack their past, so they serve only as that of later ones.
            fields["first"] = points[:, :1]
            known = (points[:, :1] == 0) | (torch.arange(self.window) >= self.burn_in)
            fields["counted"] = fields["counted"] * known[..., None]
        return Examples(**fields, regressors=examples.tensors["regressors"][rows])
