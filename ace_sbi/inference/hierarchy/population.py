"""`Population`: the prior of a hierarchy, from its hyperparameters down to each group."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import HalfNormal, Normal

from ..._random import generator_for
from ..._tables import quoted
from ...priors import Prior, fill_remainders, normal_log_prob
from ..estimator import ACEEstimator
from .blocks import Blocks
from .function import PopulationFunction, by_name, columns_named
from .laws import Laws, NormalScores, redrawn
from .proposals import normal

MOST_COMMON = 60  # Hyperparameters and shared parameters.
DEFAULT_SPREAD = 0.7  # The scale of the half-normal prior of a default population's deviation.
NEAREST, FARTHEST = 7.0, 30.0  # The largest normal score towards a bound, and away from any.


class Population:
    """The joint prior of the hyperparameters, the shared parameters and the groups' own.

    What is common to all groups is a vector u: the hyperparameters' normal scores under their
    prior, and then the shared parameters' z. The groups' parameters are z (S, G, L).

    Args:
        estimator: The posterior, whose prior holds for all that the population does not govern.
        groups: Their number G.
        hyperprior, function, shared: As in `ACEPosterior.hierarchical`.

    Attributes:
        names, vectors: Those of the hyperparameters, as in `Prior`.
        size: The length of u.
        shared, governed: The columns with one value for all groups, and those with a population.
        free: The continuous columns that have a value of their own in each group.
    """

    def __init__(
        self,
        estimator: ACEEstimator,
        groups: int,
        hyperprior: Mapping[str, Any] | None,
        function: Callable[..., Any] | None,
        shared: Sequence[str | int] | str,
    ) -> None:
        self.estimator, self.groups = estimator, groups
        self.schema, self.product = schema, product = estimator.net.schema, estimator.product
        keys = [shared] if isinstance(shared, str | int) else shared
        self.shared = sorted({i for key in keys for i in columns_named(schema, key)})
        self.free = [i for i in product.movable.nonzero()[:, 0].tolist() if i not in self.shared]
        if wrong := [schema.names[i] for i in self.shared if not product.movable[i]]:
            raise ValueError(
                f"Only continuous parameters that are not fixed can be shared, unlike "
                f"{quoted(wrong)}. To give all groups one discrete value, use `posterior.given`."
            )
        self._hyperprior = prior = self._read_hyperprior(hyperprior, function is None)
        self.names, self.vectors = ((), ()) if prior is None else (prior.names, prior.vectors)
        self.size = len(self.names) + len(self.shared)
        if self.size > MOST_COMMON:
            raise ValueError(
                f"There are {self.size} hyperparameters and shared parameters, and the most is "
                f"{MOST_COMMON}. Give fewer parameters a population."
            )
        self._function = None if function is None else self._tried(function, groups)
        self.governed = self.free if self._function is None else self._function.governed
        for i in {*self.shared, *product.fixed}.intersection(self.governed):
            role = "shared" if i in self.shared else "fixed"
            raise ValueError(f"{schema.names[i]!r} is {role}, so it cannot have a population.")
        self._blocks = Blocks(estimator, self.shared, self.governed)

    @cached_property
    def is_shared(self) -> dict[str, bool]:
        """Whether each parameter, or the whole of each vector, is shared."""
        prior = self.estimator.record.prior
        flags = torch.tensor([i in self.shared for i in range(prior.dimension)])
        return {k: bool(v.all()) for k, v in by_name(prior.names, prior.vectors, flags).items()}

    def laws(self, u: Tensor) -> Laws:
        """Return the population of each governed parameter, given u (S, size)."""
        if self._function is not None:
            return self._function(self._arguments(u))
        return Laws(self._default_laws(u))

    def log_hyperprior(self, u: Tensor) -> Tensor:
        """Return the log density (S,) of the hyperparameters' part of u."""
        total, prior = normal_log_prob(u[:, : len(self.names)]).sum(1), self._hyperprior
        if prior is None or prior.independent:
            return total
        values = self._hyperparameters(u)
        apart = sum(m.log_prob(column) for m, column in zip(prior.marginals, values.T, strict=True))
        return total + (prior.log_prob(values) - apart).nan_to_num(-torch.inf, 0.0, -torch.inf)

    def log_prob(self, laws: Laws, z: Tensor) -> Tensor:
        """Return each group's term (S, G) of the log density of z, with its part of the shared."""
        theta = self.product.decode(z)
        total = self._blocks.log_prob(laws, z, theta)
        for i, law in laws.items():
            total += law.log_prob(z[..., i], theta[..., i])
        return total.where(total < torch.inf, -torch.inf)

    def normal(self, u: Tensor, laws: Laws) -> tuple[Tensor, Tensor]:
        """Return the mean (S, G, L) and the deviations (S, G, free) of a like normal in z."""
        mean = u.new_zeros(len(u), self.groups, len(self.schema.latents))
        deviation = torch.ones_like(mean)
        for i, law in laws.items():
            mean[..., i], deviation[..., i] = law.normal()
        mean[..., self.shared] = u[:, None, len(self.names) :]
        return mean, deviation[..., self.free]

    def report(self, u: Tensor) -> Tensor:
        """Return the hyperparameters (S, H) as users get them."""
        if self._function is not None or not self.names:
            return self._hyperparameters(u)
        return torch.cat([v for law in self._default_laws(u).values() for v in law.summary()], 1)

    def for_new_group(self, function: Callable[..., Any] | None) -> Callable[[Tensor], Laws]:
        """Return `laws` for one new group: the same, or those of another function."""
        if self._function is None:
            if function is not None:
                raise ValueError("Default populations have no covariates. Leave `population` out.")
            return self.laws
        new = self._function if function is None else self._tried(function, 1)
        if new.governed != self.governed:
            names = quoted(self.schema.names[i] for i in self.governed)
            raise ValueError(f"The new group's population must govern {names}, like the others'.")
        if new.varying:
            raise ValueError(
                f"The population of {quoted(self.schema.names[i] for i in new.varying)} depends on "
                "the groups' covariates, which a new group lacks. Pass `population=`, a function "
                "like the first with the covariates of one new group."
            )
        return lambda u: new(self._arguments(u))

    def draw_group(self, u: Tensor, laws: Laws, generator: torch.Generator) -> Tensor:
        """Draw the parameters (S, L) of one group for each u."""
        theta = self.estimator.prior_draws(len(u), generator).double()
        for i, z in zip(self.shared, u[:, len(self.names) :].T, strict=True):
            theta[:, i] = self.schema.latents[i].decode(z)

        def draw() -> Tensor:
            rows = theta.clone()
            for i, law in laws.items():
                rows[:, i] = law.draw(len(u), generator)[:, 0]
            return fill_remainders(self.estimator.prior.marginals, rows)

        return redrawn(draw, lambda rows: self._blocks.inside(rows)[:, None])

    def _default_laws(self, u: Tensor) -> dict[int, NormalScores]:
        values = self._hyperparameters(u).T[..., None]
        pairs = zip(self.free, values[0::2], values[1::2], strict=True)
        return {i: NormalScores(self.schema.latents[i], loc, scale) for i, loc, scale in pairs}

    def _hyperparameters(self, u: Tensor) -> Tensor:
        if (prior := self._hyperprior) is None:
            return u[:, :0]
        low, high = (torch.where(b.isinf(), FARTHEST, NEAREST) for b in (prior.low, prior.high))
        pairs = zip(prior.marginals, u[:, : prior.dimension].clamp(-low, high).T, strict=True)
        values = torch.stack([marginal.from_normal(z) for marginal, z in pairs], 1)
        return fill_remainders(prior.marginals, values)

    def _arguments(self, u: Tensor) -> dict[str, Tensor]:
        return by_name(self.names, self.vectors, self._hyperparameters(u)[:, None])

    def _tried(self, function: Callable[..., Any], groups: int) -> PopulationFunction:
        u = normal(generator_for(0), 200, self.size) / 2
        u = u[self.log_hyperprior(u).isfinite()]
        u = u[len(u) == groups :]  # S is unlike G, so that swapped axes show.
        return PopulationFunction(function, self.schema, groups, self._arguments(u))

    def _read_hyperprior(self, hyperprior: Mapping[str, Any] | None, default: bool) -> Prior | None:
        if hyperprior is not None and not isinstance(hyperprior, Mapping):
            raise TypeError(
                f"hyperprior must be a dict of distributions by name, not a "
                f"{type(hyperprior).__name__}."
            )
        if default and hyperprior:
            raise ValueError(
                "Pass `population=` too: a function from the hyperparameters to a dict of torch "
                "distributions. With neither, each parameter gets a default population."
            )
        if default:
            parts = {"median": Normal(0.0, 1.0), "spread": HalfNormal(DEFAULT_SPREAD)}
            names = (self.schema.names[i] for i in self.free)
            hyperprior = {f"{name}_{part}": d for name in names for part, d in parts.items()}
        if not hyperprior:
            return None
        prior, trained = Prior.of(hyperprior), self.estimator.prior
        if taken := {*prior.names, *prior.vectors} & {*trained.names, *trained.vectors}:
            raise ValueError(
                f"{quoted(sorted(taken))} names both a hyperparameter and a parameter. Pass a "
                "`hyperprior` with other names."
            )
        return prior
