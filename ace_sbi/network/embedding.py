"""From latents, histograms and data to tokens."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, silu

from ..variables import BINS, Batch, Grid, Points, Schema
from .architecture import Architecture
from .shortcuts import any_true

MOST_LEARNED_PLACES = 256
OVERVIEW_GAIN = 0.3  # Every value moves every token, so at the full rate the tokens jitter.


class LatentValues(nn.Module):
    """Each latent's own line for its continuous value, or its own vector for each class."""

    discrete: Tensor
    first_row: Tensor

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        classes = torch.tensor([latent.num_classes for latent in schema.latents]).long()
        rows = classes.clamp_min(1)
        self.register_buffer("discrete", classes > 0, persistent=False)
        self.register_buffer("first_row", rows.cumsum(0) - rows, persistent=False)
        self.slope = nn.Parameter(0.5 * torch.randn(len(classes), width))
        self.table = nn.Parameter(0.5 * torch.randn(int(rows.sum()), width))

    def forward(self, z: Tensor) -> Tensor:
        """Embed values (B, L) as (B, L, width)."""
        rows = self.first_row + (z * self.discrete).long()
        vectors = embedding(rows, self.table)  # The gradient of plain indexing is not repeatable.
        return torch.addcmul(vectors, self.slope, (z * ~self.discrete)[..., None])


class LatentEmbedding(nn.Module):
    """One token for each latent: its identity, plus its value, its histogram or nothing."""

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        width, clues = architecture.width, architecture.clues
        self.identity = nn.Parameter(0.5 * torch.randn(len(schema.latents), width))
        self.value = LatentValues(schema, width)
        # Without biases a flat histogram adds nothing, so it need not be computed.
        self.histogram = nn.Sequential(
            nn.Linear(BINS, width, bias=False), nn.SiLU(), nn.Linear(width, width, bias=False)
        )
        self.clues = nn.Linear(clues, width, bias=False) if clues else None
        self.overview = None
        if architecture.overview and isinstance(layout := schema.layout, Grid):
            values = math.prod(layout.counts) * layout.token_size
            self.overview = nn.Linear(values, self.identity.numel(), bias=False)
            nn.init.zeros_(self.overview.weight)

    def forward(self, batch: Batch) -> Tensor:
        """Return tokens (B, L, width)."""
        tokens = self.identity.expand(len(batch), -1, -1)
        if any_true(batch.known):
            values = self.value(batch.latents.where(batch.known, 0.0))
            tokens = tokens + values * batch.known[..., None]
        if self.overview is not None:
            view = self.overview((batch.features[..., 0] * batch.seen).flatten(1))
            tokens = tokens + OVERVIEW_GAIN * view.view_as(tokens)
        if self.clues is not None:
            tokens = tokens + self.clues(batch.clues)
        if batch.histograms is not None:
            tokens = tokens + self.histogram((batch.histograms * BINS).sqrt() - 1)
        return tokens


class DataEmbedding(nn.Module):
    """One token for each patch or point: its seen values, read in the light of its location."""

    waves: Tensor | None
    frequencies: Tensor
    windows: Tensor | None

    def __init__(self, layout: Grid | Points, architecture: Architecture) -> None:
        super().__init__()
        width, waves, halo = architecture.width, architecture.frequencies, architecture.halo
        centers = layout.centers() if isinstance(layout, Grid) else None
        frequencies = math.pi / 2 * torch.arange(1, waves + 1)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.register_buffer("waves", None if centers is None else self._waves(centers), False)
        windows = layout.windows(halo) if halo and isinstance(layout, Grid) else None
        self.register_buffer("windows", windows, persistent=False)
        read = layout.token_size if windows is None else windows.shape[1]
        self.values = nn.Linear(3 * read, width)
        self.mix = nn.Linear(width, width)
        self.location = nn.Linear(1 + (1 + 2 * waves) * layout.location_size, 3 * width)
        nn.init.zeros_(self.location.weight[:width])
        nn.init.zeros_(self.location.bias)
        # Neighbours in a short vector may be unrelated statistics, so each place learns its own.
        places = 1 if centers is None or len(centers) > MOST_LEARNED_PLACES else len(centers)
        self.places = nn.Parameter(0.1 * torch.randn(places, 3 * width))

    def forward(self, batch: Batch) -> Tensor:
        """Return tokens (B, N, width)."""
        waves = self.waves if batch.locations is None else self._waves(batch.locations)
        gain, inner, outer = (self.location(waves) + self.places).chunk(3, -1)
        seen = batch.seen[..., None]
        values = torch.cat([batch.features * seen, ~seen], -1)
        if self.windows is not None:
            entries = (3 * self.windows[..., None] + torch.arange(3, device=seen.device)).flatten()
            values = pad(values.flatten(1), (3, 0)).index_select(1, entries)
        values = self.values(values.view(*seen.shape[:2], self.values.in_features)) * (1 + gain)
        return values + outer + self.mix(silu(values + inner))

    def _waves(self, locations: Tensor) -> Tensor:
        angles = (locations[..., None] * self.frequencies).flatten(-2)
        one = locations.new_ones(*locations.shape[:-1], 1)
        return torch.cat([one, locations, angles.sin(), angles.cos()], -1)
