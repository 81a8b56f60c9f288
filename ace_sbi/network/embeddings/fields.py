"""`FieldEmbedding`: the embedding of images and volumes, in which any pixels may be hidden."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu
from torch.special import ndtr, ndtri

from ...variables import Batch, Data, Schema
from ..architecture import Architecture
from ..heads import PixelHead
from ..heads.pixels import field_grid
from ..masks import true_rows
from ..tokens import Tokens
from .base import Embedding
from .field_statistics import TINY, FieldStatistics
from .regression import stepwise_regression

TOKENS, FILTERS, LEVELS = 3, 12, 4
# Inputs that no regression vouches for are overfitted, unless their weights are learnt slowly.
UNSELECTED_GAIN, LEARNED_GAIN = 0.1, 0.3


class FieldEmbedding(Embedding):
    """Reads a field through fixed statistics, regressions on them, and a convolutional pyramid.

    The statistics are informative from the first step, which saves most of the simulations that
    learned filters need. The pyramid learns what they leave out.

    Args:
        schema, architecture: As for any `Embedding`. The layout is a `Grid` of 2 or 3 axes, with
            patches of one pixel.
        periodic: Whether each axis wraps around. By default none does.
    """

    data_head = PixelHead
    center: Tensor
    spread: Tensor
    gain: Tensor
    regression: Tensor

    def __init__(
        self, schema: Schema, architecture: Architecture, periodic: Sequence[bool] | None = None
    ) -> None:
        super().__init__(schema, architecture)
        grid, latents = field_grid(schema), len(schema.latents)
        self.statistics = FieldStatistics(grid.shape, periodic or [False] * len(grid.shape)).float()
        blank = torch.zeros(1, grid.channels, *grid.shape, dtype=torch.float32)
        count = self.statistics(blank, blank, blank).shape[1]
        self.register_buffer("center", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        self.register_buffer("gain", torch.ones(count))
        self.register_buffer("regression", torch.zeros(count + 1, latents, 2, 3))

        convolution = nn.Conv2d if len(grid.shape) == 2 else nn.Conv3d
        sizes = [3 * grid.channels] + [FILTERS] * (LEVELS - 1)
        self.pyramid = nn.ModuleList(convolution(size, FILTERS, 3, 2, 1) for size in sizes)
        inputs = count + FILTERS * LEVELS + 4 * grid.channels + 8 * latents
        self.read = nn.Linear(inputs, TOKENS * self.width)
        self.to_latents = nn.Parameter(0.2 * torch.randn(latents, 8, self.width))

    @torch.no_grad()
    def initialize(self, whole: Iterable[Batch], masked: Iterable[Batch]) -> None:
        """Fit the statistics' scales and the regressions, before training.

        Args:
            whole: Batches of training examples, as they were simulated.
            masked: The same with gaps, for which other statistics are the reliable ones.
        """
        sets = []
        for batches in (whole, masked):
            pairs = [(self.statistics(*self._fields(batch)), batch.latents) for batch in batches]
            sets.append([torch.cat(parts) for parts in zip(*pairs, strict=True)])
        both = torch.cat([statistics for statistics, _ in sets])
        low, self.center, high = both.quantile(both.new_tensor([0.05, 0.5, 0.95]), 0)
        self.spread = (high - low) / 3 + 1e-3
        self.gain.fill_(UNSELECTED_GAIN)
        classes = torch.tensor([latent.num_classes for latent in self.schema.latents])
        for i, (statistics, latents) in enumerate(sets):
            # A statistic may be linear in a latent's quantile or its score, or ignore its sign.
            level = ndtr(latents).where(classes == 0, (latents + 0.5) / classes)
            targets = torch.stack([level, ndtri(level).clamp(-5, 5), (math.tau * level).cos()], -1)
            weights, used = stepwise_regression(self._standardize(statistics), targets.flatten(1))
            self.regression[:, :, i] = weights.unflatten(1, (-1, 3))
            self.gain[used[:-1]] = 1

    def forward(self, batch: Batch) -> Tokens:
        unknown = ~batch.latent_context.all(1)  # With every latent known, only `skip` is read.
        tokens = batch.features.new_zeros(len(batch), TOKENS + len(self.schema.latents), self.width)
        if len(rows := true_rows(unknown)):
            read = self._tokens(*self._fields(batch, rows))
            tokens = tokens.index_copy(0, rows, read) * unknown[:, None, None]
        skip = None
        if batch.target is not None:
            z, seen = (self._spatial(part) for part in (batch.features[..., 0], batch.context))
            skip = self.statistics.fill(z, seen).flatten(2).mT
        return Tokens(tokens[:, :TOKENS], tokens[:, TOKENS:], skip=skip)

    def cost(self, data: Data) -> int:
        return data.x[:1].numel() // 6

    def _spatial(self, values: Tensor) -> Tensor:
        """Rearrange (..., B, pixels, C) as (..., B, C, *shape)."""
        return values.mT.contiguous().float().unflatten(-1, self.statistics.shape)

    def _fields(self, batch: Batch, rows: Tensor | slice = slice(None)) -> tuple[Tensor, ...]:
        """Return the values and their normal scores, both with gaps filled, and the mask."""
        z, scores = batch.features[rows].unbind(-1)
        linear = 3 * (z / 3).sinh()  # The squashed tails of z would mix up the spectrum.
        seen = self._spatial(batch.context[rows])
        return *self.statistics.fill(self._spatial(torch.stack([linear, scores])), seen), seen

    def _standardize(self, statistics: Tensor) -> Tensor:
        """Return z-scores, and a last column of ones."""
        return pad(((statistics - self.center) / self.spread).clamp(-8, 8), (0, 1), value=1.0)

    def _estimates(self, statistics: Tensor) -> Tensor:
        """Return what the regressions make of each latent, (B, L, 8)."""
        level, score, bend = torch.tensordot(statistics, self.regression, 1).unbind(-1)
        inside = (1 + (level**2 + 1e-4).sqrt() - ((1 - level) ** 2 + 1e-4).sqrt()) / 2
        parts = 3.5 * (level - 0.5), ndtri(inside.clamp(1e-3, 1 - 1e-3)), score, bend
        return torch.cat(parts, -1).clamp(-6, 6)

    def _tokens(self, x: Tensor, scores: Tensor, seen: Tensor) -> Tensor:
        """Return the context's tokens, followed by what is added to those of the latents."""
        statistics = self._standardize(self.statistics(x, scores, seen))
        estimates, axes = self._estimates(statistics), tuple(range(2, x.ndim))
        inputs = [statistics[:, :-1] * self.gain, estimates.flatten(1), self.statistics.gaps(seen)]
        x = x - x.mean(axes, keepdim=True)
        x = x * (x.square().mean(axes, keepdim=True) + TINY).rsqrt()
        # Convolutions with few channels are faster when those lie last in memory.
        maps = torch.cat([part.movedim(1, -1) for part in (x, scores, 1 - seen)], -1).movedim(-1, 1)
        for layer in self.pyramid:
            maps = silu(layer(maps))
            inputs.append(LEARNED_GAIN * maps.mean(axes))
        context = self.read(torch.cat(inputs, 1)).unflatten(1, (TOKENS, -1))
        return torch.cat([context, torch.einsum("blf,lfw->blw", estimates, self.to_latents)], 1)
