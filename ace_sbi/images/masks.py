"""The random split of training images and their labels into context and targets."""

from dataclasses import replace

import torch
from torch import Tensor

from .._random import uniform
from ..variables import Batch, Schema

WHOLE, REGIONS = 0.04, 0.25  # The shares of images with nothing hidden, and with a hidden region.
ALL_LABELS, SOME_LABELS = 0.25, 0.1
MOST_TARGETS = 500


def mask_images(schema: Schema, examples: Batch, generator: torch.Generator) -> Batch:
    """Take the place of `Masking` for images, whose gaps are regions as well as scattered."""
    shape = schema.layout.join(examples.context[..., None]).shape[:-1]
    mask = _pixel_context(shape, generator)
    shown, begun = map(schema.cut_mask, (mask, mask.any(-1, True).expand_as(mask)))
    known = (
        _label_context(len(examples), len(schema.latents), generator) & ~examples.latents.isnan()
    )
    # Neighbours teach nearly the same, so a sample of the hidden values is enough.
    hidden = examples.context & ~shown
    most = max(MOST_TARGETS, hidden[0].numel() // 8)
    sampled = uniform(generator, *hidden.shape) * hidden.sum((1, 2), True) < most
    target = hidden & (sampled | begun)  # Pixels with some channels shown are rare.
    return replace(examples, latent_context=known, context=examples.context & shown, target=target)


def _pixel_context(shape: torch.Size, generator: torch.Generator) -> Tensor:
    """Draw masks (B, H, W, C): scattered pixels, and perhaps all on one side of a box's edge."""
    count, height, width, channels = shape
    level, style, inverted, lag = uniform(generator, 4, count, 1, 1, 1)
    share = level ** torch.where(style < REGIONS, 4.0, 2.0) - 0.001
    # While an image is being drawn, some pixels have only their first channels.
    lag = (lag - 0.5).clamp_min(0) * 0.2 * level * torch.arange(channels)
    scattered = uniform(generator, count, height, width, 1) + lag < share

    box = _span(count, height, generator)[:, :, None] & _span(count, width, generator)[:, None]
    region = (box[..., None] ^ (inverted < 0.7)) & (style < REGIONS)
    return scattered | region | (style > 1 - WHOLE)


def _label_context(count: int, labels: int, generator: torch.Generator) -> Tensor:
    """Draw which labels (B, L) are given."""
    role, share = uniform(generator, 2, count, 1)
    some = (role < ALL_LABELS + SOME_LABELS * min(3, labels)) & (labels > 1)
    return (role < ALL_LABELS) | some & (uniform(generator, count, labels) < share.square())


def _span(count: int, size: int, generator: torch.Generator) -> Tensor:
    """Draw stretches (B, size) of an axis: all of it, one end, or a part within."""
    length, start = uniform(generator, 2, count, 1)
    length = (0.2 + length).where(length < 0.6, 1.0)
    start = (2 * start - 0.5).clamp(0, 1) * (1 - length)
    place = (torch.arange(size) + 0.5) / size
    return (start <= place) & (place <= start + length)
