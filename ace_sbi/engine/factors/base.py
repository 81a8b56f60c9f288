"""`Factor`: the protocol of a term in the log-weight, and the product of several."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType

import torch
from torch import Tensor

from ...priors import Marginal
from ...variables import BINS, Batch, Data, Schema


class Factor(ABC):
    """One more factor on the posterior. Subclass it, and write `log_weight`.

    The posterior is the network's, times all its factors, normalised.

    Attributes:
        fixed: Values at which the proposal holds some latents, by column.
        priors: Distributions by column, towards which the proposal steers its draws.
        is_prior: Whether it is a ratio of normalised priors. Its mean weight is then a Bayes
            factor, by which a conflict with the data is noticed.
        is_costly: Whether to evaluate it as seldom as can be. The data sets then come one at a
            time, and a proposal that does badly is fitted anew.

    Example:
        >>> class Ordered(Factor):
        ...     def log_weight(self, draws):
        ...         return (draws.theta[..., 0] < draws.theta[..., 1]).double().log()
        >>> ordered = posterior.with_factor(Ordered())
    """

    fixed: Mapping[int, float] = MappingProxyType({})
    priors: Mapping[int, Marginal] = MappingProxyType({})
    is_prior: bool = False
    is_costly: bool = False

    @abstractmethod
    def log_weight(self, draws: "Draws") -> Tensor:
        """Return the log of the factor, (B, S), at S draws for each of B data sets."""


class Product(Factor):
    """Several factors as one, which also tells the network what they fix and prefer."""

    def __init__(self, schema: Schema, factors: Iterable[Factor] = ()) -> None:
        self.schema, self.factors = schema, tuple(factors)
        self.fixed = {i: value for factor in self.factors for i, value in factor.fixed.items()}
        priors = (entry for factor in self.factors for entry in factor.priors.items())
        self.priors = {i: prior for i, prior in priors if i not in self.fixed}
        self.is_costly = any(factor.is_costly for factor in self.factors)
        self.guides = bool(self.fixed or self.priors)

    def log_weight(self, draws: "Draws") -> Tensor:
        zero = draws.z.new_zeros(draws.z.shape[:2])
        return sum((factor.log_weight(draws) for factor in self.factors), zero)

    @cached_property
    def fixed_z(self) -> dict[int, Tensor]:
        """The fixed values in the network's space."""
        values = {i: torch.tensor(value, dtype=torch.float64) for i, value in self.fixed.items()}
        return {i: self.schema.latents[i].encode(value) for i, value in values.items()}

    @cached_property
    def movable(self) -> Tensor:
        """Which latents (L,) are neither discrete nor fixed."""
        latents = enumerate(self.schema.latents)
        return torch.tensor([not v.num_classes and i not in self.fixed for i, v in latents])

    def guide(self, batch: Batch) -> Batch:
        """Return the batch with the fixed values and the priors in its latents' tokens."""
        if not self.guides:
            return batch
        latents, histograms = (row.expand(len(batch), *row.shape) for row in self._tokens)
        context = ~latents.isnan()
        return replace(batch, latents=latents, latent_context=context, histograms=histograms)

    def decode(self, z: Tensor) -> Tensor:
        """Map latents (..., L) to the user's units, with the fixed ones exactly as given."""
        return self.fix(self.schema.decode_latents(z))

    def fix(self, values: Tensor) -> Tensor:
        """Write the fixed values into latents (..., L), and return those."""
        for i, value in self.fixed.items():
            values[..., i] = value
        return values

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor]:
        count = len(self.schema.latents)
        latents = torch.full((count,), torch.nan, dtype=torch.float32)
        histograms = torch.full((count, BINS), 1 / BINS, dtype=torch.float32)
        for i, z in self.fixed_z.items():
            latents[i] = z
        for i, prior in self.priors.items():
            if not self.schema.latents[i].num_classes:
                histograms[i] = self.schema.latents[i].histogram(prior)
        return latents, histograms


@dataclass(eq=False)
class Draws:
    """S draws of the latents for each of B data sets, as a factor gets them. All are float64.

    Attributes:
        data: The data sets.
        z: The draws (B, S, L) as normal scores under the training prior, or class indices.
        log_posterior: The log density (B, S) of z under the network, given the data alone.
        product: All the factors in force.
    """

    data: Data
    z: Tensor
    log_posterior: Tensor
    product: Product

    @cached_property
    def theta(self) -> Tensor:
        """The draws (B, S, L) in the user's units."""
        return self.product.decode(self.z)
