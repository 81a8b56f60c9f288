"""`DataFormat`: the shape and the labels in which a user holds one observation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..._arrays import as_array, float_type, is_single_precision, refuse_infinite
from ...variables import Data
from .labels import in_order_of, in_row_order, pair_locations


@dataclass(frozen=True)
class DataFormat:
    """What one observation looks like.

    Attributes:
        shape: As simulated: (T,) or (T, C), or for a field its sides and perhaps C.
        columns: The labels of the T columns, if the simulations had any.
        exchangeable: Whether the T entries are independent trials.
        location_size: The number of coordinates of a location, or 0 without locations.
        double: Whether the simulated data were float64.
        spatial_dims: How many of the first axes of `shape` are places. The others are channels.
        channel_names: The labels of the C channels, if the simulations had any.
        row_names: The labels of the T rows, if each simulation was a table of a series.
        location_names: The labels of a location's coordinates, if the simulations had any.
        complex_channels: For complex data, their own axes after the places: () or (C,). `shape`
            has twice the channels, for the real and the imaginary part of each.
        needs_double: Whether float32 would blur the simulated values.
        channels_first: Whether a field's channels come before its sides instead.
    """

    shape: tuple[int, ...]
    columns: tuple[str, ...] | None
    exchangeable: bool
    location_size: int
    double: bool
    spatial_dims: int = 1
    channel_names: tuple[str, ...] | None = None
    row_names: tuple[str, ...] | None = None
    location_names: tuple[str, ...] | None = None
    complex_channels: tuple[int, ...] | None = None
    needs_double: bool = False
    channels_first: bool = False

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> "DataFormat":
        """Undo `dataclasses.asdict` and a trip through JSON."""
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in description.items()})  # type: ignore[arg-type]

    @property
    def sides(self) -> tuple[int, ...]:
        """The size of each axis of places."""
        return self.shape[1:] if self.channels_first else self.shape[: self.spatial_dims]

    @property
    def channels(self) -> int:
        """The number of values at each place."""
        return math.prod(self.shape) // math.prod(self.sides)

    @property
    def any_length(self) -> bool:
        """Whether T may differ from that of the simulations."""
        return self.exchangeable or self.location_size > 0

    def labels(self, x: Any) -> tuple[str, ...] | None:
        """Return the labels by which to order x: the simulations', or else pandas' own numbers."""
        if (names := self.columns or self.channel_names) or not hasattr(x, "axes"):
            return names
        numbers, trials = range(self._own_shape[-1]), self.any_length and len(self._own_shape) == 1
        return tuple(map(str, numbers)) if set(x.axes[-1]) == set(numbers) and not trials else None

    def entry_name(self, index: Sequence[int]) -> str:
        """Name an entry of an observation for a message, given its place and then its channel."""
        place, channel = index[: self.spatial_dims], index[self.spatial_dims :]
        parts = [repr(self.columns[place[0]])] if self.columns else list(map(str, place))
        if self.channel_names and len(self.channel_names) == self.channels:
            parts.append(repr(self.channel_names[channel[0]]))
        elif self.channels > 1:
            parts += map(str, channel)
        return f"x[{', '.join(parts)}]"

    def float_type(self, x: Any) -> torch.dtype:
        """Return the type of data that follow x. A list has none, and follows the simulations."""
        plain = isinstance(x, list | tuple | Mapping | float | int)
        return torch.float64 if plain and self.double else float_type(x)

    def read(self, x: Any, locations: Any = None) -> Data:
        """Take in one observation or a batch of them."""
        if self.needs_double and is_single_precision(x):
            raise ValueError(
                "x is in float32, whose seven digits are too few for data that vary as little as "
                "the simulations do, so the digits that matter are lost. Pass x in float64. For "
                "sbi's tools, which round it, subtract the common offset before training."
            )
        x = self.in_order(x)
        batch = self._values(x)
        if not batch.shape[1]:
            raise ValueError("x has no points. For the prior, pass one point that is NaN.")
        return self.data(batch, pair_locations(locations, x, len(self._own_shape) == 1))

    def in_order(self, x: Any) -> Any:
        """Return x with the rows of its tables in the order of the simulations'."""
        return in_row_order(x, self._rows)

    def like(self, x: Any, values: Tensor) -> Tensor:
        """Return draws (S, B, ..., C) as (S, *x.shape), in x's own order and type."""
        given = as_array(x, "x", self.labels(x), ragged=True, allow_complex=True)
        values = values.to(self.float_type(x))
        values = self.as_simulated(values) if given.is_complex() else self.shaped(values)
        return in_order_of(x, values.reshape(len(values), *given.shape), self._rows, self.labels(x))

    def as_simulated(self, x: Tensor) -> Tensor:
        """Like `shaped`, and make the values complex again if the simulations were."""
        if self.complex_channels is None:
            return self.shaped(x)
        return torch.complex(x[..., 0::2], x[..., 1::2]).view(*x.shape[:-1], *self.complex_channels)

    def data(self, x: Tensor, locations: Any = None, latents: Tensor | None = None) -> Data:
        """Return a batch of x in the user's shape as `Data`, which has one axis of channels."""
        return Data(self.arranged(x), self.read_locations(locations, *x.shape[:2]), latents)

    def arranged(self, x: Tensor) -> Tensor:
        """Return a batch in the user's shape with one axis of channels, which is the last."""
        if self.channels_first:
            return x.movedim(1, -1).contiguous()
        return x.reshape(*x.shape[: 1 + self.spatial_dims], self.channels)

    def shaped(self, x: Tensor) -> Tensor:
        """Undo what `arranged` does to the shape of x (..., C)."""
        if self.channels_first:
            return x.movedim(-1, -1 - self.spatial_dims).contiguous()
        return x.reshape(*x.shape[:-1], *self.shape[self.spatial_dims :])

    def blank(self, latents: Tensor, locations: Any) -> Data:
        """Return a data set of NaN for each row of latents, at the locations if there are any."""
        places = self.read_locations(locations, len(latents), None)
        length = self.shape[0] if places is None else places.shape[1]
        x = latents.new_full((len(latents), length, *self.shape[1:]), torch.nan)
        return self.data(x, places, latents)

    def join(self, other: "DataFormat") -> "DataFormat":
        """Return the format of these simulations and later ones together."""
        first = 1 if self.any_length else 0
        ours, theirs = (
            (f.shape[first:], f.location_size, f.complex_channels) for f in (self, other)
        )
        if ours != theirs:
            raise ValueError(
                f"These simulations have shape {other._expected} and {other.location_size} "
                f"coordinates of location, but the earlier ones have {self._expected} and "
                f"{self.location_size}. All must have one form."
            )
        return replace(self, shape=(max(self.shape[0], other.shape[0]), *self.shape[1:]))

    def read_one(self, x: Any, locations: Any, instead: str) -> Data:
        """Take in exactly one observation. `instead` says what to do with several."""
        observations = self.read(x, locations)
        if len(observations.x) != 1:
            trials = "flatten them" if self.any_length else "train with `exchangeable=True`"
            raise ValueError(
                f"x has shape {tuple(self.shaped(observations.x).shape)}, which is "
                f"{len(observations)} observations, but this call takes one of shape "
                f"{self._expected}. {instead} If the rows are trials of one experiment, {trials}."
            )
        return observations

    def read_locations(self, locations: Any, count: int, length: int | None) -> Tensor | None:
        """Take in the locations of `count` data sets: their own, or one set for them all."""
        size = self.location_size
        if (locations is None) != (size == 0):
            raise ValueError(
                "This posterior was trained with `locations`, so pass `locations=` with x."
                if size
                else "This posterior was trained without `locations`, so it cannot take them."
            )
        if locations is None:
            return None
        values = as_array(locations, "locations", self.location_names, ragged=True)
        column = (
            values.ndim == 2 and values.shape[1] == 1 and len(values) == (length or len(values))
        )
        places = values[..., None] if size == 1 and values.ndim < 3 and not column else values
        places = places[None] if places.ndim == 2 else places
        fits = places.ndim == 3 and places.shape[1:] == (length or places.shape[1], size)
        if not fits or len(places) not in (1, count):
            one = f"{length or 'T'}" + (f", {size}" if size > 1 else "")
            raise ValueError(
                f"locations have shape {tuple(values.shape)}. Expected ({count}, {one}), or "
                f"({one}) for all alike: one location for each point of x."
            )
        return places.expand(count, -1, -1)

    def _values(self, x: Any) -> Tensor:
        """Return one observation or several as real values (B, *shape)."""
        is_complex = self.complex_channels is not None
        values = as_array(x, "x", self.labels(x), ragged=self.any_length, allow_complex=is_complex)
        if self.any_length and values.ndim <= len(self._own_shape) and values.isnan().any():
            as_array(x, "x", allow_complex=is_complex)  # Data sets may be ragged, but not trials.
        refuse_infinite(values, "x")
        if not values.is_complex():
            return self._batched(values)
        own = replace(self, shape=self._own_shape, complex_channels=None)
        return real_channels(own._batched(values), self.spatial_dims)

    def _batched(self, values: Tensor) -> Tensor:
        batch = values
        if self.spatial_dims > 1:
            batch = self._fields(values)
        elif batch.ndim == 1 and self.shape == (1,) and not self.any_length:
            batch = batch[:, None]
        elif batch.shape == (*self.shape, 1) and self.shape != (1,) and not self.any_length:
            batch = batch[None, ..., 0]
        elif batch.ndim == 1 and self.shape[1:] == (1,):
            batch = batch[None, :, None]
        elif batch.ndim <= len(self.shape):
            batch = batch.reshape(1, *(batch.shape or (1,)))
        first = 1 if self.any_length else 0
        if batch.ndim != len(self.shape) + 1 or batch.shape[1 + first :] != self.shape[first:]:
            raise ValueError(
                f"x has shape {tuple(values.shape)}, but one observation has shape "
                f"{self._expected}, as in the simulations. Write NaN for entries that are missing."
            )
        if not len(batch):
            raise ValueError(f"x has shape {tuple(values.shape)}, and holds no observation.")
        return batch

    def _fields(self, values: Tensor) -> Tensor:
        """Give fields their batch axis. The axis of a single channel may be left out or added."""
        shapes = [self.shape]
        if self.channels == 1:
            shapes += [self.sides, (*self.sides, 1), (1, *self.sides)]
        fits = values.shape in shapes or values.shape[1:] in shapes
        return values.reshape(-1, *self.shape) if fits else values

    @property
    def _own_shape(self) -> tuple[int, ...]:
        """The shape in which the user holds one observation, complex or not."""
        if self.complex_channels is None:
            return self.shape
        return *self.shape[: self.spatial_dims], *self.complex_channels

    @cached_property
    def _rows(self) -> tuple[str, ...] | None:
        """The labels by which to order a table's rows. Trials and located points have no order."""
        if self.any_length or len(self._own_shape) != 2:
            return None
        return self.row_names or tuple(map(str, range(self.shape[0])))

    @property
    def _expected(self) -> str:
        shape = ("any length", *self._own_shape[1:]) if self.any_length else self._own_shape
        return str(shape).replace("'", "") + " of complex values" * (self.shape != self._own_shape)


def real_channels(x: Tensor, spatial_dims: int) -> Tensor:
    """Return complex x (B, ...) with two real channels for each. A missing value lacks both."""
    parts = torch.view_as_real(x)
    parts = parts.where(parts.isnan() | ~x.isnan()[..., None], torch.nan)
    return parts.flatten(1 + spatial_dims)
