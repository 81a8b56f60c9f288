"""A prior known only by its draws: their walls, and a Gaussian mixture inside the walls."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from scipy import stats
from torch import Tensor
from torch import distributions as td

from .._arrays import as_array
from .joint import Joint, fit_marginals
from .marginals import Marginal
from .marginals.base import normal_log_prob
from .walls import Walls

MOST_DRAWS = 4000


class Empirical(Joint):
    """A prior that resamples `rows` (N, K), and estimates their density when first asked.

    The density is a Gaussian mixture on the normal scores of the continuous columns, cut at the
    walls, times the frequencies of the discrete ones.
    """

    def __init__(self, rows: Any, marginals: Sequence[Marginal]) -> None:
        self.rows, self.marginals = as_array(rows, "theta"), marginals
        self._continuous = [i for i, m in enumerate(marginals) if m.classes is None]

    @classmethod
    def fit(cls, theta: Tensor) -> "Empirical":
        """Return the prior that draws (N, K) show."""
        if theta.ndim != 2 or len(theta) < 2 or not theta.isfinite().all():
            raise ValueError(
                "To serve as the prior, theta must be finite, with shape (N, D) and at least two "
                f"rows. It has shape {tuple(theta.shape)} and "
                f"{int((~theta.isfinite()).sum())} entries that are NaN or infinite."
            )
        kept = torch.randperm(len(theta), generator=torch.Generator().manual_seed(0))[:MOST_DRAWS]
        return cls(theta[kept], fit_marginals(theta, lambda i: _plain_bounds(theta[:, i])))

    @classmethod
    def from_json(cls, spec: Mapping[str, Any], marginals: Sequence[Marginal]) -> "Empirical":
        """Rebuild a stored prior. With no walls or mixture, it is the product of its marginals."""
        prior = cls(spec["rows"], marginals)
        prior.walls = Walls(as_array(spec.get("walls", []), "walls"))
        prior.mixture = {key: as_array(v, key) for key, v in spec.get("mixture", {}).items()}
        return prior

    def arguments(self) -> dict[str, Any]:
        mixture = {key: value.tolist() for key, value in self.mixture.items()}
        return {"rows": self.rows.tolist(), "walls": self.walls.planes.tolist(), "mixture": mixture}

    def draw(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        return self.rows[torch.randint(len(self.rows), (n,), generator=generator)]

    def log_prob(self, rows: Tensor) -> Tensor:
        columns = zip(self.marginals, rows.T, strict=True)
        log_prob = torch.stack([marginal.log_prob(column) for marginal, column in columns]).sum(0)
        if self.mixture:
            z = self._scores(rows)
            log_prob = log_prob + _log_copula(z, **self.mixture)
        return (log_prob + self.log_inside(rows)).nan_to_num(-math.inf, neginf=-math.inf)

    def log_inside(self, rows: Tensor) -> Tensor:
        return self.walls.log_inside(rows)

    @property
    def fills_box(self) -> bool:  # type: ignore[override]
        """Whether the draws show no walls."""
        return not len(self.walls.planes)

    @cached_property
    def walls(self) -> Walls:
        """The walls inside the box."""
        return Walls.find(self.rows, self.marginals)

    @cached_property
    def mixture(self) -> dict[str, Tensor]:
        """The mixture with the best BIC, or nothing if standard normal scores do better."""
        count, size = len(self.rows), len(self._continuous)
        if not size:
            return {}
        z, best = self._scores(self.rows), {}
        most = 0.0 if self.fills_box else -math.inf
        for components in 1, 2, 4, 8, 16:
            parameters = components * (size + 1) * (size + 2) / 2 - 1
            if components > 1 and len(z.unique(dim=0)) < 5 * parameters:
                break
            mixture = self._fit_mixture(z, components)
            gain = _log_copula(z, **mixture).sum() - parameters * math.log(count) / 2
            if gain > most:
                best, most = mixture, float(gain)
            elif components > 2:
                break
        return best

    def _scores(self, rows: Tensor) -> Tensor:
        return torch.stack([self.marginals[i].to_normal(rows[:, i]) for i in self._continuous], 1)

    def _fit_mixture(self, z: Tensor, components: int) -> dict[str, Tensor]:
        """Run EM. It imputes the draws that the walls cut off, or the density would sag there."""
        from sklearn.cluster import KMeans  # It takes half a second to import.

        generator = torch.Generator().manual_seed(0)
        labels = KMeans(components, random_state=0).fit_predict(z.numpy())
        shares = torch.eye(components, dtype=torch.float64)[labels]
        points, weights, inside = z, torch.ones_like(z[:, 0]), 1.0
        noise = torch.randn(4 * MOST_DRAWS, z.shape[1], generator=generator, dtype=torch.float64)
        levels = torch.rand(len(noise), generator=generator, dtype=torch.float64)
        rows = self.draw(len(noise), generator)
        for _ in range(40 if components > 1 or not self.fills_box else 1):
            masses = shares * weights[:, None]
            mixing = (masses.sum(0) + 1e-9) / masses.sum()
            loc = masses.T @ points / (masses.sum(0)[:, None] + 1e-9)
            # A hundredth of a draw of unit variance keeps a component from collapsing.
            ridge = torch.eye(z.shape[1], dtype=torch.float64) * 0.01
            scatter = [
                (points - m).T * w @ (points - m) for m, w in zip(loc, masses.T, strict=True)
            ]
            covariance = (torch.stack(scatter) + ridge) / (masses.sum(0)[:, None, None] + 0.01)
            scale_tril = torch.linalg.cholesky(covariance)
            if not self.fills_box:
                picks = torch.bucketize(levels, mixing.cumsum(0)[:-1])
                draws = torch.empty_like(noise)
                for k in range(components):
                    draws[picks == k] = loc[k] + noise[picks == k] @ scale_tril[k].T
                for i, scores in zip(self._continuous, draws.T, strict=True):
                    rows[:, i] = self.marginals[i].from_normal(scores)
                cut = self.log_inside(rows) < math.log(0.5)
                inside = 1 - cut.double().mean().item()
                points = torch.cat([z, draws[cut]])
                weights = torch.ones_like(points[:, 0])
                weights[len(z) :] = len(z) / (inside * len(draws))
            shares = _log_terms(points, mixing.log(), loc, scale_tril).softmax(1)
        return {"log_weights": (mixing / inside).log(), "loc": loc, "scale_tril": scale_tril}


def _log_terms(z: Tensor, log_weights: Tensor, loc: Tensor, scale_tril: Tensor) -> Tensor:
    """Return the log of each component's weighted density (N, components) at scores (N, K)."""
    normal = td.MultivariateNormal(loc, scale_tril=scale_tril, validate_args=False)
    return log_weights + normal.log_prob(z[:, None])


def _log_copula(z: Tensor, **mixture: Tensor) -> Tensor:
    """Return the log ratio (N,) of the mixture to the standard normal."""
    if not len(z):
        return z[:, 0]
    return _log_terms(z, **mixture).logsumexp(1) - normal_log_prob(z).sum(1)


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
