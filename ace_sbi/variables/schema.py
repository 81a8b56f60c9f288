"""The declaration of a task's variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import torch
from torch import Tensor

from .batch import Batch
from .latent import Latent
from .layout import Grid, Points
from .scale import Scale


@dataclass(frozen=True)
class Schema:
    """The latents of a task, the layout of its data, and the scale of their values.

    The scale has one column for each channel, or on a grid one for each entry.
    """

    latents: tuple[Latent, ...]
    layout: Grid | Points
    scale: Scale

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

    def encode_latents(self, values: Tensor) -> Tensor:
        """Map float64 latents (..., L) to the network's space."""
        columns = [v.encode(values[..., i]) for i, v in enumerate(self.latents)]
        return torch.stack(columns, -1) if columns else values

    def decode_latents(self, z: Tensor) -> Tensor:
        """Map latents (..., L) from the network's space to float64 values."""
        columns = [v.decode(z[..., i]) for i, v in enumerate(self.latents)]
        return torch.stack(columns, -1) if columns else z.double()

    def cells(self, x: Tensor) -> Tensor:
        """Return the cell (B, ..., C, 2) of each value of float64 data (B, ..., C)."""
        return self._by_column(self.scale.cells, x)

    def decode_data(self, z: Tensor) -> Tensor:
        """Map data (B, ..., C) from the network's space to float64 values."""
        return self._by_column(self.scale.decode, z)

    def log_slope(self, x: Tensor) -> Tensor:
        """Return what turns each value's log-probability into one in the user's units."""
        return self._by_column(self.scale.log_slope, x)

    def is_impossible(self, x: Tensor) -> Tensor:
        """Tell which values their column's kind rules out."""
        return self._by_column(self.scale.is_impossible, x)

    def is_far(self, x: Tensor) -> Tensor:
        """Tell which values lie well outside those of training."""
        return self._by_column(self.scale.is_far, x)

    def context(self, x: Tensor, locations: Tensor | None = None) -> Batch:
        """Return problems that see float64 data (B, ..., C) wherever they are not NaN."""
        if isinstance(self.layout, Points):
            given = x[..., :0] if locations is None else locations
            locations = self.layout.standardize(given)
        shape = len(x), len(self.latents)
        return Batch(
            latents=torch.full(shape, torch.nan, dtype=torch.float32),
            known=torch.zeros(shape, dtype=torch.bool),
            features=self.layout.cut(self._by_column(self.scale.features, x)),
            seen=self.cut_mask(~x.isnan()),
            locations=locations,
        )

    def examples(self, latents: Tensor, x: Tensor, locations: Tensor | None = None) -> Batch:
        """Return problems that also hold the answers, so that they can be masked and scored."""
        return replace(
            self.context(x, locations),
            latents=self.encode_latents(latents).float(),
            cells=self.layout.cut(self.cells(x)),
        )

    def cut_mask(self, mask: Tensor) -> Tensor:
        """Cut a mask over data (B, ..., C) into one over tokens (B, N, P)."""
        return self.layout.cut(mask[..., None])[..., 0]

    def _by_column(self, transform: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        result = transform(x.reshape(-1, len(self.scale.center)))
        return result.view(*x.shape, *result.shape[2:])
