"""Reads a user's images and masks into levels of 0..255 and flags."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

WHITE = 255
LARGEST_SIDE, IMAGES_AT_ONCE = 256, 256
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
    array = _numbers(images, "images")
    stack = _stack(array, size)
    seen = np.broadcast_to(_mask(observed, stack.shape[:3])[..., None], stack.shape)
    if np.ma.is_masked(array):
        seen = seen & ~np.ma.getmaskarray(stack)
    stack = np.ma.getdata(stack)
    if stack.dtype.kind == "f" and np.isnan(stack).any():
        seen = seen & ~np.isnan(stack)
    if stack.dtype != np.uint8:
        parts = range(0, len(stack), IMAGES_AT_ONCE)
        stack = np.concatenate(
            [_levels(stack[i : i + IMAGES_AT_ONCE], seen[i : i + IMAGES_AT_ONCE]) for i in parts]
        )
    flags = torch.ones((), dtype=torch.bool) if seen.all() else torch.from_numpy(seen.copy())
    levels = torch.from_numpy(np.require(stack, np.uint8, ["C", "W"]))
    return Pixels(levels, flags.expand(stack.shape), array.shape)


def _levels(images: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Convert to uint8. Hidden pixels may hold anything."""
    top, shown = WHITE if images.dtype.kind in "iu" else 1, images[seen].astype(np.float32)
    if shown.size and (shown.min() < -ROUNDING or shown.max() > top + ROUNDING):
        raise ValueError(
            f"The images hold {images.dtype} values from {shown.min():g} to {shown.max():g}, "
            f"outside 0..{top}. Floats must lie in 0..1 and integers in 0..255: rescale them, or "
            "convert levels to uint8."
        )
    values = np.nan_to_num(images.astype(np.float32)).clip(0, top)
    return np.rint(values * (WHITE / top)).astype(np.uint8)


def _numbers(value: Any, what: str) -> np.ndarray:
    """Return an array of the value's own type, since that tells the range, and uint8 is small."""
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        value = value.float() if value.dtype == torch.bfloat16 else value
    if isinstance(value, Image) and value.mode == "P":  # Its numbers only index a palette.
        value = value.convert("RGB")
    if (
        isinstance(value, list | tuple)
        and value
        and isinstance(value[0], Image | Tensor | np.ndarray)
    ):
        value = [_numbers(image, what) for image in value]
    try:
        masked = isinstance(value, list) and any(map(np.ma.is_masked, value))
        array = np.ma.stack(value) if masked else np.asanyarray(value)
    except ValueError:
        raise ValueError(f"The {what} differ in size. Resize or crop them to one size.") from None
    if array.dtype.kind not in "buif":
        raise TypeError(f"`{what}` holds {array.dtype} values. Convert it to an array of numbers.")
    return array


def _stack(array: np.ndarray, size: tuple[int, ...] | None) -> np.ndarray:
    """Return images as (N, H, W, C). One image may come alone if its size is known."""
    if size is not None:
        for form in (size, size[:2]) if size[2] == 1 else (size,):
            if array.size and form in (array.shape, array.shape[1:]):
                return array.reshape(-1, *size)
        sides = ", ".join(map(str, size[:2] if size[2] == 1 else size))
        raise ValueError(
            f"images have shape {array.shape}, but this model takes (N, {sides}) for N over 0."
        )
    stack = array[..., None] if array.ndim == 3 else array
    if stack.ndim != 4 or stack.shape[3] not in (1, 3) or not stack.size:
        raise ValueError(
            f"images have shape {array.shape}. Expected (N, H, W) for grey, or (N, H, W, 3) for "
            "colour. Move a channel axis to the end, drop any alpha, and reshape flat rows."
        )
    if max(stack.shape[1:3]) > LARGEST_SIDE:
        raise ValueError(
            f"The images are {stack.shape[1]} × {stack.shape[2]}, but a side may have at most "
            f"{LARGEST_SIDE} pixels. Make them smaller."
        )
    return stack


def _mask(observed: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.ones(shape[1:], bool) if observed is None else _numbers(observed, "observed")
    if mask.shape not in (shape, shape[1:], (1, *shape[1:])):
        raise ValueError(
            f"The mask `observed` has shape {mask.shape}. Expected {shape}, with a flag for each "
            f"pixel of each image, or {shape[1:]} for all images alike."
        )
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise ValueError("The mask `observed` must be boolean, and True where a pixel was seen.")
    return mask.astype(bool)
