"""A user's own distribution, of which nothing is known but how to sample and score it."""

import copy
import io
import math
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import optimize
from torch import Tensor
from torch.distributions import Distribution, constraints

from .._arrays import as_array
from .._random import seeded

_NUMPY = np.random.mtrand._rand  # What `numpy.random.seed` seeds, and SciPy draws from.


class BlackBox:
    """An object with `sample` and `log_prob` (or `rvs` and `logpdf`), on float64 rows (N, D).

    Attributes:
        source: A copy of the object on the CPU, so that the user's own is never changed.
        draws: A fixed sample (10000, D).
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
        self._sample = self._run_sampler(10_000, seed=0)
        self.draws = as_array(self._sample, "The prior's sample").reshape(10_000, -1)

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return `n` rows, seeded from `generator`."""
        sample = self._run_sampler(max(n, 2), int(torch.randint(2**31, (), generator=generator)))
        return as_array(sample, "The prior's sample").reshape(max(n, 2), -1)[:n]

    def log_prob(self, rows: Tensor) -> Tensor:
        """Score rows (N, D), giving (N, 1), or (N, D) if the source scores each column apart."""
        accepted = self._accepted
        try:
            return self._score(rows, *accepted)
        except ValueError:
            # Some objects raise outside their support, so find the rows to blame.
            if len(rows) == 1:
                return torch.full_like(self._score(self.draws[:2], *accepted)[:1], -math.inf)
            return torch.cat([self.log_prob(half) for half in rows.chunk(2)])

    def bounds(self, column: int) -> tuple[float, float]:
        """Return a column's declared bounds, tightened to where the density ends.

        Custom priors seldom declare bounds, and a transformed distribution declares those of its
        transform: a log-uniform claims all positive numbers.
        """
        low, high = declared_bounds(self.source, self.draws.shape[1])[column].tolist()
        values = self.draws[:, column]
        least, most = values.min().item(), values.max().item()
        return (
            self._bound(column, int(values.argmin()), max(least - (most - least), low), low),
            self._bound(column, int(values.argmax()), min(most + (most - least), high), high),
        )

    def _bound(self, column: int, row: int, far: float, declared: float) -> float:
        """Move one entry of a draw towards `far`, and return where all density ends."""

        def possible(value: float, rows: Tensor = self.draws[row : row + 1]) -> bool:
            moved = rows.index_fill(1, torch.tensor(column), value)
            return bool((self.log_prob(moved).sum(1) > -math.inf).any())

        start = self.draws[row, column].item()
        if possible(far) or not possible(start):
            return declared
        end = optimize.bisect(lambda x: possible(x) - 0.5, start, far, xtol=1e-38, maxiter=2000)
        error = math.copysign(2e-15 * abs(end) + 1e-37, far - start)
        if abs(end - declared) <= abs(error) or possible(end + error, self.draws[:500]):
            return declared
        plain = 0.0, float(f"{end:.12g}"), float(np.float32(end)), end - error
        return next((bound for bound in plain if abs(bound - end) <= abs(error)), end - error)

    @cached_property
    def _accepted(self) -> tuple[bool, bool]:
        """Whether `log_prob` takes float64, and gradients. No object declares this, so try it."""
        rows = self.draws[:16].clone().requires_grad_()
        # A first call may estimate a normalising constant.
        with seeded(0), redirect_stdout(io.StringIO()), torch.enable_grad():
            for double, gradients in (True, True), (False, True), (True, False), (False, False):
                try:
                    scores = self._score(rows, double, gradients)
                    break
                except RuntimeError:
                    if not (double or gradients):  # Even rows like its own draws fail.
                        raise
        if not (scores > -math.inf).any():
            raise ValueError("The prior's `log_prob` is -inf or NaN at the prior's own draws.")
        return double, gradients

    def _run_sampler(self, n: int, seed: int) -> Any:
        with seeded(seed), redirect_stdout(io.StringIO()):
            return self.source.rvs(n) if self._scipy else self.source.sample(torch.Size([n]))

    def _score(self, rows: Tensor, double: bool, gradients: bool) -> Tensor:
        value: Any = rows.reshape(len(rows), *self._sample.shape[1:])
        if isinstance(self._sample, Tensor):
            value = value if gradients else value.detach()
            value = value if double else value.to(self._sample.dtype)
        else:
            value = value.detach().numpy()
        with np.errstate(all="ignore"):
            scores = self.source.logpdf(value) if self._scipy else self.source.log_prob(value)
        scores = as_array(scores, "The prior's log_prob", gradients=True)
        if scores.numel() % len(rows):
            raise TypeError(
                f"The prior's `log_prob` gave shape {tuple(scores.shape)} for {len(rows)} "
                "parameter sets. It must take a batch, and return one value for each."
            )
        return scores.masked_fill(scores.isnan(), -math.inf).reshape(len(rows), -1)


def declared_support(distribution: Any) -> constraints.Constraint | None:
    """Return a distribution's `support`, or None if it declares none."""
    try:
        return distribution.support
    except (AttributeError, NotImplementedError):
        return None


def declared_bounds(distribution: Any, dimension: int) -> Tensor:
    """Return the bounds (dimension, 2) that a distribution's `support` states, else infinite."""

    def bounds(support: Any, size: int) -> Tensor:
        if isinstance(support, constraints.cat):
            return torch.cat(list(map(bounds, support.cseq, support.lengths)))
        if isinstance(support, constraints.independent):
            return bounds(support.base_constraint, size)
        ends = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
        # In older releases of torch, a mixture declares the bounds of each of its components.
        low, high = (as_array(end, "A bound").flatten() for end in ends)
        low, high = (end.expand(size) if len(end) == 1 else end for end in (low, high))
        return torch.stack([low.view(size, -1).amin(1), high.view(size, -1).amax(1)], 1)

    return bounds(declared_support(distribution), dimension)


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
