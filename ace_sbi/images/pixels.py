"""Reads a user's images and masks into levels of 0..255 and flags."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from .._arrays import as_array, holds_integers

WHITE = 255
LARGEST_SIDE = 256
ROUNDING = 1e-3  # Floats may leave 0..1 by this much.


@dataclass(frozen=True)
class Pixels:
    """Levels (N, H, W, C) in uint8, which of them were observed, and the shape they came in."""

    levels: Tensor
    observed: Tensor
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.levels)

    def values(self, rows: slice | Tensor) -> Tensor:
        """Return some images in float64, with NaN where they were not observed."""
        return self.levels[rows].double().where(self.observed[rows], torch.nan)


def read_pixels(images: Any, observed: Any = None, size: tuple[int, ...] | None = None) -> Pixels:
    """Check images, which must have the size (H, W, C) if one is given. NaN is not observed."""
    images = _without_pil(images)
    if not hasattr(images, "__len__") or getattr(images, "ndim", 1) == 0:
        raise TypeError(f"images must be an array or a list of images, not {images!r}.")
    shape = len(images), *as_array(images[:1], "images").shape[1:]
    stack = _stack_shape(shape, size)
    mask = _mask(observed, stack[:3]).expand(stack[:3])
    levels, seen = torch.empty(stack, dtype=torch.uint8), torch.empty(stack, dtype=torch.bool)
    top = WHITE if holds_integers(images) else 1
    # In parts, since float64 is large. A lone image has too few rows to be cut.
    for start in range(0, len(images), LARGEST_SIDE):
        rows = slice(start, start + LARGEST_SIDE)
        values = _part(images, rows, shape).reshape(-1, *stack[1:])
        seen[rows] = mask[rows, ..., None] & ~values.isnan()
        levels[rows] = _levels(values, seen[rows], top)
    return Pixels(levels, torch.tensor(True).expand(stack) if seen.all() else seen, shape)


def _without_pil(images: Any) -> Any:
    if isinstance(images, Image):  # In mode "P", its numbers only index a palette.
        return np.asarray(images.convert("RGB") if images.mode == "P" else images)
    if isinstance(images, list | tuple) and images and isinstance(images[0], Image):
        return list(map(_without_pil, images))
    return images


def _part(images: Any, rows: slice, shape: tuple[int, ...]) -> Tensor:
    with suppress(ValueError):
        if (values := as_array(images[rows], "images")).shape[1:] == shape[1:]:
            return values
    raise ValueError("The images differ in size. Resize or crop them to one size.")


def _levels(values: Tensor, seen: Tensor, top: int) -> Tensor:
    """Scale values from 0..top to whole levels. Hidden pixels may hold anything."""
    low, high = values.where(seen, 0).aminmax()
    if low < -ROUNDING or high > top + ROUNDING:
        raise ValueError(
            f"The images hold {'floats' if top == 1 else 'integers'} from {values[seen].min():g} "
            f"to {values[seen].max():g}, outside 0..{top}. Floats must lie in 0..1 and integers in "
            "0..255: rescale them, or convert levels to uint8."
        )
    return values.float().nan_to_num_().clamp_(0, top).mul_(WHITE / top).round_()


def _stack_shape(shape: tuple[int, ...], size: tuple[int, ...] | None) -> tuple[int, ...]:
    """Return (N, H, W, C) for images of a shape. One image may come alone if its size is known."""
    if size is not None:
        for form in (size, size[:2]) if size[2] == 1 else (size,):
            if shape[0] and form in (shape, shape[1:]):
                return 1 if form == shape else shape[0], *size
        sides = ", ".join(map(str, size[:2] if size[2] == 1 else size))
        raise ValueError(
            f"images have shape {shape}, but this model takes (N, {sides}) for N over 0."
        )
    stack = (*shape, 1) if len(shape) == 3 else shape
    if len(stack) != 4 or stack[3] not in (1, 3) or not all(stack):
        raise ValueError(
            f"images have shape {shape}. Expected (N, H, W) for grey, or (N, H, W, 3) for "
            "colour. Move a channel axis to the end, drop any alpha, and reshape flat rows."
        )
    if max(stack[1:3]) > LARGEST_SIDE:
        raise ValueError(
            f"The images are {stack[1]} × {stack[2]}, but a side may have at most "
            f"{LARGEST_SIDE} pixels. Make them smaller."
        )
    return stack


def _mask(observed: Any, shape: tuple[int, ...]) -> Tensor:
    if observed is None:
        return torch.tensor(True)
    mask = as_array(_without_pil(observed), "observed")
    if mask.shape not in (shape, shape[1:], (1, *shape[1:])):
        raise ValueError(
            f"The mask `observed` has shape {tuple(mask.shape)}. Expected {shape}, with a flag for "
            f"each pixel of each image, or {shape[1:]} for all images alike."
        )
    if ((mask != 0) & (mask != 1)).any():
        raise ValueError("The mask `observed` must be boolean, and True where a pixel was seen.")
    return mask.bool()
