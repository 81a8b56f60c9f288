"""`FieldMasking`: the gaps that a network for fields is trained on."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._random import integers, uniform
from ..network.heads.pixels import field_grid
from ..variables import Batch, Grid, Schema
from ..variables.ordering import field_links
from .masking import MOST_TARGETS, Masking

LIKELIHOOD_TARGETS = 64  # Where all latents are known, and the pixels are all there is to learn.
IN_CHAIN = 0.7  # The share of those examples that pose one link of the chain that draws a field.
BLANK = 0.15  # The share that see no pixel, and so teach where the latents put things.
SAMPLE = 64  # The pixels from which a region's threshold is estimated.


@dataclass(frozen=True)
class FieldMasking(Masking):
    """Hides scattered pixels, whole channels, or regions: blocks, discs, stripes and lines.

    The arguments are those of `Masking`. `stretch` is the share of gaps that are regions.
    """

    whole: float = 0.35
    stretch: float = 0.55
    all_known: float = 0.2

    def split_data(
        self, schema: Schema, examples: Batch, all_known: Tensor, generator: torch.Generator
    ) -> Batch:
        grid, size, all_known = field_grid(schema), len(examples), all_known[..., None]
        style, grain, level, plain = uniform(generator, 4, size, 1, 1)
        share, chance = 1.02 * level**2, uniform(generator, *examples.context.shape)
        hidden = chance < share
        if grid.channels > 1:  # Whole pixels go missing, or whole channels, or single values.
            hidden = hidden[..., :1].where(grain < 0.7, hidden[:, :1].where(grain < 0.85, hidden))
        regions = _regions(grid, share[:, 0], generator)[..., None] | hidden & (grain > 0.8)
        hidden = hidden.where(style > self.stretch, regions) & ((plain > self.whole) | all_known)

        blank = torch.ones(1, *grid.shape, grid.channels, dtype=torch.bool)
        links = field_links(blank).view(1, -1, grid.channels).to(level.device)
        link = links.flatten().sort().values[(level**1.5 * (links.numel() - 1)).long()]
        chain = all_known & (plain < IN_CHAIN)
        hidden = hidden.where(~chain, links >= link) | all_known & (plain > 1 - BLANK)

        target = examples.context & hidden & (~chain | (links == link))
        priority = (uniform(generator, *target.shape) * target).flatten(1)
        best = priority.topk(min(LIKELIHOOD_TARGETS, priority.shape[1])).values
        least = best[:, -1].where(all_known.flatten(), best[:, :MOST_TARGETS][:, -1])
        target &= (priority >= least[:, None]).view_as(target)
        return replace(examples, context=examples.context & ~hidden, target=target)


def _regions(grid: Grid, share: Tensor, generator: torch.Generator) -> Tensor:
    """Return the lowest `share` (B, 1) of the pixels (B, N) of a random landscape."""
    size = len(share)
    style, power, side = uniform(generator, 3, size, 1)
    height = torch.zeros_like(share)
    for length in grid.shape:
        center, weight, rate = uniform(generator, 3, size, 1)
        distance = (torch.arange(length, device=share.device) / length - 1.4 * center + 0.2).abs()
        weight = (2 * weight - 0.3).clamp(1e-3, 1)  # An axis with little weight makes stripes.
        bowl = (weight * distance) ** (1 + 7 * power**2) * (side - 0.3).sign()
        waves = weight * (math.pi * length**rate * distance).cos()
        lines = -((weight * uniform(generator, size, length)) ** 8)
        profile = bowl.where(style < 0.55, waves.where(style < 0.85, lines))
        height = (height[:, :, None] + profile[:, None]).flatten(1)
    sample = height.gather(1, integers(generator, height.shape[1], size, SAMPLE)).sort().values
    return height <= sample.gather(1, (share * SAMPLE).long().clamp_max(SAMPLE - 1))
