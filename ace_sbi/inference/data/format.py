"""`DataFormat`: the shape and the labels in which a user holds one observation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..._arrays import as_array, float_type, refuse_infinite
from ...variables import Data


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
    """

    shape: tuple[int, ...]
    columns: tuple[str, ...] | None
    exchangeable: bool
    location_size: int
    double: bool
    spatial_dims: int = 1

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> "DataFormat":
        """Undo `dataclasses.asdict` and a trip through JSON."""
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in description.items()})  # type: ignore[arg-type]

    @property
    def channels(self) -> int:
        """The number of values at each place."""
        return math.prod(self.shape[self.spatial_dims :])

    @property
    def any_length(self) -> bool:
        """Whether T may differ from that of the simulations."""
        return self.exchangeable or self.location_size > 0

    def labels(self, x: Any) -> tuple[str, ...] | None:
        """Return the labels by which to order x: the simulations', or else pandas' own numbers."""
        if self.columns or self.any_length or len(self.shape) > 1 or not hasattr(x, "axes"):
            return self.columns
        numbers = range(self.shape[0])
        return tuple(map(str, numbers)) if set(x.axes[-1]) == set(numbers) else None

    def float_type(self, x: Any) -> torch.dtype:
        """Return the type of data that follow x. A list has none, and follows the simulations."""
        plain = isinstance(x, list | tuple | Mapping | float | int)
        return torch.float64 if plain and self.double else float_type(x)

    def read(self, x: Any, locations: Any = None) -> Data:
        """Take in one observation or a batch of them."""
        values = as_array(x, "x", self.labels(x))
        refuse_infinite(values, "x")
        batch = self._batched(values)
        if not batch.shape[1]:
            raise ValueError("x has no points. For the prior, pass one point that is NaN.")
        return self.data(batch, locations)

    def data(self, x: Tensor, locations: Any = None, latents: Tensor | None = None) -> Data:
        """Return a batch of x in the user's shape as `Data`, which has one axis of channels."""
        values = x.reshape(*x.shape[: 1 + self.spatial_dims], self.channels)
        return Data(values, self.read_locations(locations, *x.shape[:2]), latents)

    def shaped(self, x: Tensor) -> Tensor:
        """Undo what `data` does to the shape of x (..., C)."""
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
        if self.shape[first:] != other.shape[first:] or self.location_size != other.location_size:
            raise ValueError(
                f"These simulations have shape {other.shape} and {other.location_size} "
                f"coordinates of location, but the earlier ones have {self.shape} and "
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
        values = as_array(locations, "locations")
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

    def _batched(self, values: Tensor) -> Tensor:
        batch = values
        if batch.ndim == 1 and self.shape == (1,) and not self.any_length:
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

    @property
    def _expected(self) -> str:
        shape = ("any length", *self.shape[1:]) if self.any_length else self.shape
        return str(shape).replace("'", "")
