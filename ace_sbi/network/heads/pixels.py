"""`PixelHead`: the distribution of a pixel, given the latents and the pixels around it."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from ...variables import Batch, Grid, Schema
from ..architecture import Architecture, Part
from ..distributions import Mixture
from ..masks import clear_wrapped, true_rows
from ..tokens import Tokens
from .data import DataHead
from .mixture import MixtureLayer

WIDTH = 64
OCTAVES = 5  # The farthest neighbours are 16 pixels away.


class PixelHead(DataHead):
    """Predicts a pixel as a weighted sum of its neighbours, near and far, plus noise.

    A small perceptron sets the weights and the noise from the neighbours, the place and the
    latents. It runs on target pixels alone, and sends no gradient into the transformer.

    Args:
        schema, architecture, periodic: As for `FieldEmbedding`, whose filled field it reads.
    """

    neighbours: Tensor
    places: Tensor
    ends: Tensor

    def __init__(
        self, schema: Schema, architecture: Architecture, periodic: Sequence[bool] | None = None
    ) -> None:
        Part.__init__(self, schema, architecture)
        grid, latents = field_grid(schema), len(schema.latents)
        axes, centers = len(grid.shape), grid.centers()
        angles = (centers[..., None] * math.pi * centers.new_tensor([0.5, 1, 2, 4])).flatten(1)
        self.register_buffer("places", torch.cat([centers, angles.sin(), angles.cos()], 1), False)
        neighbours = _neighbours(grid.shape, periodic or [False] * axes) * grid.channels
        self.register_buffer("neighbours", neighbours, persistent=False)
        knots = schema.scale.knots
        self.register_buffer("ends", torch.stack([knots[:, 0] - 1, knots[:, -1] + 1]), False)
        self.ring = 3**axes - 1
        self.nearest = 2 * axes if grid.channels > 1 else 0  # These are read in every channel.
        count = neighbours.shape[1] + self.nearest * grid.channels

        self.read_latents = nn.Linear(latents * (3 + self.width), WIDTH)
        self.modulate = nn.Linear(WIDTH, 4 * WIDTH)
        self.read_place = nn.Linear(self.places.shape[1], WIDTH, bias=False)
        self.read = nn.Linear(2 * count + 1 + 3 * grid.channels, WIDTH)
        self.hidden = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.mixture = MixtureLayer(WIDTH, architecture.data_components)
        self.log_scale = nn.Linear(WIDTH, 1)
        self.weights = nn.Linear(WIDTH, count, bias=False)
        nn.init.zeros_(self.weights.weight)

    def forward(self, outputs: Tensor, tokens: Tokens, batch: Batch) -> tuple[Mixture, Tensor]:
        assert batch.target is not None
        assert tokens.skip is not None
        index, filled = true_rows(batch.target), tokens.skip.flatten()
        differences, inputs = self._surroundings(filled, batch.context, index)
        field = index // batch.context[0].numel()
        gain, first, *shifts = self._conditioning(outputs, batch).index_select(0, field).chunk(4, 1)
        place = self.read_place(self.places[index // self.ends.shape[1] % len(self.places)])
        hidden = silu(self.read(inputs) + first + (1 + gain) * place)
        for layer, shift in zip(self.hidden, shifts, strict=True):
            hidden = hidden + silu(layer(hidden) + shift)

        mean = filled[index] + 0.1 * (self.weights(hidden) * differences).sum(1)
        mean = mean.clamp(*self.ends[:, index % self.ends.shape[1]])
        squash = (mean.detach() / 3).clamp(-3, 3).cosh().log()  # Steps in z shrink in its tails.
        log_scale = (self.log_scale(hidden)[:, 0] - 0.5 - squash).clamp(-9, 1)
        # Components stay close together, since one wild draw would spread to its neighbours.
        logits, offsets, ratios = self.mixture(hidden).T.chunk(3)
        means = mean + 2 * (offsets / 2).tanh() * log_scale.exp()
        return Mixture(torch.cat([logits, means, log_scale + 0.7 * (ratios + 0.7).tanh()])), index

    def _conditioning(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return a gain on the place and each layer's shift, from the latents or their tokens."""
        known = batch.latent_context
        z = batch.latents.where(known, 0.0)
        inferred = outputs[:, : known.shape[1]].detach().flatten(1) * ~known.all(1, keepdim=True)
        state = self.read_latents(torch.cat([z, 2 * (z / 2**0.5).erf(), known, 0.3 * inferred], 1))
        return self.modulate(silu(state)) + state.repeat(1, 4)

    def _surroundings(
        self, filled: Tensor, context: Tensor, index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return how the neighbours differ from the values at `index`, and the head's inputs."""
        (_, pixels, channels), seen = context.shape, context.flatten().float()
        pixel, channel = index // channels % pixels, index % channels
        steps = self.neighbours.index_select(0, pixel)
        here = (index - channel)[:, None] + torch.arange(channels, device=index.device)
        around = index[:, None] + steps
        differences, marks = filled.take(around) - filled[index, None], seen.take(around)
        if self.nearest:
            others = here[..., None] + steps[:, None, : self.nearest]
            across = filled.take(others) - filled[here, None]
            differences = torch.cat([differences, across.flatten(1)], 1)
            marks = torch.cat([marks, seen.take(others).flatten(1)], 1)
        squares = differences.square()
        size = (squares[:, : self.ring].mean(1) + squares.mean(1) / 20 + 1e-8).sqrt()[:, None]
        local = differences / (size + differences.abs()), marks, size.log() / 3
        own = filled[here], seen[here], one_hot(channel, channels)
        return differences, torch.cat([*local, *own], 1)


def field_grid(schema: Schema) -> Grid:
    """Return the schema's layout, or raise unless it is that of a field."""
    grid = schema.layout
    if not isinstance(grid, Grid) or grid.patch not in ((1, 1), (1, 1, 1)):
        raise ValueError(
            "The parts for fields need a `Grid` of 2 or 3 axes, with patches of one pixel. "
            "`ACE(prior, spatial_dims=2)` declares one."
        )
    return grid


def _neighbours(shape: tuple[int, ...], periodic: Sequence[bool]) -> Tensor:
    """Return the flat steps (pixels, S) to neighbours, the nearest first, and 0 past an edge."""
    ring = sorted(product((-1, 0, 1), repeat=len(shape)), key=lambda s: sum(map(abs, s)))[1:]
    octaves = range(min(OCTAVES, (max(shape) - 1).bit_length()))
    offsets = [tuple(2**octave * s for s in step) for octave in octaves for step in ring]
    if len(shape) == 2:  # A knight's moves complete the square of five by five.
        offsets += [s for s in product((-2, -1, 1, 2), repeat=2) if abs(s[0]) != abs(s[1])]
    index, axes = torch.arange(math.prod(shape), dtype=torch.int32).view(shape), range(len(shape))
    steps = [clear_wrapped(index.roll(s, tuple(axes)) - index, s, periodic) for s in offsets]
    return torch.stack(steps, -1).flatten(0, -2)
