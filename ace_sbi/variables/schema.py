"""`Schema`: the variables of a task, with their maps to the network's space and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._arrays import as_array
from ..priors import Prior, columns_of
from .latent import Latent
from .latents import Latents
from .layout import Grid, Points
from .region import Region
from .scale import Scale

VALUES_AT_ONCE = 2**18  # A transform holds about ten copies of its input.


@dataclass(frozen=True)
class Schema:
    """The latents of a task, the layout of its data, and the scale of their values.

    The scale has one column for each channel, or on a grid one for each entry. In `gap_columns`
    a NaN is data, since the simulations show that it depends on the latents. After rounds, the
    latents of the simulations follow the `region` in place of the prior.
    """

    latents: tuple[Latent, ...]
    layout: Grid | Points
    scale: Scale
    gap_columns: tuple[int, ...] = ()
    region: Region | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The latents' names."""
        return tuple(latent.name for latent in self.latents)

    def position(self, key: str | int) -> int:
        """Return the position of the latent with this name or number."""
        if key in self.names:
            return self.names.index(str(key))
        if isinstance(key, Integral) and 0 <= key < len(self.names):
            return int(key)
        raise ValueError(
            f"There is no parameter {key!r}. Use one of the names {list(self.names)}, or a "
            f"column number from 0 to {len(self.names) - 1}."
        )

    def by_position(self, entries: Mapping[Any, Any]) -> dict[int, Any]:
        """Key a user's dict of values by the latents' positions, splitting any vector."""
        if not hasattr(entries, "items"):
            raise TypeError(f"Expected a dict by parameter name, not a {type(entries).__name__}.")
        pairs: list[tuple[int, Any]] = []
        for key, entry in entries.items():
            if key in self.names or not (columns := columns_of(key, self.names)):
                pairs.append((self.position(key), entry))
                continue
            values = as_array(entry, f"The value of {key!r}").flatten()
            if len(values) not in (1, len(columns)):
                raise ValueError(
                    f"{key!r} has {len(columns)} entries, but got {len(values)} values."
                )
            pairs += zip(columns, values.expand(len(columns)), strict=True)
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("A parameter is given twice, by its name and by its number.")
        return found

    def encode_latents(self, values: Tensor) -> Tensor:
        """Map float64 latents (..., L) to the network's space."""
        return self._joint.encode(values)

    def check_latents(self, values: Tensor, count: int) -> None:
        """Raise unless `values` has `count` rows of latents that the training prior allows."""
        if values.shape[:-1] != (count,):
            raise ValueError(
                f"The latents have shape {tuple(values.shape)}. Expected "
                f"({count}, {len(self.names)}): a row for each data set."
            )
        if (outside := self.encode_latents(values.detach()).isnan()).any():
            row, column = outside.nonzero()[0].tolist()
            latent = self.latents[column]
            raise ValueError(
                f"Row {row} has {latent.name!r} = {values[row, column]:g}, outside the training "
                f"prior, {latent.prior}. The network knows nothing of the data there."
            )

    def decode_latents(self, z: Tensor) -> Tensor:
        """Map latents (..., L) from the network's space to float64 values."""
        return self._joint.decode(z)

    def scores(self, z: Tensor) -> Tensor:
        """Map latents (..., L) from the network's space to their scores under the prior."""
        return self._joint.to_scores(z)

    def log_prior(self, prior: Prior, z: Tensor, decoded: Callable[[], Tensor]) -> Tensor:
        """Return the log density (...) of z (..., L) under the joint prior, as `Latents` does."""
        return self._joint.log_prior(prior, z, decoded)

    def log_training(self, prior: Prior, z: Tensor, decoded: Callable[[], Tensor]) -> Tensor:
        """Like `log_prior`, but under the distribution of the simulations, up to a constant."""
        log_prior = self.log_prior(prior, z, decoded)
        if self.region is None:
            return log_prior
        log_scale = self._joint.log_scale
        return self.region.log_density(self.scores(z), log_prior - log_scale) + log_scale

    def features(self, x: Tensor) -> Tensor:
        """Return what a network reads (B, ..., C, 2) of each value of float64 data (B, ..., C)."""
        return self._by_column(self.scale.features, x)

    def cells(self, x: Tensor) -> Tensor:
        """Return the cell (B, ..., C, 2) of each value of float64 data (B, ..., C)."""
        return self._by_column(self.scale.cells, x)

    def intervals(self, x: Tensor) -> Tensor:
        """Return the two ends (B, ..., C, 2) of each value's cell, in the user's units."""
        return self._by_column(self.scale.intervals, x)

    def nearest(self, x: Tensor) -> Tensor:
        """Round float64 numbers (B, ..., C) to the values that their columns can take."""
        return self._by_column(self.scale.nearest, x)

    def decode_data(self, z: Tensor) -> Tensor:
        """Map data (B, ..., C) from the network's space to float64 values."""
        return self._by_column(self.scale.decode, z)

    def log_jacobian(self, x: Tensor) -> Tensor:
        """Return what turns each value's log-probability into one in the user's units."""
        return self._by_column(self.scale.log_jacobian, x)

    def is_impossible(self, x: Tensor) -> Tensor:
        """Tell which values their column's kind rules out."""
        return self._by_column(self.scale.is_impossible, x)

    def is_far(self, x: Tensor) -> Tensor:
        """Tell which values lie well outside those of training."""
        return self._by_column(self.scale.is_far, x)

    def cut_mask(self, mask: Tensor) -> Tensor:
        """Cut a mask over data (B, ..., C) into one over tokens (B, N, P)."""
        return self.layout.cut(mask[..., None])[..., 0]

    @property
    def _joint(self) -> Latents:
        return Latents(self.latents)

    def _by_column(self, transform: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        columns = len(self.scale.center)
        parts = x.reshape(-1, columns).split(max(1, VALUES_AT_ONCE // columns))
        result = torch.cat([transform(part) for part in parts])
        return result.view(*x.shape, *result.shape[2:])
