"""Condition on anything; sample and score the rest."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from .. import _files
from .._arrays import as_array, as_rows
from .._random import generator_for
from ..network import Network
from .belief import Belief
from .completion import draw_data, score_data
from .conditions import Conditions
from .problems import Problems
from .storage import pack, unpack


class Engine:
    """A trained network, in the user's units.

    Every call takes B problems at once. `x` is (B, N) for points or (B, *shape) on a grid, with a
    last axis for the channels if there are several, and NaN wherever a value is unknown.
    `locations` is (B, N), or (B, N, K) for several coordinates.
    """

    KIND = "engine"

    def __init__(self, network: Network) -> None:
        self.network = network

    @property
    def names(self) -> tuple[str, ...]:
        """The latents' names, in the order of their columns."""
        return self.network.schema.names

    def condition(
        self,
        x: Any,
        locations: Any = None,
        *,
        given: Mapping[Any, Any] | None = None,
        priors: Mapping[Any, Any] | None = None,
    ) -> Belief:
        """Condition on data, on `given` values of latents, and on new `priors` over latents."""
        conditions = Conditions(self.network.schema).with_given(given or {})
        problems, shape = self._read(x, locations)
        return Belief(self.network, problems, conditions.with_priors(priors or {}), shape)

    def simulate(
        self, latents: Any, x: Any, locations: Any = None, *, seed: int | None = None
    ) -> Tensor:
        """Fill the NaN in each row of x with a joint draw, given that row of `latents` (B, L)."""
        problems, shape = self._read(x, locations, latents)
        return draw_data(self.network, problems, generator_for(seed)).view(shape)

    def log_likelihood(self, latents: Any, x: Any, locations: Any = None) -> Tensor:
        """Return the joint log p(x | latents), (B,), of the values that are not NaN."""
        return score_data(self.network, self._read(x, locations, latents)[0])

    def to(self, device: str | torch.device) -> "Engine":
        """Move the network to a device. Results always come back on the CPU."""
        self.network.to(device)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `ace_sbi.load` reads."""
        _files.write(path, self.KIND, *pack(self.network))

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Engine":
        """Rebuild an engine from the contents of its file."""
        return cls(unpack(description, tensors))

    def _read(self, x: Any, locations: Any, latents: Any = None) -> tuple[Problems, torch.Size]:
        """Return a private copy of the problems, and the shape in which x came."""
        if self.network.architecture.clues:
            raise ValueError(
                "This network reads clues that its task computes from the data, so only that "
                "task can ask it. For a pretrained search, use `Optimizer(bounds, engine=...)`."
            )
        values = as_array(x, "x").clone()
        places = None if locations is None else as_array(locations, "locations").clone()
        data = self.network.schema.layout.arrange(values, places)
        known = None if latents is None else self._encode(latents, len(values))
        return Problems(*data, known), values.shape

    def _encode(self, latents: Any, count: int) -> Tensor:
        values = as_rows(latents, "`latents`", self.names)
        if values.shape[:-1] != (count,):
            raise ValueError(
                f"The latents have shape {tuple(values.shape)}. Expected "
                f"({count}, {len(self.names)}): a row for each data set."
            )
        z = self.network.schema.encode_latents(values)
        if z.isnan().any():
            row, column = z.isnan().nonzero()[0].tolist()
            latent = self.network.schema.latents[column]
            raise ValueError(
                f"Row {row} has {latent.name!r} = {values[row, column]:g}, outside the training "
                f"prior, {latent.prior}. The network knows nothing of the data there."
            )
        return z
