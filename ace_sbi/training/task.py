"""`Task`: a task that is declared by its latents and a generator of data."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._arrays import as_array
from .._fingerprint import generators_of
from .._random import draw_seed, generator_for, seeded
from ..network import Architecture, Network, complete_architecture
from ..priors import Prior, columns_of
from ..variables import Batch, Data, Grid, Kind, Latent, Points, Scale, Schema
from .masking import Masking
from .schedule import Settings
from .source import NetworkSource

HELD_OUT = 1000


class Task(NetworkSource):
    """Latents with priors, and a function that generates data from them.

    Args:
        latents: Each latent's prior by name: a torch or SciPy distribution of one variable, of K
            independent ones, or a Dirichlet.
        generate: Takes a dict of float64 values, (B,) or (B, K), for each latent. Returns x, or x
            and its locations, in the shapes that `Engine` takes. The seed of a training
            also governs the global generators, and any that this function holds.
        data: The layout of x: `Points` or a `Grid`.
        kind: Which values x can take; by default any.
        masking: Splits examples into context and targets; by default `Masking()`.
        loss: Maps the network and a batch to losses (B,); by default `training.LogLoss()`.
        architecture: The network's size and embedding; by default what suits the data.
        settings: How to train, unless `fit` is told otherwise.

    Example:
        >>> def generate(latents):
        ...     mean = latents["mean"]
        ...     return mean.view(-1, 1) + torch.randn(len(mean), 8)
        >>> task = Task({"mean": scipy.stats.norm()}, generate, Points(independent=True))
        >>> engine = Engine(fit(task).network)
    """

    def __init__(
        self,
        latents: Mapping[str, Any],
        generate: Callable[[dict[str, Tensor]], Any],
        data: Points | Grid,
        *,
        kind: Kind | None = None,
        masking: Callable[[Schema, Batch, torch.Generator], Batch] | None = None,
        loss: Callable[[Network, Batch], Tensor] | None = None,
        architecture: Architecture | None = None,
        settings: Settings | None = None,
    ) -> None:
        if not latents:
            raise ValueError("A task needs at least one latent.")
        self.prior = prior = Prior.of(latents)
        if len(Prior.from_marginals(prior.names, prior.marginals).blocks) != len(prior.blocks):
            raise ValueError(
                "A task's latents must be independent, or a Dirichlet's shares. Draw independent "
                "ones and mix them in `generate`, or use `ACE`, which takes any joint prior."
            )
        self.latents = tuple(map(Latent, prior.names, prior.marginals))
        self._columns = {
            name: columns_of(name, prior.names)
            if name in prior.vectors
            else prior.names.index(name)
            for name in map(str, latents)
        }
        self._generators = generators_of(generate)
        self.generate, self.layout, self.masking = generate, data, masking or Masking()
        held_out = self._simulate(HELD_OUT, generator_for(0))
        scale = Scale.fit(held_out.x.reshape(-1, data.channels), [kind or Kind()] * data.channels)
        self.schema = Schema(self.latents, data, scale)
        self._held_out = held_out.encode_examples(self.schema)
        self.architecture = complete_architecture(architecture, self.schema, self._held_out)
        self.settings, self.criterion = settings or Settings(), loss or self.criterion

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Generate and mask `size` examples, from the random numbers of `generator`."""
        examples = self._simulate(size, generator).encode_examples(self.schema)
        return self.masking(self.schema, examples, generator)

    def validation(self) -> Batch:
        """Return 1,000 masked examples that are the same at every call."""
        return self.masking(self.schema, self._held_out, generator_for(1))

    def _simulate(self, size: int, generator: torch.Generator) -> Data:
        latents = self.prior.draw(size, generator)
        values = {name: latents[:, columns].clone() for name, columns in self._columns.items()}
        with seeded(draw_seed(generator), self._generators):
            result = self.generate(values)
        x, locations = result if isinstance(result, tuple) else (result, None)
        places = None if locations is None else as_array(locations, "locations")
        x, places = self.layout.arrange(as_array(x, "x"), places)
        if len(x) != size:
            raise ValueError(
                f"`generate` got {size} values of each latent, but gave {len(x)} rows."
            )
        return Data(x, places, latents)
