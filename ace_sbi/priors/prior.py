"""The `Prior`: a torch distribution over named parameters, whatever form the user gave it."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, biject_to, constraints

from .._arrays import as_array
from .blackbox import declared_bounds, declared_support
from .checks import MOST_ROWS, REMEDY, check_marginals, compare_draws
from .convert import Block, as_blocks, unwrap
from .empirical import Empirical
from .families import is_sbi
from .joint import Dirichlet, Joint
from .marginals import Marginal, Remainder
from .storage import block_to_json, blocks_from_json


class Prior(Distribution):
    """A prior over D named parameters, as a product of independent blocks. See `Prior.of`.

    It computes in float64 on the CPU, and is the torch distribution that sbi's tools ask for.

    Attributes:
        names: The name of each of the `dimension` columns.
        vectors: The names that stand for several columns, as "w" does for "w[0]" and "w[1]".
        blocks: The independent marginals and joints, in the order of the columns.
        marginals: Each parameter's marginal: exact where known, else fitted to draws.
        low, high: The bounds (D,) of the marginals, which make up the prior's box.
        independent: Whether the prior is the product of its marginals.
        has_density: False for a prior known only by its draws, whose `log_prob` is an estimate.
        storable: Whether `to_json` holds the whole prior.

    Example:
        >>> prior = Prior.of({"rate": stats.gamma(2), "w": stats.norm([0, 0])})
        >>> prior.names
        ('rate', 'w[0]', 'w[1]')
        >>> prior.log_prob(prior.sample((5,))).shape
        torch.Size([5])
    """

    def __init__(
        self,
        names: Sequence[str],
        blocks: Sequence[Block],
        source: Any = None,
        vectors: Sequence[str] = (),
    ) -> None:
        self.names, self.blocks, self._source = tuple(names), tuple(blocks), source
        self.marginals: tuple[Marginal, ...] = tuple(m for b in blocks for m in b.marginals)
        self.dimension = len(self.marginals)
        if not self.dimension:
            raise ValueError("The prior is empty. Give it at least one parameter.")
        if len(self.names) != self.dimension:
            raise ValueError(
                f"The prior has {self.dimension} parameters, but there are {len(self.names)} "
                f"names: {list(self.names)}. Give one name for each parameter."
            )
        if len(set(self.names)) != self.dimension:
            raise ValueError(f"Give each parameter its own name, unlike in {list(self.names)}.")
        super().__init__(event_shape=torch.Size([self.dimension]), validate_args=False)

        self.vectors = tuple(name for name in vectors if columns_of(name, self.names))
        self.independent = all(isinstance(block, Marginal) for block in blocks)
        self.has_density = not any(isinstance(block, Empirical) for block in blocks)
        self.storable = all(block.storable for block in blocks if isinstance(block, Joint))
        bounds = torch.tensor([(m.low, m.high) for m in self.marginals], dtype=torch.float64)
        self.low, self.high = bounds.unbind(1)
        self.device = torch.device("cpu")
        self._sizes = [len(block.marginals) for block in blocks]

    @classmethod
    def of(
        cls, prior: Any, names: Sequence[str] | None = None, theta: Tensor | None = None
    ) -> "Prior":
        """Read a user's prior.

        Args:
            prior: A distribution, a list of them, a dict of them by name, or None. Each may be
                torch's, sbi's, SciPy's, a `Histogram`, or any object with `sample` and `log_prob`.
            names: The columns' names. By default they are a dict's keys, with "w[0]" and so on
                for a vector "w", or else "theta_0" and so on.
            theta: Draws (N, D) that serve as the prior if that is None.
        """
        if names is not None:
            names = [names] if isinstance(names, str) else [str(name) for name in names]
        if isinstance(prior, Prior):
            names = prior.names if names is None else names
            return cls(names, prior.blocks, prior._source, prior.vectors)
        if isinstance(prior, Mapping):
            named = {str(key): _blocks_of(entry, key) for key, entry in prior.items()}
            sizes = {key: _size(blocks) for key, blocks in named.items()}
            keys = [k if n == 1 else f"{k}[{i}]" for k, n in sizes.items() for i in range(n)]
            if names not in (None, keys, list(named)):
                raise ValueError(
                    f"The prior names its parameters {keys}, but they are also named {names}. "
                    "Use the same names in the same order, or name them only in the prior."
                )
            vectors = [key for key, size in sizes.items() if size > 1]
            return cls(keys, [b for blocks in named.values() for b in blocks], prior, vectors)
        if prior is None and theta is None:
            raise ValueError("With no prior, the simulations serve as one: append some first.")
        blocks = [Empirical.fit(as_array(theta, "theta"))] if prior is None else _flatten(prior)
        names = [f"theta_{i}" for i in range(_size(blocks))] if names is None else names
        return cls(names, blocks, prior)

    @classmethod
    def from_marginals(cls, names: Sequence[str], marginals: Sequence[Marginal]) -> "Prior":
        """Return the prior in which only the shares of a simplex depend on one another."""
        blocks: list[Any] = []
        for marginal in marginals:
            if isinstance(marginal, Remainder):
                betas = [beta.parameters for beta in blocks[-marginal.count :]]
                last = betas[0]["b"] - sum(beta["a"] for beta in betas[1:])
                blocks[-marginal.count :] = [Dirichlet([*(beta["a"] for beta in betas), last])]
            else:
                blocks.append(marginal)
        return cls(names, blocks)

    def with_marginals(self, entries: Mapping[Any, Any]) -> "Prior":
        """Return this prior with some parameters' distributions replaced.

        Args:
            entries: New distributions by name or column number. A vector's name takes one of the
                vector's size, which may be joint, or one of a single variable for every entry.
        """
        new: dict[int, Block] = {}  # By first column.
        replaced: list[int] = []
        for key, entry in entries.items():
            columns, blocks = self._columns(key), _blocks_of(entry, key)
            blocks = blocks * len(columns) if _size(blocks) == 1 else blocks
            if _size(blocks) != len(columns):
                wanted = "one parameter" if len(columns) == 1 else f"{len(columns)} parameters"
                raise ValueError(
                    f"{key!r} needs a distribution of {wanted}, but this has {_size(blocks)}. Give "
                    "each parameter its own, or pass one joint prior over them all."
                )
            new |= _by_column(blocks, columns[0])
            replaced += columns
        if len(set(replaced)) < len(replaced):
            raise ValueError("A parameter is given twice. Give each one name or number.")

        for first, block in _by_column(self.blocks, 0).items():
            tied = range(first, first + len(block.marginals))
            if set(tied).isdisjoint(replaced):
                new[first] = block
            elif not set(tied).issubset(replaced):
                raise ValueError(
                    f"The training prior ties {[self.names[i] for i in tied]} together, so it "
                    "is unclear what a new prior for only some of them leaves of it. Give each of "
                    "them a prior, or pass one joint distribution."
                )
        return Prior(self.names, [new[first] for first in sorted(new)], vectors=self.vectors)

    @property
    def fills_box(self) -> bool:
        """Whether there is density all over the box. If not, `log_inside` tells where."""
        return all(block.fills_box for block in self.blocks if isinstance(block, Joint))

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return float64 draws (n, D) on the CPU."""
        return torch.column_stack([block.draw(n, generator) for block in self.blocks])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return draws (*sample_shape, D) on `device`, in float32 unless that is too coarse."""
        return self._out(self.draw(math.prod(sample_shape)).reshape(*sample_shape, self.dimension))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density (...) of parameters (..., D), with -inf outside the support.

        The result is on the device of `value`, and is float64 if that is.
        """
        theta = as_array(value, "theta", gradients=True)
        double = getattr(value, "dtype", None) == torch.float64
        pieces = self._split(theta if double else self.snap(theta))
        terms = torch.column_stack([block.log_prob(rows) for block, rows in pieces])
        device = value.device if isinstance(value, Tensor) else self.device
        return terms.sum(1).reshape(theta.shape[:-1]).to(device, None if double else self._dtype)

    def log_inside(self, theta: Tensor) -> Tensor:
        """Return the log-probability (...) that float64 parameters (..., D) of the box are allowed.

        It is 0 or -inf, except just beyond a wall that is known only from draws.
        """
        total = theta.new_zeros(theta.shape[:-1])
        for block, rows in self._split(theta):
            if isinstance(block, Joint) and not block.fills_box:
                total = total + block.log_inside(rows).view(total.shape)
        return total

    def snap(self, theta: Tensor) -> Tensor:
        """Put back on its bound any value that rounding to float32 could have pushed past it."""
        theta = theta.double()
        inside = theta.clamp(self.low, self.high)
        slack = (inside.abs() * 2**-22).minimum((self.high - self.low) * 1e-3)
        return torch.where((inside - theta).abs() <= slack, inside, theta)

    def check_support(self, theta: Tensor) -> None:
        """Raise if `theta` (N, D) holds values that this prior rules out."""
        theta = self.snap(theta)
        remedy = REMEDY if self.has_density else "Give ACE a prior that covers all the simulations."
        check_marginals(self.names, self.marginals, theta, remedy)
        # Rounding may push a rare row across an inner wall, or onto a bound that has no density.
        rows = theta[:: len(theta) // MOST_ROWS + 1]
        impossible = self.log_prob(rows).isneginf() & ((rows > self.low) & (rows < self.high)).all(
            1
        )
        if impossible.sum() > 1e-3 * len(rows):
            example = dict(zip(self.names, rows[impossible][0].tolist(), strict=True))
            raise ValueError(
                f"{impossible.double().mean():.1%} of the simulations are outside the prior, which "
                f"has no density at {example}, for example. {remedy}"
            )

    def check_draws(self, theta: Tensor) -> None:
        """Raise if `theta` (N, D) is plainly not from this prior; warn if it seems not to be."""
        theta = as_array(theta, "theta")
        if theta.shape[1:] != self.event_shape:
            raise ValueError(
                f"theta has shape {tuple(theta.shape)}, but the prior has {self.dimension} "
                f"parameters, so it must have shape (N, {self.dimension})."
            )
        self.check_support(theta)
        if self.has_density and len(theta) > 1:
            compare_draws(self.names, self.snap(theta), self.draw)

    def to_json(self) -> dict[str, Any]:
        """Return plain data for `from_json`."""
        spec = {"names": list(self.names), "parts": list(map(block_to_json, self.blocks))}
        return spec | ({"vectors": list(self.vectors)} if self.vectors else {})

    @classmethod
    def from_json(cls, spec: Mapping[str, Any], prior: Any = None) -> "Prior":
        """Rebuild a stored prior. `prior` supplies what could not be stored, and must match."""
        given = None if prior is None else cls.of(prior).blocks
        blocks = blocks_from_json(spec["parts"], spec["names"], given)
        return cls(spec["names"], blocks, prior, spec.get("vectors", ()))

    def to(self, device: str | torch.device) -> Self:
        """Return a copy whose draws and moments are on `device`."""
        moved = copy.copy(self)
        moved.device = torch.device(device)
        return moved

    @property
    def distribution(self) -> Distribution:
        """What sbi gets: the user's own object if it has the right shape, support and device."""
        source, bounds = self._source, torch.stack([self.low, self.high], 1)
        suits = (
            isinstance(source, Distribution)
            and self.device.type == "cpu"
            and (source.batch_shape, source.event_shape) == ((), self.event_shape)
            and all(marginal.classes is None for marginal in self.marginals)
            and declared_support(source) is not None
            and torch.equal(declared_bounds(source, self.dimension), bounds)
            and (self.fills_box or _is_restricted(source))
        )
        return source if suits else self

    @property
    def support(self) -> constraints.Constraint:
        """The true support. sbi's transforms map to the box around it."""
        return _Support(self)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """None: the blocks check their own arguments."""
        return {}

    @property
    def mean(self) -> Tensor:
        """The mean (D,), estimated from a fixed sample."""
        return self._out(self._draws.mean(0))

    @property
    def variance(self) -> Tensor:
        """The variance (D,), estimated from a fixed sample."""
        return self._out(self._draws.var(0))

    def __repr__(self) -> str:
        return f"Prior({', '.join(self.names)})"

    @cached_property
    def _draws(self) -> Tensor:
        return self.draw(4000, torch.Generator().manual_seed(0))

    @cached_property
    def _dtype(self) -> torch.dtype:
        rounding = (self._draws.float() - self._draws).abs().median(0).values
        spread = self._draws.std(0)
        return torch.float64 if ((rounding > 1e-4 * spread) & (spread > 0)).any() else torch.float32

    def _out(self, values: Tensor) -> Tensor:
        return values.to(self.device, self._dtype)

    def _split(self, theta: Tensor) -> list[tuple[Block, Tensor]]:
        rows = theta.reshape(math.prod(theta.shape[:-1]), theta.shape[-1])
        return list(zip(self.blocks, rows.split(self._sizes, 1), strict=True))

    def _columns(self, key: Any) -> list[int]:
        if key in self.names:
            return [self.names.index(key)]
        if columns := [int(key)] if key in range(self.dimension) else columns_of(key, self.names):
            return columns
        raise ValueError(
            f"There is no parameter {key!r}. Use one of the names {list(self.names)}, or a "
            f"column number from 0 to {self.dimension - 1}."
        )


def columns_of(vector: Any, names: Sequence[str]) -> list[int]:
    """Return the columns of a vector "w", which are a run of "w[0]", "w[1]" and so on, or none."""
    first = names.index(f"{vector}[0]") if f"{vector}[0]" in names else len(names)
    return [i for i in range(first, len(names)) if names[i] == f"{vector}[{i - first}]"]


class _Support(constraints.independent):
    """The prior's box when sbi wants a transform, and its true support when sbi checks a value."""

    def __init__(self, prior: Prior) -> None:
        super().__init__(constraints.cat([_interval(m) for m in prior.marginals], dim=-1), 1)
        self.prior = prior

    def check(self, value: Tensor) -> Tensor:
        theta = self.prior.snap(as_array(value, "theta"))
        return (self.prior.log_prob(theta) > -math.inf).to(value.device)


@biject_to.register(_Support)
def _to_box(support: _Support) -> Transform:
    return biject_to(constraints.independent(support.base_constraint, 1))


def _interval(marginal: Marginal) -> constraints.Constraint:
    low, high = marginal.low, marginal.high
    if marginal.classes is not None and not isinstance(marginal, Remainder):
        return constraints.integer_interval(low, high)
    if math.isfinite(low):
        return constraints.interval(low, high) if high < math.inf else constraints.greater_than(low)
    return constraints.less_than(high) if high < math.inf else constraints.real


def _is_restricted(source: Any) -> bool:
    """Return whether sbi itself knows of the walls inside this distribution's box."""
    source = unwrap(source)
    members = source.dists if is_sbi(source, "MultipleIndependent") else []
    return is_sbi(source, "RestrictedPrior") or any(map(_is_restricted, members))


def _flatten(prior: Any) -> list[Block]:
    if isinstance(prior, list | tuple):
        return [block for member in prior for block in _flatten(member)]
    return list(prior.blocks) if isinstance(prior, Prior) else as_blocks(prior)


def _blocks_of(entry: Any, name: Any) -> list[Block]:
    try:
        return list(entry.blocks) if isinstance(entry, Prior) else as_blocks(entry)
    except (TypeError, ValueError) as error:
        error.args = (f"In the prior of {name!r}: {error}",)
        raise


def _size(blocks: Sequence[Block]) -> int:
    return sum(len(block.marginals) for block in blocks)


def _by_column(blocks: Sequence[Block], first: int) -> dict[int, Block]:
    starts = accumulate((len(block.marginals) for block in blocks), initial=first)
    return dict(zip(starts, blocks, strict=False))
