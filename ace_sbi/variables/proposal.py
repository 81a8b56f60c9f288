"""`Proposal`: a mixture from which the parameters of a round are drawn."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..priors import Discrete
from .latent import Latent
from .rows import Rows

COMPONENTS = 1, 2, 3, 5, 8, 12, 18
PRIOR_SHARE = 0.05  # Of each discrete latent's masses, so that no class is ever ruled out.
MOST_FITTED = 4000


@dataclass(frozen=True, eq=False)
class Proposal(Rows):
    """K components, each a normal over the C continuous latents times masses for the E discrete.

    It lives in the space of `Latent.to_score`. Its total mass need not be 1: that of a round is
    its number of draws, so that the proposals of several rounds add up.

    Attributes:
        log_weights: (K,).
        means: (K, C).
        roots: (K, C, C), the Cholesky factors of the covariances.
        masses: (K, E, the most classes of a latent).
        discrete: (K, L), which latents are discrete. All rows are the same.
    """

    log_weights: Tensor
    means: Tensor
    roots: Tensor
    masses: Tensor
    discrete: Tensor

    @classmethod
    def fit(cls, latents: Sequence[Latent], scores: Tensor, worth: float | None = None) -> Self:
        """Fit a mixture of mass 1 to draws (n, L), which are `worth` so many independent ones."""
        scores = scores[:: -(-len(scores) // MOST_FITTED)]
        discrete = torch.tensor([bool(latent.num_classes) for latent in latents])
        shares, means, covariances = _normal_mixture(scores[:, ~discrete], worth or len(scores))
        sizes = shares.sum(0)
        most = max(latent.num_classes for latent in latents)
        masses = scores.new_zeros(len(sizes), int(discrete.sum()), most)
        for column, i in enumerate(discrete.nonzero()[:, 0].tolist()):
            prior = latents[i].prior
            assert isinstance(prior, Discrete)
            seen = (shares / sizes).T.contiguous()
            masses[:, column].index_add_(1, scores[:, i].long(), (1 - PRIOR_SHARE) * seen)
            masses[:, column, : len(prior.probs)] += PRIOR_SHARE * prior.probs
        roots, rows = torch.linalg.cholesky(covariances), discrete.repeat(len(sizes), 1)
        return cls((sizes / sizes.sum()).log(), means, roots, masses, rows)

    @classmethod
    def total(cls, proposals: Sequence["Proposal"]) -> Self:
        """Return the sum of some proposals."""
        return cls(*map(torch.cat, zip(*(p.tensors.values() for p in proposals), strict=True)))

    def with_mass(self, mass: float) -> Self:
        """Return the same shape with another total mass."""
        return replace(self, log_weights=self.log_weights.log_softmax(0) + math.log(mass))

    def widened(self, factor: float) -> Self:
        """Return the mixture with each component's deviations multiplied."""
        return replace(self, roots=factor * self.roots)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Return draws (count, L)."""
        chosen = torch.multinomial(self.log_weights.softmax(0), count, True, generator=generator)
        scores, discrete = self.means.new_empty(count, self.discrete.shape[1]), self.discrete[0]
        normal = torch.randn(count, self.means.shape[1], generator=generator, dtype=torch.float64)
        for k in range(len(self)):
            normal[chosen == k] = self.means[k] + normal[chosen == k] @ self.roots[k].T
        scores[:, ~discrete] = normal
        for i, masses in zip(discrete.nonzero()[:, 0], self.masses.unbind(1), strict=True):
            scores[:, i] = torch.multinomial(masses[chosen], 1, generator=generator)[:, 0].double()
        return scores

    def log_prob(self, scores: Tensor) -> Tensor:
        """Return the log density (...) of scores (..., L)."""
        rows, discrete = scores.reshape(-1, scores.shape[-1]), self.discrete[0]
        white = (rows[:, ~discrete] - self.means[:, None]) @ self.roots.inverse().mT
        volumes = (self.roots.diagonal(0, 1, 2) * math.sqrt(math.tau)).log().sum(1)
        terms = (self.log_weights - volumes)[:, None] - white.square().sum(-1) / 2
        for classes, masses in zip(rows[:, discrete].T, self.masses.unbind(1), strict=True):
            terms = terms + masses.log()[:, classes.long()]
        return terms.logsumexp(0).view(scores.shape[:-1])


def _normal_mixture(points: Tensor, worth: float) -> tuple[Tensor, Tensor, Tensor]:
    """Add components while AIC falls. Return their shares of each point, means and covariances."""
    from sklearn.mixture import GaussianMixture  # It takes a second to import.

    (count, size), mean = points.shape, points.mean(0)
    if not size:
        return points.new_ones(count, 1), mean[None], points.new_zeros(1, 0, 0)
    deviation = points.std(0, correction=0).clamp_min(1e-12)
    standard = (points - mean) / deviation
    # The floor under the variances is tiny in every direction, however thin the points lie.
    covariance = standard.T @ standard / count
    root = torch.linalg.cholesky(covariance + (1e-9 + (count <= 2 * size)) * torch.eye(size))
    white, back = (standard @ root.inverse().T).numpy(), deviation[:, None] * root
    fits, each = [], 1 + size + size * (size + 1) // 2
    for k in (k for k in COMPONENTS if k == 1 or 5 * k * each < worth):
        with warnings.catch_warnings(action="ignore"):  # A mixture that is not the best will do.
            model = GaussianMixture(k, tol=3e-3, init_params="k-means++", random_state=0)
            model.fit(white if count > 1 else white.repeat(2, 0))
        # A component must pay four times AIC's price, since draws repeat after resampling.
        fits.append((4 * k * each - worth * model.score(white), k, model))
        if len(fits) > 2 and min(fits)[1] < fits[-2][1]:
            break
    best = min(fits)[2]
    shares, means, covariances = (
        torch.from_numpy(part)
        for part in (best.predict_proba(white), best.means_, best.covariances_)
    )
    return shares + 1e-12, mean + means @ back.T, back @ covariances @ back.T
