"""`Population`: the prior of a hierarchy, from its hyperparameters down to each group."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, HalfNormal, Independent, Normal

from ..._random import generator_for
from ..._tables import quoted
from ...priors import Prior, Remainder, columns_of, fill_remainders, normal_log_prob
from ...priors.convert import Block
from ..estimator import ACEEstimator
from .laws import CutClasses, CutDensity, Law, NormalScores, UserLaw

Laws = dict[int, Law]  # By column.

MOST_COMMON = 60  # Hyperparameters and shared parameters.
DEFAULT_SPREAD = 0.7  # The scale of the half-normal prior of a default population's deviation.
NEAREST, FARTHEST = 7.0, 30.0  # The largest normal score towards a bound, and away from any.
_VALIDATION = threading.RLock()


class Population:
    """The joint prior of the hyperparameters, the shared parameters and the groups' own.

    What is common to all groups is a vector u: the hyperparameters' normal scores under their
    prior, and then the shared parameters' z. The groups' parameters are z (S, G, L).

    Args:
        estimator: The posterior, whose prior holds for all that the population does not govern.
        groups: Their number G.
        hyperprior, function, shared: As in `ACEPosterior.hierarchical`.

    Attributes:
        hyperprior: That of the hyperparameters, or None if there are none.
        names: Those of the hyperparameters.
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
        shared: Sequence[Any] | str,
    ) -> None:
        self.estimator, self.groups, self.function = estimator, groups, function
        self.schema, self.product = estimator.net.schema, estimator.product
        keys = [shared] if isinstance(shared, str | int) else shared
        self.shared = sorted({i for key in keys for i in self._columns(key)})
        movable = self.product.movable.nonzero()[:, 0].tolist()
        self.free = [i for i in movable if i not in self.shared]
        if wrong := [self.schema.names[i] for i in self.shared if i not in movable]:
            raise ValueError(
                f"Only continuous parameters that are not fixed can be shared, unlike "
                f"{quoted(wrong)}. To give all groups one discrete value, use `posterior.given`."
            )
        self.hyperprior = prior = self._read_hyperprior(hyperprior)
        self.names, self._vectors = ((), ()) if prior is None else (prior.names, prior.vectors)
        self._count = len(self.names)
        self.size, self._dtype = self._count + len(self.shared), torch.float64
        if self.size > MOST_COMMON:
            raise ValueError(
                f"There are {self.size} hyperparameters and shared parameters, and the most is "
                f"{MOST_COMMON}. Give fewer parameters a population."
            )
        self.governed = self.free if function is None else self._try_function()
        self._shared_blocks, self._own_blocks = self._sort_blocks()

    def laws(self, u: Tensor, function: Callable[..., Any] | None = None) -> Laws:
        """Return the population of each governed parameter, given u (S, size)."""
        values = self._hyperparameters(u)
        if self.function is not None:
            with _unvalidated():
                return self._read(function or self.function, values)
        pairs = zip(self.free, values[..., None].unflatten(1, (-1, 2)).unbind(1), strict=True)
        return {i: NormalScores(self.schema.latents[i], *pair.unbind(1)) for i, pair in pairs}

    def log_hyperprior(self, u: Tensor) -> Tensor:
        """Return the log density (S,) of the hyperparameters' part of u."""
        total, prior = normal_log_prob(u[:, : self._count]).sum(1), self.hyperprior
        if prior is None or prior.independent:
            return total
        values = self._hyperparameters(u)
        apart = sum(m.log_prob(column) for m, column in zip(prior.marginals, values.T, strict=True))
        return total + (prior.log_prob(values) - apart).nan_to_num(-torch.inf, 0.0, -torch.inf)

    def log_prob(self, laws: Laws, z: Tensor) -> Tensor:
        """Return each group's term (S, G) of the log density of z, with its part of the shared."""
        theta = self.product.decode(z)
        total = self._log_blocks(self._own_blocks, z, theta)
        total += self._log_blocks(self._shared_blocks, z[:, :1], theta[:, :1]) / self.groups
        for i, law in laws.items():
            total += law.log_prob(z[..., i], theta[..., i])
        return total.where(total < torch.inf, -torch.inf)

    def normal(self, u: Tensor, laws: Laws) -> tuple[Tensor, Tensor]:
        """Return the mean (S, G, L) and the deviations (S, G, free) of a like normal in z."""
        mean = u.new_zeros(len(u), self.groups, len(self.schema.latents))
        deviation = torch.ones_like(mean)
        for i, law in laws.items():
            mean[..., i], deviation[..., i] = law.normal()
        mean[..., self.shared] = u[:, None, self._count :]
        return mean, deviation[..., self.free]

    def report(self, u: Tensor) -> dict[str, Tensor]:
        """Return the hyperparameters by name, as users get them."""
        if self.function is not None or not self.names:
            return by_name(self.names, self._vectors, self._hyperparameters(u))
        laws = (law for law in self.laws(u).values() if isinstance(law, NormalScores))
        return by_name(self.names, (), torch.cat([v for law in laws for v in law.summary()], 1))

    def check_new_group(self, function: Callable[..., Any] | None) -> None:
        """Raise unless the population, or a `function` in its place, is that of a single group."""
        if self.function is None and function is not None:
            raise ValueError("Default populations have no covariates. Leave `population` out.")
        laws = self.laws(torch.zeros(2, self.size, dtype=torch.float64), function)
        if sorted(laws) != self.governed:
            names = quoted(self.schema.names[i] for i in self.governed)
            raise ValueError(f"The new group's population must govern {names}, like the others'.")
        for law in laws.values():
            if isinstance(law, UserLaw) and law.has_covariates:
                raise ValueError(
                    f"The population of {law.latent.name!r} depends on the groups' covariates, "
                    "which a new group lacks. Pass `population=`, a function like the first with "
                    "the covariates of one new group."
                )

    def draw_group(
        self, u: Tensor, function: Callable[..., Any] | None, generator: torch.Generator
    ) -> Tensor:
        """Draw the parameters (S, L) of a new group, from the population or another `function`."""
        theta = self.estimator.prior_draws(len(u), generator).double()
        for i, z in zip(self.shared, u[:, self._count :].T, strict=True):
            theta[:, i] = self.schema.latents[i].decode(z)
        for i, law in self.laws(u, function).items():
            theta[:, i] = law.draw(len(u), generator)[:, 0]
        return theta

    def _read(self, function: Callable[..., Any], values: Tensor) -> Laws:
        """Call a user's function on hyperparameters (S, H), and check what it returns."""
        arguments = by_name(self.names, self._vectors, values[:, None].to(self._dtype))
        distributions, laws = function(**arguments), Laws()
        if not isinstance(distributions, Mapping):
            raise TypeError(
                "`population` must return a dict from a parameter's name to a torch distribution, "
                f"not a {type(distributions).__name__}."
            )
        for key, given in distributions.items():
            columns = self._columns(key)
            distribution, vector = self._checked(key, given, len(values), len(columns))
            for entry, i in enumerate(columns):
                latent = self.schema.latents[i]
                kind = CutClasses if latent.num_classes else CutDensity
                laws[i] = kind(latent, distribution, entry if vector else None)
        return laws

    def _hyperparameters(self, u: Tensor) -> Tensor:
        if (prior := self.hyperprior) is None:
            return u[:, :0]
        low, high = (torch.where(b.isinf(), FARTHEST, NEAREST) for b in (prior.low, prior.high))
        pairs = zip(prior.marginals, u[:, : self._count].clamp(-low, high).T, strict=True)
        return fill_remainders(
            prior.marginals, torch.stack([m.from_normal(z) for m, z in pairs], 1)
        )

    def _log_blocks(self, blocks: list[tuple[Block, slice]], z: Tensor, theta: Tensor) -> Tensor:
        total = z.new_zeros(z.shape[:2])
        for block, run in blocks:
            total += block.log_prob(theta[..., run].flatten(0, 1)).view(total.shape)
            for i in range(run.start, run.stop):
                total -= self.schema.latents[i].log_jacobian(theta[..., i], z[..., i])
        return total

    def _columns(self, key: Any) -> list[int]:
        return columns_of(key, self.schema.names) or [self.schema.position(key)]

    def _read_hyperprior(self, hyperprior: Mapping[str, Any] | None) -> Prior | None:
        if hyperprior is not None and not isinstance(hyperprior, Mapping):
            raise TypeError(
                f"hyperprior must be a dict of distributions by name, not a "
                f"{type(hyperprior).__name__}."
            )
        if self.function is None:
            if hyperprior:
                raise ValueError(
                    "Pass `population=` too: a function from the hyperparameters to a dict of "
                    "torch distributions. With neither, each parameter gets a default population."
                )
            parts = {"median": Normal(0.0, 1.0), "spread": HalfNormal(DEFAULT_SPREAD)}
            names = (self.schema.names[i] for i in self.free)
            hyperprior = {f"{name}_{part}": d for name in names for part, d in parts.items()}
        if not hyperprior:
            return None
        prior, trained = Prior.of(hyperprior), self.estimator.prior
        if taken := {*prior.names, *prior.vectors} & {*trained.names, *trained.vectors}:
            raise ValueError(
                f"{quoted(sorted(taken))} names both a hyperparameter and a parameter. Give the "
                "hyperparameter another name."
            )
        return prior

    def _try_function(self) -> list[int]:
        """Call the user's function with torch's checks on, and return the columns it governs."""
        assert self.function is not None
        count = 50 + (self.groups == 50)  # Unlike G, so that swapped axes show.
        u = torch.randn(count, self.size, generator=generator_for(0), dtype=torch.float64)
        values, failure = self._hyperparameters(u / 2), None
        for self._dtype in (torch.float64, torch.float32):
            try:
                laws = self._read(self.function, values)
                break
            except RuntimeError as error:  # A product with a float32 matrix takes no float64.
                failure = failure or error
            except (TypeError, ValueError) as error:
                error.add_note(self._calling_note())
                raise
        else:
            assert failure is not None
            failure.add_note(self._calling_note())
            raise failure
        for i, law in laws.items():
            if i in self.shared or i in self.product.fixed:
                role = "shared" if i in self.shared else "fixed"
                raise ValueError(f"{law.latent.name!r} is {role}, so it cannot have a population.")
        return sorted(laws)

    def _calling_note(self) -> str:
        names = quoted(self.names) or "none"
        return (
            f"`population` gets each hyperparameter ({names}) by name, as a tensor (S, 1) drawn "
            "from the hyperprior, which must rule out impossible values such as a negative scale. "
            f"Covariates must be tensors ({self.groups},)."
        )

    def _checked(self, key: Any, given: Any, count: int, size: int) -> tuple[Distribution, bool]:
        """Return a distribution of scalars, and whether its last axis is that of a vector."""
        if not isinstance(given, Distribution):
            raise TypeError(
                f"The population of {key!r} must be a torch distribution, not a "
                f"{type(given).__name__}."
            )
        distribution = given.base_dist if isinstance(given, Independent) else given
        shape, whole = tuple(distribution.batch_shape), (count, self.groups)
        vector = size > 1 and (len(shape) == 3 or distribution is not given)
        batch = shape[:-1] if vector else shape
        fits = len(batch) <= 2 and all(
            n in (1, m) for n, m in zip(batch[::-1], whole[::-1], strict=False)
        )
        if distribution.event_shape or not fits or (vector and shape[-1] != size):
            raise ValueError(
                f"The population of {key!r} has the batch shape {shape} and the event shape "
                f"{tuple(distribution.event_shape)}. It must be a distribution of single numbers, "
                f"whose batch shape broadcasts to (S, G) = {whole}"
                + (f", or is (S, G or 1, {size})." if size > 1 else ".")
            )
        return distribution, vector

    def _sort_blocks(self) -> tuple[list[tuple[Block, slice]], list[tuple[Block, slice]]]:
        """Return the blocks of the prior that are shared, and those that each group keeps."""
        shared, own = [], []
        for prior in dict.fromkeys([self.estimator.record.prior, self.estimator.prior]):
            ends = accumulate(len(block.marginals) for block in prior.blocks)
            for block, end in zip(prior.blocks, ends, strict=True):
                run = slice(end - len(block.marginals), end)
                columns = {
                    i
                    for i in range(run.start, end)
                    if i not in self.product.fixed and not isinstance(prior.marginals[i], Remainder)
                }
                in_force, walled = (
                    prior is self.estimator.prior,
                    not getattr(block, "fills_box", True),
                )
                if columns.isdisjoint([*self.shared, *self.governed]):
                    own += [(block, run)] * (in_force and bool(columns))
                elif columns.issubset(self.shared):
                    shared += [(block, run)] * in_force
                elif walled or (in_force and not columns.issubset(self.governed)):
                    others = "" if walled else ", or give them all a population"
                    raise ValueError(
                        f"The prior ties {quoted(prior.names[run])} together. Share them all, or "
                        f"leave them all to that prior{others}. Otherwise, train on parameters "
                        "with independent priors, and apply any constraint in the simulator."
                    )
        return shared, own


def by_name(names: Sequence[str], vectors: Sequence[str], values: Tensor) -> dict[str, Tensor]:
    """Split values (..., D) by name. The entries of a vector stay together on the last axis."""
    runs = {vector: columns_of(vector, names) for vector in vectors}
    owners = {i: vector for vector, run in runs.items() for i in run}
    return {
        owners.get(i, name): values[..., runs[owners[i]] if i in owners else i]
        for i, name in enumerate(names)
    }


@contextmanager
def _unvalidated() -> Iterator[None]:
    """Let far-out hyperparameters give NaN, which is rejected, instead of an error."""
    with _VALIDATION:
        before = Distribution._validate_args
        Distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            Distribution.set_default_validate_args(before)
