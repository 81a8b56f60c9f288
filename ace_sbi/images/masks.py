"""Which pixels and labels the network sees in training."""

import torch
from torch import Tensor

from .._random import uniform

WHOLE, REGIONS = 0.04, 0.25  # The shares of images with nothing hidden, and with a hidden region.
ALL_LABELS, SOME_LABELS = 0.25, 0.1


def draw_seen(shape: torch.Size, generator: torch.Generator) -> Tensor:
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


def draw_known(count: int, labels: int, generator: torch.Generator) -> Tensor:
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
