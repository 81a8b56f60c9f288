"""The base classes of the simulators, with and without a known likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from numpy.typing import ArrayLike
from sbi.utils import BoxUniform
from torch import Tensor

from .._arrays import as_rows
from ._grid import Cells, GridPosterior
from ._inputs import as_observation, make_generator


class Parameter(NamedTuple):
    """A parameter: the bounds of its uniform prior, and the wider ones of the model itself."""

    name: str
    unit: str
    prior: tuple[float, float]
    possible: tuple[float, float] = (0.0, torch.inf)


class Simulator(ABC):
    """A stochastic model of T values, with independent uniform priors on its D parameters.

    Attributes:
        prior: The prior, an sbi `BoxUniform`.
        parameter_names: The names of the D columns of theta.
        units: The unit of each parameter, or "" if it has none.

    Example:
        >>> simulator = SIR()
        >>> theta = simulator.prior.sample((1000,))
        >>> simulator(theta, seed=0).shape
        torch.Size([1000, 10])
    """

    parameters: tuple[Parameter, ...]

    def __init__(self) -> None:
        self.parameter_names = [parameter.name for parameter in self.parameters]
        self.units = [parameter.unit for parameter in self.parameters]
        bounds = [parameter.prior for parameter in self.parameters]
        self._bounds = torch.tensor(bounds, dtype=torch.float64).T
        self.prior = BoxUniform(*self._bounds.float())

    def __call__(self, theta: ArrayLike, seed: int | None = None) -> Tensor:
        """Simulate once for each row of parameters.

        Args:
            theta: Parameters (D,) or (N, D). Labelled columns are matched by name.
            seed: Fixes the noise. Without it, `torch.manual_seed` governs.

        Returns:
            The data (N, T), in float32.
        """
        return self._simulate(self._checked(theta), make_generator(seed)).float()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abstractmethod
    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        """Map valid float64 parameters (N, D) to data (N, T)."""

    def _checked(self, theta: ArrayLike) -> Tensor:
        rows = as_rows(theta, "theta", self.parameter_names)
        for parameter, values in zip(self.parameters, rows.T, strict=True):
            low, high = parameter.possible
            wrong = ~values.isfinite() | (values < low) | (values > high)
            if wrong.any():
                row = int(wrong.nonzero()[0])
                raise ValueError(
                    f"{type(self).__name__} needs a finite {parameter.name} in "
                    f"[{low:g}, {high:g}], but row {row} of theta has {values[row]:g}."
                )
        return rows


class TractableSimulator(Simulator):
    """A simulator whose likelihood is known."""

    _length: ClassVar[int | None]  # Of an observation; None if any length will do.

    def log_likelihood(self, x: ArrayLike, theta: ArrayLike, pointwise: bool = False) -> Tensor:
        """Evaluate the exact likelihood of one observation.

        Args:
            x: The observation, (T,) or (1, T), with NaN where nothing was observed.
            theta: Parameters (D,) or (N, D).
            pointwise: Whether to give each point's term, given the points before it, as LOO needs.

        Returns:
            log p(x | theta) for each row of `theta`, (N,) in float64. With `pointwise`, the terms
            (N, T) that sum to it, of which those of missing points are 0.
        """
        score = self._terms if pointwise else self._score
        return score(as_observation(x, self._length), self._solve(self._checked(theta)))

    def _terms(self, x: Tensor, solution: Tensor) -> Tensor:
        """Return what each point adds (N, T) to the log-likelihood of those before it."""
        later = torch.ones(len(x) + 1, len(x), dtype=torch.bool).triu()
        totals = torch.stack(
            [self._score(x.masked_fill(mask, torch.nan), solution) for mask in later]
        )
        return totals.diff(dim=0).masked_fill(totals[:-1].isneginf(), 0.0).T

    def _solve(self, theta: Tensor) -> Tensor:
        """Do the part of the likelihood that is the same for every observation."""
        return theta

    @abstractmethod
    def _score(self, x: Tensor, solution: Tensor) -> Tensor:
        """Return the log-likelihood (N,) of `x` (T,), from the result of `_solve`."""


class GridSimulator(TractableSimulator):
    """A simulator with few enough parameters for its posterior to be integrated on a grid."""

    # A multiple of 100, so that no cell straddles an edge of a prior with 100 bins.
    _cells_per_axis: ClassVar[int] = 100

    def exact_posterior(
        self,
        x: ArrayLike,
        prior: Mapping[int, Callable[[Tensor], Tensor]] | None = None,
        given: Mapping[int, float] | None = None,
    ) -> GridPosterior:
        """Return p(theta | x), normalised on a grid that zooms in on its mass.

        Args:
            x: One observation, (T,) or (1, T), with NaN where nothing was observed.
            prior: For some columns of theta, a function from float64 values (N,) to their log
                density, up to a constant. It is cut off at the bounds of `self.prior`.
            given: For some columns of theta, the value at which they are fixed.

        Returns:
            A `GridPosterior`, with `mean`, `stddev`, `sample` and `log_prob`.

        Example:
            >>> simulator = OUP()
            >>> exact = simulator.exact_posterior(simulator([1.0, 0.5]))
            >>> exact.sample((1000,), seed=0).shape
            torch.Size([1000, 2])
        """
        observation = as_observation(x, self._length)
        prior, given = dict(prior or {}), dict(given or {})
        columns = range(len(self.parameters))
        for column in (*prior, *given):
            if column not in columns:
                raise ValueError(f"Expected a column number in {list(columns)}, got {column!r}.")
        if len(given) == len(columns):
            raise ValueError("`given` must leave at least one parameter free.")

        if given:
            bounds = self._bounds.clone()
            for column, value in given.items():
                bounds[:, column] = float(value)
            cells, solution = self._solve_grid(self._checked(bounds))
        else:
            cells, solution = self._whole_grid

        def log_density(theta: Tensor) -> Tensor:
            solved = solution if theta is cells.centres else self._solve(theta)
            log_prior = sum(prior[i](theta[:, i]) for i in prior if i not in given)
            return self._score(observation, solved) + log_prior

        return GridPosterior(log_density, cells, self.parameter_names)

    def _solve_grid(self, bounds: Tensor) -> tuple[Cells, Tensor]:
        cells = Cells.covering(bounds, self._cells_per_axis)
        return cells, self._solve(cells.centres)

    @cached_property
    def _whole_grid(self) -> tuple[Cells, Tensor]:
        return self._solve_grid(self._bounds)
