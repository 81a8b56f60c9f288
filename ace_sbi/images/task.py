"""`ImageTask`: labelled images as a task for the trainer."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .._random import generator_for
from ..network import Architecture, Mixture
from ..network.embeddings import PatchEmbedding
from ..network.heads import TiedChannelsHead
from ..training import LogLoss, NetworkSource, Settings
from ..variables import Batch, Data, Grid, Kind, Latent, Scale, Schema
from .masks import mask_images
from .pixels import WHITE, Pixels

USUAL_TOKENS, LARGEST_PATCH = 64, 8
MOST_STEPS, MANY_VALUES = 14_000, 6_000_000
USUAL_VALUES = 16  # In a token. More need a wider network, and steadier gradients.
MOST_HELD_OUT = 1000
STEADY_SCALE = 0.5


@dataclass(frozen=True)
class SteadyLoss(LogLoss):
    """Shrinks the gradients of narrow components' means, which would drown out all the others."""

    def data_loss(self, prediction: Mixture, index: Tensor, batch: Batch) -> Tensor:
        logits, loc, log_scale = prediction.logits, prediction.loc, prediction.log_scale
        shares = (log_scale.detach().exp() / STEADY_SCALE).clamp_max(1)
        steadied = Mixture(torch.cat([logits, loc.detach().lerp(loc, shares), log_scale]))
        return super().data_loss(steadied, index, batch)


class ImageTask(NetworkSource):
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
            embedding=partial(PatchEmbedding, halo=min(2, layout.patch[0] // 2)),
            data_head=TiedChannelsHead if crowded and channels > 1 else None,
        )
        criterion = SteadyLoss if crowded or channels > 1 else LogLoss
        self.criterion = criterion(data_weight=6 / max(1, len(latents)) ** 0.5)
        steps = default_steps(pixels.levels.numel())
        self.settings = Settings(
            steps=steps,
            batch_size=max(4, round((36 if crowded else 64) * shrink)),
            learning_rate=4e-3,
            weight_decay=0.02,
            check_every=max(100, steps // 20),
            mixed_precision=True,
        )

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return a training batch."""
        chosen = torch.randint(len(self.training_rows), (size,), generator=generator)
        return self._masked(self.training_rows[chosen], generator)

    def validation(self) -> Batch:
        """Return the held-out images. If they are few, each comes under several masks."""
        repeats = max(1, 4 * self.settings.batch_size // len(self.validation_rows))
        return self._masked(self.validation_rows.repeat(repeats), generator_for(0))

    def _masked(self, rows: Tensor, generator: torch.Generator) -> Batch:
        data = Data(self.pixels.values(rows), latents=self.labels[rows])
        return mask_images(self.schema, data.encode_examples(self.schema), generator)


def default_steps(count: int) -> int:
    """Return how long to train on this many values. Few are soon learnt by heart."""
    return max(500, round(MOST_STEPS * min(1, count / MANY_VALUES) ** 0.4))


def _layout(height: int, width: int, channels: int) -> Grid:
    """Return the smallest square patches that make no more tokens than usual."""
    sides = range(2, LARGEST_PATCH + 1)
    grids = [Grid((height, width), (side, side), channels) for side in sides]
    return next((grid for grid in grids if math.prod(grid.counts) <= USUAL_TOKENS), grids[-1])
