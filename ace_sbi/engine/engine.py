"""`Engine`: a trained network that takes and gives arrays in the user's units."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from .. import _files
from .._arrays import as_array, as_rows
from .._devices import Device, as_device
from .._random import generator_for
from .._tables import pair_rows
from ..network import Network
from ..priors import Prior
from ..variables import Data
from .belief import Belief
from .factors import Factor, FixedValues, NewPrior
from .likelihood import DataHeadLikelihood
from .storage import pack, unpack


class Engine:
    """Conditions a trained network on data, latents or priors, and predicts the rest.

    Every call takes B problems at once. `x` is (B, N) for points or (B, *shape) on a grid, with a
    last axis for the channels if there are several, and NaN wherever a value is unknown.
    `locations` is (B, N), or (B, N, K) for several coordinates. Results are float64.

    Args:
        network: What `fit` trained.

    Example:
        >>> engine = Engine(fit(task).network)
        >>> draws = engine.condition(x, locations).sample(1000)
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
        """Return the belief about the latents and the NaN in x.

        Args:
            x, locations: The data of B problems.
            given: Values at which to fix latents, by name or column number.
            priors: New priors, by name or column number.
        """
        schema, factors = self.network.schema, list[Factor]()
        if given:
            factors.append(FixedValues(schema, given))
        if (schema.latents or priors) and (ratio := NewPrior(schema, self._prior, priors or None)):
            factors.append(ratio)
        data, shape = self._read(x, locations)
        if (impossible := schema.is_impossible(data.x)).any():
            raise ValueError(
                f"x holds {data.x[impossible][0]:g}, which the task's `kind` rules out. Code x as "
                "the task does, and write NaN for a missing value."
            )
        return Belief(self.network, data, factors, shape=shape)

    def simulate(
        self, latents: Any, x: Any, locations: Any = None, *, seed: int | None = None
    ) -> Tensor:
        """Draw the missing values jointly, given the latents.

        Args:
            latents: (B, L), a row for each problem.
            x, locations: The data, with NaN for the values to draw.
            seed: Fixes the draws.

        Returns:
            A copy of x with its NaN filled in.
        """
        data, shape = self._read(x, locations, latents)
        return DataHeadLikelihood(self.network).sample(data, generator_for(seed)).view(shape)

    def log_likelihood(self, latents: Any, x: Any, locations: Any = None) -> Tensor:
        """Score data jointly, given the latents.

        Args:
            latents: (B, L), a row for each problem.
            x, locations: The data. Values that are NaN are left out.

        Returns:
            log p(x | latents), (B,).
        """
        return DataHeadLikelihood(self.network).log_prob(self._read(x, locations, latents)[0])

    def to(self, device: Device) -> "Engine":
        """Move the network to `device`, and return the engine. Results come back on the CPU."""
        self.network.to(as_device(device))
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the network to the file `path`, which `ace_sbi.load` opens."""
        _files.write(path, self.KIND, *pack(self.network))

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Engine":
        """Rebuild an engine from the `description` and the `tensors` in its file."""
        return cls(unpack(description, tensors))

    @cached_property
    def _prior(self) -> Prior:
        return Prior.from_marginals(self.names, [v.prior for v in self.network.schema.latents])

    def _read(self, x: Any, locations: Any, latents: Any = None) -> tuple[Data, torch.Size]:
        """Return a private copy of the data, and the shape in which x came."""
        schema, values = self.network.schema, as_array(x, "x").clone()
        locations = pair_rows(locations, "locations", x, "x")
        latents = pair_rows(latents, "latents", x, "x")
        self.network.embedding.check(Data(torch.atleast_2d(values)))
        places = None if locations is None else as_array(locations, "locations").clone()
        if latents is not None:
            latents = as_rows(latents, "`latents`", self.names)
            schema.check_latents(latents, len(values))
        return Data(*schema.layout.arrange(values, places), latents), values.shape
