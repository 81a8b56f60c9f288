"""Which axes of simulated data are places, and which is that of the channels."""

import torch
from torch import Tensor

from ..._warnings import warn

MOST_SIDE, MOST_FIELD_CHANNELS = 1024, 32
SMALLEST_IMAGE = 8
MANY_CHANNELS = 16
SAMPLE = 2**20


def has_channels_first(shape: tuple[int, ...], spatial_dims: int) -> bool:
    """Tell whether one field is (C, H, W), as torch holds images, and not (H, W, C)."""
    first, *rest = shape
    if spatial_dims < 2 or len(rest) != spatial_dims:
        return False
    return first < min(rest) and (2 * first <= rest[-1] or len(set(rest)) == 1)


def check_field(sides: tuple[int, ...], channels: int) -> None:
    """Raise if a field's shape is beyond the limits."""
    if min(sides) < 2 or max(sides) > MOST_SIDE or channels > MOST_FIELD_CHANNELS:
        raise ValueError(
            f"x is read as fields of shape {sides} with {channels} channels, but ACE takes sides "
            f"from 2 to {MOST_SIDE:,}, and at most {MOST_FIELD_CHANNELS} channels. Crop or bin the "
            "fields, put their channels last, or give another `spatial_dims`: 1 for series, 2 for "
            "images, 3 for volumes."
        )


def guess_spatial_dims(x: Tensor) -> int:
    """Return 2 if undeclared data (N, T, C) are plainly images, and else 1. Warn if they may be."""
    if x.ndim != 3 or min(x.shape[1:]) < SMALLEST_IMAGE:
        return 1
    square, smooth = x.shape[1] == x.shape[2], _channels_are_neighbours(x)
    if smooth and (square or x.shape[2] >= MANY_CHANNELS) and max(x.shape[1:]) <= MOST_SIDE:
        warn(
            f"x has shape {tuple(x.shape)}, and neighbours along its last axis are correlated, so "
            "it is read as images. Say so with `ACE(prior, spatial_dims=2)`, or pass "
            "`spatial_dims=1` for series with that many channels."
        )
        return 2
    if smooth or square:
        warn(
            f"x has shape {tuple(x.shape)}, and is read as series with {x.shape[2]} channels. Say "
            "so with `ACE(prior, spatial_dims=1)`, or pass `spatial_dims=2` if they are images, "
            "whose posterior would otherwise be poor."
        )
    return 1


def _channels_are_neighbours(x: Tensor) -> bool:
    """Tell whether most channels are clearly more correlated with the next than with a far one."""
    x = x[: max(32, SAMPLE // x[0].numel())]
    signs = (x - x.nanmedian(0).values).sign().nan_to_num()
    signs = signs - signs.mean(0)
    signs = signs / (signs.square().mean((0, 1)).sqrt() + 1e-12)
    excess = (signs * (signs.roll(1, 2) - signs.roll(x.shape[2] // 2, 2))).mean(1)[:, 1:]
    # Simulations are independent, so their scatter gives the standard error.
    error = excess.mean(1).std() / len(x) ** 0.5 if len(x) > 1 else torch.inf
    return bool(excess.mean(0).median() > 5 * error)
