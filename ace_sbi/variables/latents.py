"""`Latents`: all the latents of a task, with their joint maps to the network's space and back."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from ..priors import Prior, fill_remainders
from .latent import Latent


class Latents(tuple[Latent, ...]):
    """A tuple of latents, whose methods take one column (..., L) for each."""

    @classmethod
    def of(cls, prior: Prior) -> Self:
        """Return the parameters of a prior. Their z is their score."""
        return cls(map(Latent, prior.names, prior.marginals))

    @property
    def log_scale(self) -> float:
        """log |d scores / dz|."""
        return sum(math.log(latent.scale) for latent in self)

    def encode(self, values: Tensor) -> Tensor:
        """Map float64 values to the network's space."""
        return self._each(Latent.encode, values)

    def decode(self, z: Tensor) -> Tensor:
        """Map from the network's space to float64 values."""
        return fill_remainders([v.prior for v in self], self._each(Latent.decode, z).double())

    def to_scores(self, z: Tensor) -> Tensor:
        """Map from the network's space to scores."""
        return self._each(Latent.to_score, z)

    def from_scores(self, scores: Tensor) -> Tensor:
        """Map scores to the network's space."""
        return self._each(Latent.from_score, scores)

    def log_prior(
        self, prior: Prior, z: Tensor, decoded: Callable[[], Tensor] | None = None
    ) -> Tensor:
        """Return the log density (...) of z under the joint prior.

        `decoded` gives the same latents in the user's units, which only a dependent prior needs.
        """
        total = self._each(Latent.log_prior, z).sum(-1)
        if prior.independent:
            return total
        values = self.decode(z) if decoded is None else decoded()
        columns = zip(prior.marginals, values.unbind(-1), strict=True)
        copula = prior.log_prob(values) - sum(m.log_prob(column) for m, column in columns)
        return total + copula.nan_to_num(-torch.inf, 0.0, -torch.inf)

    def _each(self, function: Callable[[Latent, Tensor], Tensor], values: Tensor) -> Tensor:
        columns = [function(latent, values[..., i]) for i, latent in enumerate(self)]
        return torch.stack(columns, -1) if columns else values
