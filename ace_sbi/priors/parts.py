"""The independent blocks of parameters that make up a prior."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from scipy import stats
from torch import Tensor
from torch.distributions import LowRankMultivariateNormal, MultivariateNormal

from .._arrays import as_array
from .marginals import Discrete, Marginal, Normal, as_marginals, fitted_marginal
from .marginals.foreign import Foreign, declared_bounds
from .wrappers import is_sbi, unwrap

_SCIPY_GAUSSIAN = type(stats.multivariate_normal())


class Part(Protocol):
    """A block of K parameters, which draws and scores float64 rows (N, K)."""

    marginals: Sequence[Marginal]
    fills_box: bool

    def log_prob(self, rows: Tensor) -> Tensor: ...

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor: ...


class Single(Part):
    """One parameter."""

    def __init__(self, marginal: Marginal) -> None:
        self.marginals, self.fills_box = [marginal], True

    def log_prob(self, rows: Tensor) -> Tensor:
        return self.marginals[0].log_prob(rows[:, 0])

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self.marginals[0].draw(n, generator)[:, None]


class Gaussian(Part):
    """A multivariate normal, with the Cholesky factor `scale_tril` of its covariance."""

    def __init__(self, loc: Any, scale_tril: Any) -> None:
        self.loc = as_array(loc, "The mean").clone().flatten()
        self.scale_tril = as_array(scale_tril, "The scale").clone().view(len(self.loc), -1)
        moments = zip(self.loc.tolist(), self.scale_tril.norm(dim=1).tolist(), strict=True)
        self.marginals, self.fills_box = [Normal(*pair) for pair in moments], True

    def log_prob(self, rows: Tensor) -> Tensor:
        z = torch.linalg.solve_triangular(self.scale_tril, (rows - self.loc).T, upper=False)
        volume = (self.scale_tril.diagonal() * math.sqrt(2 * math.pi)).log().sum()
        return (-z.square().sum(0) / 2 - volume).nan_to_num(-math.inf, neginf=-math.inf)

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        z = torch.randn(n, len(self.loc), generator=generator, dtype=torch.float64)
        return self.loc + z @ self.scale_tril.T


class Custom(Part):
    """Any other joint distribution, with marginals fitted to its draws."""

    def __init__(self, foreign: Foreign, marginals: Sequence[Marginal], fills_box: bool) -> None:
        self.foreign, self.marginals, self.fills_box = foreign, marginals, fills_box

    @classmethod
    def of(cls, distribution: Any) -> "Custom":
        foreign = Foreign(distribution)
        _refuse_constrained(foreign.draws)
        foreign.probe()
        declared = declared_bounds(distribution, foreign.draws.shape[1]).tolist()
        marginals = [
            _as_discrete(column) or fitted_marginal(column, *foreign.bounds(i, *declared[i]))
            for i, column in enumerate(foreign.draws.T)
        ]
        # Scores wider than standard reach into the corners, where a constraint would bite.
        generator = torch.Generator().manual_seed(0)
        z = 1.5 * torch.randn(len(marginals), 4000, generator=generator, dtype=torch.float64)
        box = [m.from_normal(row.clamp(-4, 4)) for m, row in zip(marginals, z, strict=True)]
        filled = (foreign.log_prob(torch.stack(box, dim=1)) > -math.inf).all()
        return cls(foreign, marginals, bool(filled))

    def log_prob(self, rows: Tensor) -> Tensor:
        columns = zip(self.marginals, rows.detach().T, strict=True)
        inside = torch.stack([marginal.covers(column) for marginal, column in columns]).all(0)
        result = torch.full((len(rows),), -math.inf, dtype=torch.float64)
        if inside.any():
            result[inside] = self.foreign.log_prob(rows[inside]).sum(1)
        return result

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self.foreign.draw(n, generator)


class Empirical(Part):
    """A prior known only by draws. It resamples `rows`, and scores by its marginals alone."""

    def __init__(self, rows: Any, marginals: Sequence[Marginal]) -> None:
        self.rows, self.marginals, self.fills_box = as_array(rows, "theta"), marginals, True

    @classmethod
    def of(cls, theta: Tensor) -> "Empirical":
        if theta.ndim != 2 or len(theta) < 2 or not theta.isfinite().all():
            raise ValueError(
                "To serve as the prior, theta must be finite, with shape (N, D) and at least two "
                f"rows. It has shape {tuple(theta.shape)} and "
                f"{int((~theta.isfinite()).sum())} entries that are NaN or infinite."
            )
        _refuse_constrained(theta)
        marginals = [_as_discrete(c) or fitted_marginal(c, *_plain_bounds(c)) for c in theta.T]
        kept = torch.randperm(len(theta), generator=torch.Generator().manual_seed(0))[:4000]
        return cls(theta[kept], marginals)

    def log_prob(self, rows: Tensor) -> Tensor:
        columns = zip(self.marginals, rows.T, strict=True)
        return torch.stack([marginal.log_prob(column) for marginal, column in columns]).sum(0)

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self.rows[torch.randint(len(self.rows), (n,), generator=generator)]


def parts_of(prior: Any) -> list[Part]:
    """Split a distribution, or a list of them, into the smallest blocks known to be independent."""
    prior = unwrap(prior)
    if is_sbi(prior, "MultipleIndependent"):
        prior = prior.dists
    if isinstance(prior, list | tuple):
        return [part for member in prior for part in parts_of(member)]

    if isinstance(prior, _SCIPY_GAUSSIAN):
        factor, failed = torch.linalg.cholesky_ex(as_array(prior.cov, "The covariance"))
        if failed:
            raise _constrained()
        return _split(Gaussian(prior.mean, factor))
    gaussian = type(prior) in (MultivariateNormal, LowRankMultivariateNormal)
    if gaussian and prior.batch_shape.numel() == 1:
        return _split(Gaussian(prior.loc, prior.scale_tril.contiguous()))

    marginals = as_marginals(prior)
    return [Custom.of(prior)] if marginals is None else [Single(m) for m in marginals]


def _split(gaussian: Gaussian) -> list[Part]:
    correlated = gaussian.scale_tril.tril(-1).any()
    return [gaussian] if correlated else [Single(marginal) for marginal in gaussian.marginals]


def _as_discrete(column: Tensor) -> Discrete | None:
    """Return a discrete marginal for a constant, or for a few whole numbers that keep recurring."""
    classes, counts = column.unique(return_counts=True)
    few = len(classes) <= min(100, len(column) / 4) and (classes % 1 == 0).all()
    return Discrete(classes, counts) if few or len(classes) == 1 else None


def _plain_bounds(column: Tensor) -> tuple[float, float]:
    """Return only such bounds as the draws leave little doubt of."""
    n, least, most = len(column), column.min().item(), column.max().item()
    width = most - least
    floor = 0.0 if n >= 100 and 0 < least < width else -math.inf
    if n >= 200 and stats.kstest((column - least) / width, "uniform").pvalue > 1e-3:
        # The true wall lies beyond this margin once in a thousand times.
        margin = 7 * width / n
        return max(least - margin, floor), most + margin
    return floor, math.inf


def _refuse_constrained(draws: Tensor) -> None:
    """Refuse draws that lie in a plane, as those on a simplex do."""
    varying = draws[:, draws.std(0) > 0]
    enough = len(varying) > varying.shape[1] + 10 and varying.shape[1] > 1
    if enough and torch.linalg.eigvalsh(varying.T.corrcoef())[0] < 1e-10:
        raise _constrained()


def _constrained() -> ValueError:
    return ValueError(
        "Under this prior one parameter is fixed by the others, as on a simplex, where they sum to "
        "one, so there is no density over them all. Infer only the free ones, and compute the rest "
        "in the simulator. For a Dirichlet(a), give each parameter the prior Gamma(a_i, 1), and "
        "divide by their sum in the simulator."
    )
