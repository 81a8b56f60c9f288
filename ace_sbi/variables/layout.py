"""`Grid` and `Points`: the layouts by which a data set is cut into tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._arrays import refuse_infinite


@dataclass(frozen=True)
class Grid:
    """Data of one fixed shape, such as a series or an image: x is (B, *shape, channels).

    A token holds one patch of neighbouring values, with all their channels.

    Args:
        shape: The size along each axis, without the channels.
        patch: The size of a patch along each axis.
        channels: The number of values at each place.

    Example:
        >>> series, image = Grid((100,), (4,)), Grid((32, 32), (4, 4), channels=3)
    """

    ordered: ClassVar[bool] = True  # Whether the position of a value in x means anything.
    independent: ClassVar[bool] = False

    shape: tuple[int, ...]
    patch: tuple[int, ...]
    channels: int = 1

    def __post_init__(self) -> None:  # Files hold plain numbers.
        sizes = {name: tuple(map(int, getattr(self, name))) for name in ("shape", "patch")}
        vars(self).update(sizes, channels=int(self.channels))

    @property
    def location_size(self) -> int:
        """The number of coordinates of a token."""
        return len(self.shape)

    @property
    def token_size(self) -> int:
        """The number of values in a token."""
        return math.prod(self.patch) * self.channels

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of patches along each axis."""
        return tuple(-(-size // side) for size, side in zip(self.shape, self.patch, strict=True))

    def arrange(self, x: Tensor, locations: Tensor | None) -> tuple[Tensor, None]:
        """Check the shape of data, and give them their channel axis."""
        if locations is not None:
            raise ValueError("These data lie on a fixed grid, so they take no `locations`.")
        return _with_last_axis(x, "x", ("B", *self.shape), self.channels), None

    def encode_locations(self, x: Tensor, locations: Tensor | None) -> None:
        """Return None: the places of a grid are the same in every data set."""

    def centers(self) -> Tensor:
        """Return the tokens' locations (N, K) in [-1, 1]."""
        axes = [(2 * torch.arange(count).float() + 1) / count - 1 for count in self.counts]
        return torch.cartesian_prod(*axes).view(-1, len(axes))

    def windows(self, halo: int) -> Tensor:
        """Number the tokens' values from 1, and return those (N, W) in and around each patch.

        The number 0 stands for a place beyond the grid.
        """
        count = math.prod(self.counts) * self.token_size
        numbers = self.join(torch.arange(1, count + 1).view(1, -1, self.token_size, 1))[0, ..., 0]
        margins = [m for excess in reversed(self._excess) for m in (halo, halo + excess)]
        numbers = pad(numbers, [0, 0, *margins])
        for axis, side in enumerate(self.patch):
            numbers = numbers.unfold(axis, side + 2 * halo, side)
        return numbers.reshape(math.prod(self.counts), -1)

    def cut(self, x: Tensor) -> Tensor:
        """Cut (B, *shape, C, F) into tokens (B, N, P, F), padded with zeros."""
        if any(self._excess):
            x = pad(x, [0, 0, 0, 0, *(m for excess in reversed(self._excess) for m in (0, excess))])
        if len(axes := range(len(self.shape))) > 1:
            sides = [(self.counts[axis], self.patch[axis]) for axis in axes]
            x = x.reshape(len(x), *sum(sides, ()), *x.shape[-2:])
            x = x.movedim([2 * axis + 1 for axis in axes], [axis + 1 for axis in axes])
        return x.reshape(len(x), -1, self.token_size, x.shape[-1])

    def join(self, tokens: Tensor) -> Tensor:
        """Undo `cut`."""
        axes, size = range(len(self.shape)), tokens.shape[-1]
        x = tokens.view(len(tokens), *self.counts, *self.patch, self.channels, size)
        x = x.movedim([axis + 1 for axis in axes], [2 * axis + 1 for axis in axes])
        padded = (count * side for count, side in zip(self.counts, self.patch, strict=True))
        x = x.reshape(len(x), *padded, self.channels, size)
        return x[(slice(None), *map(slice, self.shape))]

    @cached_property
    def _excess(self) -> list[int]:
        return [-size % side for size, side in zip(self.shape, self.patch, strict=True)]


@dataclass(frozen=True)
class Points:
    """Any number of points in no order: x is (B, N, channels), at locations (B, N, K).

    A token holds one point.

    Args:
        bounds: The usual (low, high) of each of the K coordinates. Without any, the points have
            no locations.
        channels: The number of values at each point.
        independent: Whether the points are independent given the latents, as trials are.

    Example:
        >>> function_values, trials = Points(bounds=((0, 1),)), Points(independent=True)
    """

    ordered: ClassVar[bool] = False

    bounds: tuple[tuple[float, float], ...] = ()
    channels: int = 1
    independent: bool = False

    def __post_init__(self) -> None:  # Files hold plain numbers.
        bounds = tuple((float(low), float(high)) for low, high in self.bounds)
        vars(self).update(bounds=bounds, channels=int(self.channels))

    @property
    def location_size(self) -> int:
        """The number of coordinates of a token."""
        return len(self.bounds)

    @property
    def token_size(self) -> int:
        """The number of values in a token."""
        return self.channels

    def arrange(self, x: Tensor, locations: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Check the shapes of data and their locations, and give each its last axis."""
        x = _with_last_axis(x, "x", ("B", "N"), self.channels)
        if (locations is None) == bool(self.bounds):
            raise ValueError(f"These data {'need' if self.bounds else 'take no'} `locations`.")
        if locations is None:
            return x, None
        locations = _with_last_axis(locations, "locations", x.shape[:2], self.location_size)
        if (locations.isnan().any(-1) & ~x.isnan().all(-1)).any():
            raise ValueError("A value has NaN as its location. Give its place, or make it NaN too.")
        return x, locations

    def encode_locations(self, x: Tensor, locations: Tensor | None) -> Tensor:
        """Map the float64 locations (B, N, K) of x from within the bounds to [-1, 1]."""
        locations = x[..., :0] if locations is None else locations
        low, high = locations.new_tensor(self.bounds).view(-1, 2).T
        width = (high - low).where(high > low, 1.0)
        return (2 * (locations - low) / width - 1).float().nan_to_num()

    def cut(self, x: Tensor) -> Tensor:
        """Return (B, N, C, F) as it is, since points are tokens."""
        return x

    def join(self, tokens: Tensor) -> Tensor:
        """Undo `cut`."""
        return tokens


def _with_last_axis(values: Tensor, what: str, leading: Sequence[int | str], size: int) -> Tensor:
    """Return values of shape (*leading, size). A letter is any length; size 1 may be left out."""
    full = values[..., None] if values.ndim == len(leading) else values
    expected = (*leading, size)
    pairs = zip(expected, full.shape, strict=False)
    if full.ndim != len(expected) or any(a != b for a, b in pairs if isinstance(a, int)):
        shape = ", ".join(map(str, leading if size == 1 else expected))
        raise ValueError(f"{what} has shape {tuple(values.shape)}, but ({shape}) was expected.")
    refuse_infinite(values, what)
    return full
