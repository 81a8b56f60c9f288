"""`Hierarchy`: the joint posterior of many groups and of their population."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._arrays import as_count, as_shape
from ..._random import generator_for
from ..._threads import limit_threads
from ..estimator import DRAWS_PER_THREAD, ACEEstimator
from ..inference_data import _whole_chains
from .chains import FEWEST_CHAINS, Chains
from .checks import check_coverage, check_errors, check_mixing
from .export import export_hierarchy
from .function import by_name
from .likelihood import GroupLikelihood
from .population import Population
from .reading import read_groups
from .sampling import Run, run

MOST_NUMBERS = 2**28  # Draws × groups × parameters in one call.


class Hierarchy:
    """The posterior of G groups whose parameters come from one population.

    `ACEPosterior.hierarchical` makes one, and describes the arguments. Draws come from Markov
    chains, which warm up in the first call that needs them.

    Attributes:
        groups: The groups' labels, a pandas index in the order of the draws and of any covariates.

    Example:
        >>> model = posterior.hierarchical(trials, by="subject")
        >>> draws = model.sample((1000,))
        >>> arviz.summary(model.to_inference_data())
    """

    def __init__(
        self,
        estimator: ACEEstimator,
        x: Any,
        hyperprior: Mapping[str, Any] | None = None,
        population: Callable[..., Any] | None = None,
        *,
        shared: Sequence[str | int] | str | None = None,
        locations: Any = None,
        by: Any = None,
    ) -> None:
        if not estimator.record.prior.has_density:
            raise ValueError(
                "A population is weighed against the training prior, but ACE was given none. Train "
                "with `ACE(prior)`, passing the distribution that the parameters were drawn from."
            )
        self._estimator = estimator
        self._data, self.groups = read_groups(estimator.record.format, x, locations, by)
        shared = () if shared is None else shared
        self._population = Population(estimator, len(self.groups), hyperprior, population, shared)
        self._likelihood = GroupLikelihood(estimator, self._data)

    def __repr__(self) -> str:
        population, names = self._population, self._estimator.prior.names
        parts = {
            "hyperparameters": population.names,
            "governed": [names[i] for i in population.governed],
            "shared": [names[i] for i in population.shared],
        }
        listed = "".join(f", {role}={list(part)}" for role, part in parts.items() if part)
        return f"Hierarchy({len(self.groups)} groups{listed})"

    def sample(
        self, sample_shape: int | Sequence[int] = (), *, seed: int | None = None
    ) -> dict[str, Tensor]:
        """Draw the hyperparameters and every group's parameters jointly.

        Args:
            sample_shape: The number of draws, such as (1000,).
            seed: Fixes the draws. Without it, `torch.manual_seed` governs.

        Returns:
            A dict by name. A hyperparameter or a shared parameter is (*sample_shape,), and any
            other is (*sample_shape, G). A vector has its own axis last.

        Example:
            >>> draws = model.sample((1000,), seed=0)
            >>> draws["mu"].shape, draws["effect"].shape
            (torch.Size([1000]), torch.Size([1000, 8]))
        """
        shape = as_shape(sample_shape)
        u, z = self._draw(math.prod(shape), generator_for(seed), shuffled=True)
        return self._named(u, self._estimator.product.decode(z), shape)

    def sample_new_group(
        self,
        sample_shape: int | Sequence[int] = (),
        *,
        population: Callable[..., Any] | None = None,
        seed: int | None = None,
    ) -> dict[str, Tensor]:
        """Draw the hyperparameters, and the parameters of a group that has not been seen.

        Args:
            sample_shape: The number of draws, such as (1000,).
            population: If the population has covariates, the same function with the new group's.
            seed: Fixes the draws.

        Returns:
            The dict of `sample`, without the axis of the groups.

        Example:
            >>> (model.sample_new_group((1000,))["effect"] > 0).float().mean()
        """
        shape, generator = as_shape(sample_shape), generator_for(seed)
        laws = self._population.for_new_group(population)
        u, _ = self._draw(math.prod(shape), generator, shuffled=True)
        return self._named(u, self._population.draw_group(u, laws(u), generator), shape)

    def to_inference_data(
        self,
        num_samples: int = 1000,
        *,
        design: Sequence[str | int] | None = None,
        log_likelihood: bool | None = None,
        predictive: bool = False,
        seed: int | None = None,
    ) -> Any:
        """Export draws to ArviZ, with the groups' labels along the dimension "group_id".

        The draws are in the order of the chains, so ArviZ's `r_hat` and `ess` judge the sampler.

        Args:
            num_samples: How many draws to take. It is rounded up to a multiple of four.
            design: As in `ACEPosterior.to_inference_data`.
            log_likelihood: Whether to include each trial's term, which LOO needs. By default it is
                included if that takes at most 2²⁴ numbers.
            predictive: Whether to include data that are drawn for every group.
            seed: Fixes the draws.

        Returns:
            An `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x.

        Example:
            >>> arviz.plot_forest(model.to_inference_data(), var_names=["effect"], combined=True)
        """
        count, generator = _whole_chains(as_count(num_samples, "num_samples")), generator_for(seed)
        u, z = self._draw(count, generator, shuffled=False)
        return export_hierarchy(
            self._population,
            self._data,
            self.groups,
            *self._values(u, self._estimator.product.decode(z)),
            generator,
            design=design,
            log_likelihood=log_likelihood,
            predictive=predictive,
        )

    def save(self, path: str | PathLike[str]) -> NoReturn:
        """Raise an error that says what to save instead."""
        raise ValueError(
            "A hierarchy holds your data and the code of its population, which a file cannot. Save "
            "the posterior that it came from, which keeps the network, the learned likelihood and "
            "the prior, and call `hierarchical` again after loading. To keep the draws, use "
            "`to_inference_data().to_netcdf(path)`."
        )

    def _draw(self, count: int, generator: torch.Generator, shuffled: bool) -> Run:
        """Return u (count, size) and z (count, G, L): shuffled, or chain after chain."""
        groups, size = len(self.groups), self._estimator.prior.dimension
        if count * groups * size > MOST_NUMBERS:
            raise ValueError(
                f"{count:,} draws of {groups:,} groups are too many for one call, which holds "
                f"{MOST_NUMBERS:,} numbers. Ask for {MOST_NUMBERS // (groups * size):,} at a time."
            )
        with torch.inference_mode(), limit_threads(FEWEST_CHAINS * groups // DRAWS_PER_THREAD):
            kept, whole = run(self._chains, count, generator)
            check_mixing(self._population, whole, list(map(str, self.groups)))
            check_coverage(self._population, whole.u.flatten(0, 1))
            check_errors(self._chains, whole.z.flatten(0, 1))
        rows = torch.linspace(0, kept.u.shape[:2].numel() - 1, count, dtype=torch.float64).long()
        rows = rows[torch.randperm(count, generator=generator)] if shuffled else rows
        return Run(*(part.transpose(0, 1).flatten(0, 1)[rows] for part in kept))

    def _values(self, u: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the hyperparameters and the parameters in the type of the simulated ones."""
        estimator, dtype = self._estimator, self._estimator.dtype
        return self._population.report(u).to(dtype), estimator.inside(theta.to(dtype))

    def _named(self, u: Tensor, theta: Tensor, shape: tuple[int, ...]) -> dict[str, Tensor]:
        """Name the hyperparameters, and parameters (S, G, D) or (S, D)."""
        population, prior = self._population, self._estimator.record.prior
        hyperparameters, theta = self._values(u, theta)
        named = by_name(population.names, population.vectors, hyperparameters)
        for name, part in by_name(prior.names, prior.vectors, theta).items():
            named[name] = part[:, 0] if theta.ndim == 3 and population.is_shared[name] else part
        return {
            name: part.reshape(shape + part.shape[1:]).to(self._estimator.net.device).contiguous()
            for name, part in named.items()
        }

    @cached_property
    def _chains(self) -> Chains:
        chains = Chains(self._population, self._likelihood, generator_for(0))
        if not (possible := chains.possible.all(0)).all():
            raise ValueError(
                f"No parameters were found that suit both the population and the data of group "
                f"{self.groups[int(possible.byte().argmin())]!r}. Check the units of the "
                "hyperprior, that the population lies within the training prior, and that the "
                "groups can have the same shared parameters."
            )
        return chains
