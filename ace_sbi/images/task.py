"""Labelled images as a task for the trainer."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .._random import generator_for, uniform
from ..network import Architecture
from ..training import Settings
from ..variables import Batch, Grid, Kind, Latent, Scale, Schema
from .masks import draw_known, draw_seen
from .pixels import WHITE, Pixels

USUAL_TOKENS, LARGEST_PATCH = 64, 8
MOST_STEPS, MANY_VALUES = 14_000, 6_000_000
USUAL_VALUES = 16  # In a token. More need a wider network, and steadier gradients.
MOST_HELD_OUT, MOST_ASKED = 1000, 500


class ImageTask:
    """Draws masked batches from most of the images, and validates on the rest."""

    def __init__(
        self, pixels: Pixels, latents: tuple[Latent, ...], labels: Tensor, components: int
    ) -> None:
        self.pixels, self.labels, self.stored = pixels, labels, (pixels.levels, labels)
        count, height, width, channels = pixels.levels.shape
        layout = _layout(height, width, channels)
        shrink = USUAL_TOKENS / max(USUAL_TOKENS, math.prod(layout.counts))
        rows = torch.randperm(count, generator=generator_for(0))
        held_out = max(1, min(count // 20, round(MOST_HELD_OUT * shrink)))
        self.validation_rows, self.training_rows = rows[:held_out], rows[held_out:]

        typical = pixels.values(rows[: max(8, 2**18 // (height * width))]).view(-1, channels)
        # Every level needs its place on the scale, even if these images lack it.
        typical = torch.cat([typical, torch.arange(WHITE + 1.0).expand(channels, -1).T])
        scale = Scale.fit(typical, [Kind.lattice(0, WHITE)] * channels)
        self.schema = Schema(latents, layout, scale)
        crowded = layout.token_size > USUAL_VALUES
        self.architecture = Architecture(
            width=128 if crowded else 96,
            layers=4,
            heads=4 if crowded else 3,
            data_components=components,
            halo=min(2, layout.patch[0] // 2),
            tied_channels=crowded and channels > 1,
        )
        steps = default_steps(pixels.levels.numel())
        self.settings = Settings(
            steps=steps,
            batch_size=max(4, round((36 if crowded else 64) * shrink)),
            steady_below=0.5 if crowded or channels > 1 else 0.0,
            learning_rate=4e-3,
            weight_decay=0.02,
            check_every=max(100, steps // 20),
            data_weight=6 / max(1, len(latents)) ** 0.5,
            mixed_precision=True,
        )

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return a training batch."""
        chosen = torch.randint(len(self.training_rows), (size,), generator=generator)
        return self._pose(self.training_rows[chosen], generator)

    def validation(self) -> Batch:
        """Return the held-out images. If they are few, each comes under several masks."""
        repeats = max(1, 4 * self.settings.batch_size // len(self.validation_rows))
        return self._pose(self.validation_rows.repeat(repeats), generator_for(0))

    def _pose(self, rows: Tensor, generator: torch.Generator) -> Batch:
        x = self.pixels.values(rows)
        batch = self.schema.examples(self.labels[rows], x)
        mask = draw_seen(x.shape, generator)
        shown, begun = map(self.schema.cut_mask, (mask, mask.any(-1, True).expand_as(mask)))
        known = draw_known(len(rows), len(self.schema.latents), generator) & ~batch.latents.isnan()
        # Neighbours teach nearly the same, so a sample of the hidden values is enough.
        hidden = batch.seen & ~shown
        most = max(MOST_ASKED, hidden[0].numel() // 8)
        asked = uniform(generator, *hidden.shape) * hidden.sum((1, 2), True) < most
        asked = hidden & (asked | begun)  # Pixels with some channels seen are rare.
        return replace(batch, known=known, seen=batch.seen & shown, asked=asked)


def default_steps(count: int) -> int:
    """Return how long to train on this many values. Few are soon learnt by heart."""
    return max(500, round(MOST_STEPS * min(1, count / MANY_VALUES) ** 0.4))


def _layout(height: int, width: int, channels: int) -> Grid:
    """Return the smallest square patches that make no more tokens than usual."""
    sides = range(2, LARGEST_PATCH + 1)
    grids = [Grid((height, width), (side, side), channels) for side in sides]
    return next((grid for grid in grids if math.prod(grid.counts) <= USUAL_TOKENS), grids[-1])
