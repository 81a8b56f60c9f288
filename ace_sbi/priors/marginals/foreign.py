"""Distributions of which nothing is known but how to sample and score them."""

import copy
import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from ..._arrays import as_array
from ..._random import seeded

_NUMPY = np.random.mtrand._rand  # What `numpy.random.seed` seeds, and SciPy draws from.


class Foreign:
    """A user's object with `sample` and `log_prob` (or `rvs` and `logpdf`), on float64 rows.

    It works on a copy, so the user's object is never changed.

    Attributes:
        draws: A fixed sample, of shape (10000, D).
    """

    def __init__(self, distribution: Any) -> None:
        self._scipy = hasattr(distribution, "rvs") and hasattr(distribution, "logpdf")
        if not (self._scipy or all(hasattr(distribution, m) for m in ("sample", "log_prob"))):
            raise TypeError(
                f"A prior cannot be a {type(distribution).__name__}. Pass a torch distribution, "
                "a frozen scipy.stats distribution such as `norm(0, 1)`, a `Histogram`, or an "
                "object with `sample(sample_shape)` and `log_prob(value)`."
            )
        self.source = _lenient_copy(distribution)
        with _quietly(0):
            raw = self._sample(10_000)
        self._shape = raw.shape[1:]
        self._dtype = raw.dtype if isinstance(raw, Tensor) else None
        self.draws = as_array(raw, "The prior's sample").reshape(10_000, -1)
        self._precise = self._differentiable = False

    def log_prob(self, value: Tensor) -> Tensor:
        """Score rows (N, D), giving (N, 1), or (N, D) if the source scores each column apart."""
        try:
            return self._score(value)
        except ValueError:
            # Some objects raise outside their support, so find the rows to blame.
            if len(value) == 1:
                return torch.full_like(self._score(self.draws[:2])[:1], -math.inf)
            return torch.cat([self.log_prob(half) for half in value.chunk(2)])

    def probe(self) -> None:
        """Find out whether `log_prob` takes float64 and gradients. Call it before scoring."""
        rows = self.draws[:16].clone().requires_grad_()
        with _quietly(0), torch.enable_grad():  # A first call may estimate a normalising constant.
            for self._precise, self._differentiable in (True, True), (False, True), (True, False):
                with suppress(RuntimeError):
                    self._score(rows)
                    break
            else:
                self._precise = False
            scores = self._score(rows)
        if not (scores > -math.inf).any():
            raise ValueError("The prior's `log_prob` is -inf or NaN at the prior's own draws.")

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return `n` rows, seeded from `generator`."""
        with _quietly(int(torch.randint(2**31, (), generator=generator))):
            raw = self._sample(max(n, 2))
        return as_array(raw, "The prior's sample").reshape(max(n, 2), -1)[:n]

    def bounds(self, column: int, low: float, high: float) -> tuple[float, float]:
        """Tighten a column's declared bounds to where the density ends, if that is a plain wall.

        Custom priors seldom declare bounds, and a transformed distribution declares those of its
        transform: a log-uniform claims all positive numbers.
        """
        values = self.draws[:, column]
        reach = (values.max() - values.min()).item()
        return (
            self._wall(column, int(values.argmin()), max(values.min().item() - reach, low), low),
            self._wall(column, int(values.argmax()), min(values.max().item() + reach, high), high),
        )

    def _wall(self, column: int, row: int, far: float, declared: float) -> float:
        def possible(value: float, rows: Tensor = self.draws[row : row + 1]) -> bool:
            moved = rows.index_fill(1, torch.tensor(column), value)
            return bool((self.log_prob(moved).sum(1) > -math.inf).any())

        if possible(far):
            return declared
        inner, outer = _bisect(possible, self.draws[row, column].item(), far)
        if outer == declared or possible(outer, self.draws[:500]):
            return declared
        wall = min(inner, outer, key=lambda value: len(repr(value)))
        return wall if abs(wall) > 1e-37 else 0.0

    def _sample(self, n: int) -> Any:
        return self.source.rvs(n) if self._scipy else self.source.sample(torch.Size([n]))

    def _score(self, value: Tensor) -> Tensor:
        rows: Any = value.reshape(len(value), *self._shape)
        if self._dtype is None:
            rows = rows.detach().numpy()
        else:
            rows = rows if self._differentiable else rows.detach()
            rows = rows if self._precise else rows.to(self._dtype)
        with np.errstate(all="ignore"):
            scores = self.source.logpdf(rows) if self._scipy else self.source.log_prob(rows)
        scores = as_array(scores, "The prior's log_prob", gradients=True)
        if scores.numel() % len(value):
            raise TypeError(
                f"The prior's `log_prob` gave shape {tuple(scores.shape)} for {len(value)} "
                "parameter sets. It must take a batch, and return one value for each."
            )
        scores = scores.reshape(len(value), -1)
        return scores.masked_fill(scores.isnan(), -math.inf)


def declared_bounds(distribution: Any, dimension: int) -> Tensor:
    """Return the (dimension, 2) bounds that a distribution's `support` states, else infinite."""
    try:
        support = distribution.support
    except (AttributeError, NotImplementedError):
        support = None
    return _bounds(support, dimension)


def _bounds(support: Any, dimension: int) -> Tensor:
    if isinstance(support, constraints.cat):
        parts = zip(support.cseq, support.lengths, strict=True)
        return torch.cat([_bounds(part, length) for part, length in parts])
    if isinstance(support, constraints.independent):
        return _bounds(support.base_constraint, dimension)
    low = as_array(getattr(support, "lower_bound", -math.inf), "The lower bound")
    high = as_array(getattr(support, "upper_bound", math.inf), "The upper bound")
    return torch.stack([low.flatten().expand(dimension), high.flatten().expand(dimension)], 1)


def _bisect(holds: Callable[[float], bool], inner: float, outer: float) -> tuple[float, float]:
    """Return the neighbouring floats between which `holds` ends, by halving their ranks."""

    def rank(value: float) -> int:
        return int(np.float64(abs(value)).view(np.int64)) * (1 if value > 0 else -1)

    while abs(rank(inner) - rank(outer)) > 1:
        between = (rank(inner) + rank(outer)) // 2
        middle = math.copysign(np.int64(abs(between)).view(np.float64), between)
        inner, outer = (middle, outer) if holds(middle) else (inner, middle)
    return inner, outer


def _lenient_copy(distribution: Any) -> Any:
    """Copy to the CPU, with torch's checks off so that values outside score -inf."""
    parts: dict[int, Any] = {id(_NUMPY): _NUMPY}  # Shared, so that it can still be seeded.
    result = copy.deepcopy(distribution, parts)
    for part in parts.values():
        if isinstance(part, Distribution):
            part._validate_args = False
        elif isinstance(part, Tensor):
            part.data = part.data.cpu()
    return result


@contextmanager
def _quietly(seed: int) -> Iterator[None]:
    """Seed a sampler, and silence it."""
    with seeded(seed), redirect_stdout(io.StringIO()):
        yield
