"""`PopulationFunction`: calls a user's `population`, and checks what it returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from ..._tables import quoted
from ...priors import columns_of
from ...variables import Schema
from .laws import CutClasses, CutDensity, Laws, validation


class PopulationFunction:
    """A function from hyperparameters by name, each (S, 1), to the laws of some parameters.

    Args:
        function: The user's.
        schema: The variables.
        groups: Their number G.
        examples: Ordinary hyperparameters, on which it is tried with torch's checks on.

    Attributes:
        governed: The columns for which it returns a distribution.
        varying: Those whose distribution differs among the groups.
    """

    def __init__(
        self, function: Callable[..., Any], schema: Schema, groups: int, examples: dict[str, Tensor]
    ) -> None:
        if not callable(function):
            raise TypeError(
                "population must be a function from the hyperparameters to a dict of torch "
                f"distributions, not a {type(function).__name__}."
            )
        self.function, self.schema, self.groups = function, schema, groups
        try:
            self._dtype = _working_type(function, examples)
        except Exception as error:
            raise ValueError(
                f"`population` raised {type(error).__name__}: {str(error)[:300]}\nIt gets each "
                f"hyperparameter ({quoted(examples) or 'none'}) by name, as a tensor (S, 1) from "
                "the hyperprior, which must rule out impossible values such as a negative scale. "
                f"A covariate must be a tensor ({groups},)."
            ) from error
        laws = self._laws(examples)
        self.governed = sorted(laws)
        self.varying = [i for i, law in laws.items() if law.has_covariates]

    def __call__(self, hyperparameters: dict[str, Tensor]) -> Laws:
        """Return the laws by column."""
        return Laws(self._laws(hyperparameters))

    def _laws(self, hyperparameters: dict[str, Tensor]) -> dict[int, CutClasses | CutDensity]:
        with validation(False):
            result = self.function(**{k: v.to(self._dtype) for k, v in hyperparameters.items()})
        if not isinstance(result, Mapping):
            raise TypeError(
                "`population` must return a dict from a parameter's name to a torch distribution, "
                f"not a {type(result).__name__}."
            )
        laws, count = {}, max(map(len, hyperparameters.values()), default=1)
        for key, given in result.items():
            columns = columns_named(self.schema, key)
            distribution, vector = self._checked(key, given, count, len(columns))
            for entry, i in enumerate(columns):
                latent = self.schema.latents[i]
                kind = CutClasses if latent.num_classes else CutDensity
                laws[i] = kind(latent, distribution, entry if vector else None)
        return laws

    def _checked(self, key: Any, given: Any, count: int, size: int) -> tuple[Distribution, bool]:
        """Return a distribution of single numbers, and whether its last axis is a vector's."""
        if not isinstance(given, Distribution):
            raise TypeError(
                f"The population of {key!r} must be a torch distribution, not a "
                f"{type(given).__name__}."
            )
        distribution = given.base_dist if isinstance(given, Independent) else given
        shape = tuple(distribution.batch_shape)
        vector = size > 1 and (len(shape) == 3 or distribution is not given)
        whole = (count, self.groups, size)[: 2 + vector]
        fits = all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))
        if distribution.event_shape or not fits or len(shape) > len(whole):
            raise ValueError(
                f"The population of {key!r} has the batch shape {shape} and the event shape "
                f"{tuple(distribution.event_shape)}. It must be a distribution of single numbers, "
                f"whose batch shape broadcasts to (S, G) = {whole[:2]}"
                + (f", or to (S, G, {size})." if size > 1 else ".")
            )
        return distribution.expand((*shape[:-1], size)) if vector else distribution, vector


def columns_named(schema: Schema, key: Any) -> list[int]:
    """Return the column of a name or a number, or the columns of a vector."""
    return columns_of(key, schema.names) or [schema.position(key)]


def by_name(names: Sequence[str], vectors: Sequence[str], values: Tensor) -> dict[str, Tensor]:
    """Split values (..., D) by name. The entries of a vector stay together on the last axis."""
    runs = {vector: columns_of(vector, names) for vector in vectors}
    owners = {i: vector for vector, run in runs.items() for i in run}
    return {
        owners.get(i, name): values[..., runs[owners[i]] if i in owners else i]
        for i, name in enumerate(names)
    }


@validation(True)
def _working_type(function: Callable[..., Any], examples: dict[str, Tensor]) -> torch.dtype:
    """Return float64, unless the function needs float32, as a product with such a matrix does."""
    try:
        function(**examples)
    except RuntimeError:
        function(**{name: values.float() for name, values in examples.items()})
        return torch.float32
    return torch.float64
