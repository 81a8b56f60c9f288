"""A user's prior, in whatever form it came, as one object."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from .._arrays import as_array
from .adapter import PriorAdapter, suits_sbi
from .checks import check_draws, check_support
from .marginals import Marginal, as_marginal
from .parts import Empirical, Part, Single, parts_of
from .storage import parts_from_json, parts_to_json, storable


class Prior:
    """A joint prior over named parameters, in float64. Build one with `Prior.of`.

    Attributes:
        names: One name for each of the `dimension` parameters.
        marginals: Each parameter's marginal: exact where known, else fitted to draws.
        independent: Whether the joint is exactly the product of the marginals.
        has_density: False for a prior known only by its draws, whose `log_prob` is a stand-in.
        fills_box: Whether the joint has density wherever all of its marginals do. If not, values
            from the marginals must be checked against `log_prob`.
    """

    def __init__(self, names: Sequence[str], parts: Sequence[Part], source: Any = None) -> None:
        self.names, self._parts, self._source = tuple(names), tuple(parts), source
        self.marginals: tuple[Marginal, ...] = tuple(m for part in parts for m in part.marginals)
        self.dimension = len(self.marginals)
        self.independent = all(isinstance(part, Single) for part in parts)
        self.has_density = not any(isinstance(part, Empirical) for part in parts)
        self.fills_box = all(part.fills_box for part in parts)
        self.storable = all(map(storable, parts))
        bounds = torch.tensor([(m.low, m.high) for m in self.marginals], dtype=torch.float64)
        self.low, self.high = bounds.unbind(1)

        if len(self.names) != self.dimension:
            raise ValueError(
                f"The prior has {self.dimension} parameters, but there are {len(self.names)} "
                f"names: {list(self.names)}. Give one name for each parameter."
            )
        if len(set(self.names)) != self.dimension:
            raise ValueError(f"Give each parameter its own name, unlike in {list(self.names)}.")

    @classmethod
    def of(
        cls, prior: Any, names: Sequence[str] | None = None, theta: Tensor | None = None
    ) -> "Prior":
        """Take in a distribution, a list of them, a dict of them by name, or None with `theta`.

        Args:
            prior: Each distribution may be torch's, sbi's, a frozen one of SciPy's, a `Histogram`,
                or any object with `sample` and `log_prob`.
            names: The parameters' names, by default a dict's keys or else "theta_0" and so on.
            theta: Draws (N, D) that serve as the prior if that is None.
        """
        if names is not None:
            names = [names] if isinstance(names, str) else [str(name) for name in names]
        parts: list[Part]
        if isinstance(prior, Prior):
            return cls(prior.names if names is None else names, prior._parts, prior._source)
        if isinstance(prior, Mapping):
            keys = [str(key) for key in prior]
            if names is not None and names != keys:
                raise ValueError(
                    f"The prior names its parameters {keys}, but they are also named {names}. "
                    "Use the same names in the same order, or name them only in the prior."
                )
            names, parts = keys, [_named(key, entry) for key, entry in prior.items()]
        elif prior is not None:
            parts = parts_of(prior)
        elif theta is not None:
            parts = [Empirical.of(as_array(theta, "theta"))]
        else:
            raise ValueError("With no prior, the simulations serve as one: append some first.")

        dimension = sum(len(part.marginals) for part in parts)
        if not dimension:
            raise ValueError("The prior is empty. Give it at least one parameter.")
        return cls(
            [f"theta_{i}" for i in range(dimension)] if names is None else names, parts, prior
        )

    def with_marginals(self, marginals: Mapping[int, Marginal]) -> "Prior":
        """Return this prior with the marginals of some columns replaced."""
        parts: list[Part] = []
        for part in self._parts:
            first = sum(len(earlier.marginals) for earlier in parts)
            columns = range(first, first + len(part.marginals))
            changed = [Single(marginals[i]) for i in columns if i in marginals]
            if 0 < len(changed) < len(columns):
                raise ValueError(
                    f"The training prior ties {[self.names[i] for i in columns]} together, so it "
                    "is unclear what a new prior for only some of them leaves of it. Give each of "
                    "them a prior, or pass one joint distribution."
                )
            parts += changed or [part]
        return Prior(self.names, parts)

    def log_prob(self, theta: Tensor) -> Tensor:
        """Score `theta` (..., D), giving (...), with -inf outside the support."""
        rows = theta.double().reshape(math.prod(theta.shape[:-1]), theta.shape[-1])
        pieces = rows.split([len(part.marginals) for part in self._parts], dim=1)
        terms = [part.log_prob(piece) for part, piece in zip(self._parts, pieces, strict=True)]
        return torch.stack(terms).sum(0).reshape(theta.shape[:-1])

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return draws of shape (n, D)."""
        return torch.cat([part.draw(n, generator) for part in self._parts], dim=1)

    def snap(self, theta: Tensor) -> Tensor:
        """Put back on its bound any value that rounding to float32 could have pushed past it."""
        theta = theta.double()
        inside = theta.clamp(self.low, self.high)
        slack = (inside.abs() * 2**-22).minimum((self.high - self.low) * 1e-3)
        return torch.where((inside - theta).abs() <= slack, inside, theta)

    @cached_property
    def distribution(self) -> Distribution:
        """The prior as sbi wants it: the user's own object if that will do, else an adapter."""
        return self._source if suits_sbi(self._source, self) else PriorAdapter(self)

    def check_support(self, theta: Tensor) -> None:
        """Raise if `theta` (N, D) holds values that this prior rules out."""
        check_support(self, self.snap(theta))

    def check_draws(self, theta: Tensor) -> None:
        """Raise if `theta` (N, D) is plainly not from this prior; warn if it seems not to be."""
        check_draws(self, as_array(theta, "theta"))

    def to_json(self) -> dict[str, Any]:
        """Return plain data for `from_json`, which is the whole prior if it is `storable`."""
        return {"names": list(self.names), "parts": parts_to_json(self._parts)}

    @classmethod
    def from_json(cls, spec: Mapping[str, Any], prior: Any = None) -> "Prior":
        """Rebuild a stored prior. `prior` supplies what could not be stored, and must match."""
        given = None if prior is None else cls.of(prior)._parts
        parts = parts_from_json(spec["parts"], spec["names"], given)
        return cls(spec["names"], parts, prior)


def _named(name: Any, distribution: Any) -> Single:
    try:
        return Single(as_marginal(distribution))
    except (TypeError, ValueError) as error:
        error.args = (f"In the prior of {name!r}: {error}",)
        raise
