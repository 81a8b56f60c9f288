"""Blocks of parameters that depend on one another: Gaussian, Dirichlet, or a user's own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from scipy import special
from torch import Tensor

from .._arrays import as_array
from .blackbox import BlackBox
from .families import to_recipe
from .marginals import Discrete, Marginal, Normal, Remainder, Scipy, fitted_marginal
from .marginals.base import TINY


class Joint(ABC):
    """A joint distribution of K parameters, on float64 rows (N, K).

    Attributes:
        marginals: Each parameter's marginal: exact where known, else fitted to draws.
        fills_box: Whether there is density wherever all the marginals have some.
        storable: Whether `arguments` hold the whole distribution.
    """

    marginals: Sequence[Marginal]
    fills_box = True
    storable = True

    @abstractmethod
    def log_prob(self, rows: Tensor) -> Tensor:
        """Return the log density (N,), which is -inf outside the support and at NaN."""

    @abstractmethod
    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Return `n` independent rows."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Return the plain data that a file holds beside the marginals."""

    def log_inside(self, rows: Tensor) -> Tensor:
        """Return the log-probability (N,) that each row lies in the support: 0 or -inf if known."""
        return (self.log_prob(rows) > -math.inf).double().log()


class Gaussian(Joint):
    """A multivariate normal, with the Cholesky factor `scale_tril` of its covariance."""

    def __init__(self, loc: Any, scale_tril: Any) -> None:
        self.loc = as_array(loc, "The mean").clone().flatten()
        self.scale_tril = as_array(scale_tril, "The scale").reshape(len(self.loc), -1).clone()
        self.marginals = list(map(Normal, self.loc.tolist(), self.scale_tril.norm(dim=1).tolist()))

    def log_prob(self, rows: Tensor) -> Tensor:
        z = torch.linalg.solve_triangular(self.scale_tril, (rows - self.loc).T, upper=False)
        volume = (self.scale_tril.diagonal() * math.sqrt(2 * math.pi)).log().sum()
        return (-z.square().sum(0) / 2 - volume).nan_to_num(-math.inf, neginf=-math.inf)

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        z = torch.randn(n, len(self.loc), generator=generator, dtype=torch.float64)
        return self.loc + z @ self.scale_tril.T

    def arguments(self) -> dict[str, Any]:
        return {"loc": self.loc.tolist(), "scale_tril": self.scale_tril.tolist()}


class Dirichlet(Joint):
    """K shares that sum to one. The density is that of the first K - 1, which fix the last."""

    fills_box = False

    def __init__(self, concentration: Any) -> None:
        self.concentration = alpha = as_array(concentration, "The concentration").clone()
        if len(alpha) < 2 or not ((alpha > 0) & alpha.isfinite()).all():
            raise ValueError(
                f"A Dirichlet needs two or more positive concentrations, not {alpha.tolist()}."
            )
        shares = [Scipy("beta", {"a": a, "b": alpha.sum() - a}) for a in alpha[:-1]]
        self.marginals = [*shares, Remainder(len(shares))]
        self._log_normalizer = alpha.lgamma().sum() - alpha.sum().lgamma()

    def log_prob(self, rows: Tensor) -> Tensor:
        inside = (rows >= 0).all(1) & ((rows.sum(1) - 1).abs() < 1e-3)  # Rounded shares count.
        log_prob = rows.clamp_min(TINY).log() @ (self.concentration - 1) - self._log_normalizer
        return log_prob.where(inside, -math.inf)

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        levels = torch.rand(n, len(self.marginals), generator=generator, dtype=torch.float64)
        gammas = torch.from_numpy(special.gammaincinv(self.concentration.numpy(), levels.numpy()))
        return gammas.clamp_min_(TINY) / gammas.sum(1, keepdim=True)

    def arguments(self) -> dict[str, Any]:
        return {"concentration": self.concentration.tolist()}


class Custom(Joint):
    """Any other joint distribution, with marginals fitted to its draws."""

    def __init__(self, box: BlackBox, marginals: Sequence[Marginal], fills_box: bool) -> None:
        self.box, self.marginals, self.fills_box = box, marginals, fills_box
        self.storable = self._recipe is not None

    @classmethod
    def fit(cls, box: BlackBox) -> "Custom":
        """Fit the marginals, and find out whether the density fills their box."""
        marginals = fit_marginals(box.draws, box.bounds)
        # Scores wider than standard reach into the corners, where a constraint would bite.
        generator = torch.Generator().manual_seed(0)
        z = 1.5 * torch.randn(len(marginals), 4000, generator=generator, dtype=torch.float64)
        columns = [m.from_normal(row.clamp(-4, 4)) for m, row in zip(marginals, z, strict=True)]
        return cls(box, marginals, bool((box.log_prob(torch.stack(columns, 1)) > -math.inf).all()))

    def log_prob(self, rows: Tensor) -> Tensor:
        columns = zip(self.marginals, rows.detach().T, strict=True)
        inside = torch.stack([marginal.covers(column) for marginal, column in columns]).all(0)
        result = torch.full((len(rows),), -math.inf, dtype=torch.float64)
        if inside.any():
            result[inside] = self.box.log_prob(rows[inside]).sum(1)
        return result

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        return self.box.draw(n, generator)

    def arguments(self) -> dict[str, Any]:
        rows = self.box.draws[:32]  # By these, `load(path, prior=...)` knows the right object.
        fingerprint = {"rows": rows.tolist(), "log_prob": self.log_prob(rows).tolist()}
        return {"recipe": self._recipe, "fills_box": self.fills_box} | fingerprint

    @cached_property
    def _recipe(self) -> Any:
        try:
            return to_recipe(self.box.source)
        except KeyError:
            return None


def fit_marginals(draws: Tensor, bounds: Callable[[int], tuple[float, float]]) -> list[Marginal]:
    """Fit a marginal to each column of draws (N, K). `bounds` gives a column's by its number."""
    varying = draws[:, draws.std(0) > 0]
    enough = len(varying) > varying.shape[1] + 10 and varying.shape[1] > 1
    if enough and torch.linalg.eigvalsh(varying.T.corrcoef())[0] < 1e-10:
        raise no_density()
    marginals: list[Marginal] = []
    for i, column in enumerate(draws.T):
        classes, counts = column.unique(return_counts=True)
        few = len(classes) <= min(100, len(column) / 4) and (classes % 1 == 0).all()
        discrete = few or len(classes) == 1
        marginals += [
            Discrete(classes, counts) if discrete else fitted_marginal(column, *bounds(i))
        ]
    return marginals


def no_density() -> ValueError:
    """Return the error for a prior whose draws lie in a plane."""
    return ValueError(
        "Under this prior one parameter is fixed by the others, as on a simplex, where they sum to "
        "one, so there is no density over them all. Pass a `Dirichlet` for shares that sum to one, "
        "or infer only the free parameters and compute the rest in the simulator."
    )
