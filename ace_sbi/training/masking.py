"""`Masking`: the random split of training examples into context and targets."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._random import uniform
from ..network.defaults import MOST_PATCHES
from ..network.masks import true_rows
from ..network.tokens import take
from ..variables import BINS, Batch, Schema
from .histograms import draw_histograms

MOST_TARGETS = 16  # Where a target costs a token of its own, more teach too little for their price.


@dataclass(frozen=True)
class Masking:
    """The shares of training examples that pose each kind of question.

    The other examples hide all their latents, and a random share of their data. Any callable
    with the signature of `__call__` can take its place in a task.

    Args:
        whole: No data are hidden.
        stretch: The hidden data are neighbours, as in a forecast, or lie far from one location.
        all_known: All latents are given, so that only data are predicted.
        some_known: Some latents are given.
        histograms: Latents carry histogram priors.

    Example:
        >>> mostly_whole = Masking(whole=0.7)
    """

    whole: float = 0.1
    stretch: float = 0.15
    all_known: float = 0.12
    some_known: float = 0.05
    histograms: float = 0.12

    def __call__(self, schema: Schema, examples: Batch, generator: torch.Generator) -> Batch:
        """Return a batch of examples with its context, targets and histogram priors drawn."""
        batch, all_known = self.split_latents(schema, examples, generator)
        return self.split_data(schema, batch, all_known, generator)

    def split_latents(
        self, schema: Schema, examples: Batch, generator: torch.Generator
    ) -> tuple[Batch, Tensor]:
        """Return the batch with known latents and histograms, and which rows (B, 1) know all."""
        size, count = examples.latents.shape
        role, share = uniform(generator, 2, size, 1)
        chance = uniform(generator, size, count)
        all_known = role < self.all_known
        known = all_known | (role < self.all_known + self.some_known) & (chance < share)
        known &= ~examples.latents.isnan()

        informed = (role > 1 - self.histograms) & (chance < 0.8)
        for i in (i for i, latent in enumerate(schema.latents) if latent.num_classes):
            informed[:, i] = False
        rows = true_rows(informed)
        drawn = draw_histograms(examples.latents.flatten()[rows], generator)
        histograms = drawn.new_full((size * count, BINS), 1 / BINS).index_copy_(0, rows, drawn)
        histograms = histograms.view(size, count, BINS).masked_fill_(~informed[..., None], 1 / BINS)
        return replace(examples, latent_context=known, histograms=histograms), all_known

    def split_data(
        self, schema: Schema, examples: Batch, all_known: Tensor, generator: torch.Generator
    ) -> Batch:
        """Return the batch with some of its values moved from the context to the targets."""
        hidden = self._hidden(schema, examples, all_known[..., None], generator)
        context, target = examples.context & ~hidden, examples.context & hidden
        if target.shape[1] > (MOST_PATCHES if schema.layout.ordered else MOST_TARGETS):
            priority = uniform(generator, *target.shape[:2]) * target.any(-1)
            target &= (priority >= priority.topk(MOST_TARGETS).values[:, -1:])[..., None]
        return replace(examples, context=context, target=target)

    def _hidden(
        self, schema: Schema, examples: Batch, all_known: Tensor, generator: torch.Generator
    ) -> Tensor:
        size, tokens, values = shape = examples.context.shape
        layout, points = schema.layout, tokens * values // schema.layout.channels
        style, grain, level, start = uniform(generator, 4, size, 1, 1)
        # Data are drawn given the latents, starting from none. Latents are inferred from many.
        share = torch.where(all_known, 1.4 * level, 1.02 * level**1.3)
        if layout.independent:
            # One, ten and a hundred trials are equally different questions.
            share = share.where(start < 0.5, 1 - points**-level)

        chance = uniform(generator, size, points, layout.channels)
        if layout.channels > 1:  # Whole points go missing, or whole channels, or single values.
            chance = chance[..., :1].where(grain < 0.5, chance[:, :1].where(grain < 0.6, chance))
        hidden = chance < share
        if layout.ordered:
            place = torch.arange(points, device=chance.device)[:, None] / points
            start = (2 * start - 0.5).clamp(0, 1) * (1 - share)
            hidden = hidden.where(
                style < 1 - self.stretch, (start <= place) & (place < start + share)
            )
        elif examples.locations is not None and layout.location_size:
            # Only the points near one of them stay, as in a narrower design than was simulated.
            center = take(examples.locations, (start[:, 0] * points).long())
            distance = (examples.locations - center).norm(dim=-1, keepdim=True)
            kept = ((1 - share[:, 0]) * points).long().clamp(0, points - 1)
            far = distance > take(distance.sort(1).values, kept)
            hidden = hidden.where(style < 1 - self.stretch, far)
        return hidden.reshape(shape) & ((style > self.whole) | all_known)
