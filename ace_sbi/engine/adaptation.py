"""`adapt`: a better proposal for a target whose density is costly, fitted to its weighted draws.

This is adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert, 2012) through
tempered targets. It takes several times fewer evaluations than Metropolis moves do. Whatever the
fit leaves out is still in the weights, so `correct` stays right if the fit is poor.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .correction import Particles, Target, effective_size, first_pool, pareto_k, resample

HEAVY_TAIL = 0.7  # The Pareto k above which the mean of weights converges too slowly.
ORIGINAL_SHARE = 0.1  # Of the draws of a fitted proposal. No weight can then grow over tenfold.
FREEDOM = 8  # Of Student's t, whose tails are to be heavier than the target's.
DRAWS_PER_STAGE, MOST_STAGES = 1000, 24
TO_FIT, TO_FIT_PER_DIMENSION = 150, 25  # The effective draws that a fit needs.
MOST_FITTED = 2000


def adapt(
    target: Target, size: int, generator: torch.Generator, efficiency: float = 0.25
) -> tuple[Target, Particles]:
    """Return one target with the best proposal that was found, and a pool of draws from that.

    Args:
        target: A single density.
        size: The number of draws in the pool.
        generator: The source of random numbers.
        efficiency: The effective share of the draws at which the target's own proposal will do.
    """
    target, pool = first_pool(target, size, generator)
    worth = effective_size(pool.log_weights)
    if worth >= efficiency * size and (worth > size / 2 or pareto_k(pool.log_weights) < HEAVY_TAIL):
        return target, pool
    if not target.movable.any() or (fit := _anneal(target, pool, generator)) is None:
        return target, pool
    other = Refitted(target, fit)
    other_pool = other.draw(size, generator)
    return (other, other_pool) if effective_size(other_pool.log_weights) > worth else (target, pool)


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of multivariate t over the `free` coordinates. The others are independent classes.

    Attributes:
        shares, means, roots: Of the K components: (K,), (K, F), and Cholesky factors (K, F, F).
        classes: For each other coordinate, its values and their probabilities.
    """

    free: Tensor
    shares: Tensor
    means: Tensor
    roots: Tensor
    classes: dict[int, tuple[Tensor, Tensor]]

    @classmethod
    def fit(cls, z: Tensor, free: Tensor) -> Self:
        """Fit points (n, L)."""
        points, (count, size) = z[:, free], z[:, free].shape
        centre, covariance = points.mean(0), torch.atleast_2d(points.T.cov())
        root = torch.linalg.cholesky(covariance + (1e-10 * covariance.diag() + 1e-24).diag())
        white = torch.linalg.solve_triangular(root, (points - centre).T, upper=False).T.numpy()
        best = _best_mixture(white, count // (2 * (size + 1) * (size + 2)))
        shares, means, scatter = map(torch.tensor, (best.weights_, best.means_, best.covariances_))
        others = {i: z[:, i].unique(return_counts=True) for i in (~free).nonzero()[:, 0].tolist()}
        classes = {i: (values, counts.double() / count) for i, (values, counts) in others.items()}
        roots = root @ torch.linalg.cholesky(scatter)
        return cls(free, shares, centre + means @ root.T, roots, classes)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Return points (count, L)."""

        def pick(probabilities: Tensor) -> Tensor:
            return torch.multinomial(probabilities, count, True, generator=generator)

        size, k = self.means.shape[1], pick(self.shares)
        noise = torch.randn(count, size + FREEDOM, generator=generator, dtype=torch.float64)
        t = noise[:, :size] / noise[:, size:].square().mean(1, keepdim=True).sqrt()
        z = noise.new_empty(count, len(self.free))
        z[:, self.free] = self.means[k] + (t @ self.roots.mT)[k, torch.arange(count)]
        for i, (values, probabilities) in self.classes.items():
            z[:, i] = values[pick(probabilities)]
        return z

    def log_prob(self, z: Tensor) -> Tensor:
        """Return the log density (n,) of points (n, L)."""
        size, offsets = self.means.shape[1], z[:, self.free] - self.means[:, None]
        squares = torch.linalg.solve_triangular(self.roots, offsets.mT, upper=False).square().sum(1)
        power = (FREEDOM + size) / 2
        constant = math.lgamma(power) - math.lgamma(FREEDOM / 2)
        constant -= size / 2 * math.log(FREEDOM * math.pi)
        peaks = constant + self.shares.log() - self.roots.diagonal(0, 1, 2).log().sum(1)
        total = (peaks[:, None] - power * (squares / FREEDOM).log1p()).logsumexp(0)
        for i, (values, probabilities) in self.classes.items():
            total += ((z[:, i, None] == values).double() @ probabilities).log()
        return total.nan_to_num(-torch.inf, neginf=-torch.inf)


@dataclass(frozen=True)
class Refitted:
    """One target, whose proposal is mostly a fitted mixture, and for the rest its own."""

    original: Target
    fit: StudentMixture

    @property
    def movable(self) -> Tensor:
        """Which coordinates (L,) can move."""
        return self.original.movable

    def take(self, rows: Tensor) -> Self:
        """Return the target itself, since it is the only one."""
        return self

    def alternative(self) -> None:
        """There is no other proposal."""

    def draw(self, count: int, generator: torch.Generator, shared: bool = False) -> Particles:
        """Draw from the proposal."""
        own = self.original.draw(round(ORIGINAL_SHARE * count), generator)
        fitted = self.original.score(self.fit.draw(count - own.z.shape[1], generator)[None])
        return self._mixed(own.join(fitted))

    def score(self, z: Tensor) -> Particles:
        """Return the particles at points (1, M, L)."""
        return self._mixed(self.original.score(z))

    def _mixed(self, particles: Particles) -> Particles:
        own = particles.proposal + math.log(ORIGINAL_SHARE)
        fitted = self.fit.log_prob(particles.z[0]) + math.log(1 - ORIGINAL_SHARE)
        return particles._replace(proposal=own.logaddexp(fitted))


def _anneal(target: Target, pool: Particles, generator: torch.Generator) -> StudentMixture | None:
    """Fit proposal^(1 - t) target^t, with t rising to 1 as fast as the effective size allows.

    Every draw so far counts, as one from the mixture of all the proposals so far.
    """
    free, first = target.movable, pool.z.shape[1]
    enough = TO_FIT + TO_FIT_PER_DIMENSION * int(free.sum())
    size = max(DRAWS_PER_STAGE, 3 * enough)
    fits: list[StudentMixture] = []
    for _ in range(MOST_STAGES):
        z, ratios, own = pool.z[0], pool.log_weights[0], pool.proposal[0]
        densities = [own + math.log(first), *(fit.log_prob(z) + math.log(size) for fit in fits)]
        base = (own - torch.stack(densities).logsumexp(0)).where(ratios > -torch.inf, -torch.inf)
        needed, power = min(enough, float(effective_size(base)) / 2), 1.0
        if needed < 2 * free.sum() + 5:
            break
        while effective_size(base + power * ratios) < needed:
            power *= 0.8
        weights = base + power * ratios
        count = min(int(effective_size(weights)), MOST_FITTED)
        fits.append(StudentMixture.fit(z[resample(weights, count, generator)], free))
        if power == 1 and count >= 2 * enough:
            break
        pool = pool.join(target.score(fits[-1].draw(size, generator)[None]))
    return fits[-1] if fits else None


def _best_mixture(points: np.ndarray, most: int) -> Any:
    """Fit normal mixtures of 1, 2, 4, ... components, up to `most`, while the BIC falls."""
    from sklearn.mixture import GaussianMixture  # It takes half a second to import.

    def fit(components: int) -> Any:
        model = GaussianMixture(components, max_iter=30, init_params="k-means++", random_state=0)
        with warnings.catch_warnings(action="ignore"):  # A fit need not converge to serve.
            return model.fit(points)

    best = fit(1)
    while 2 * best.n_components <= most:
        if (larger := fit(2 * best.n_components)).bic(points) >= best.bic(points):
            break
        best = larger
    return best
