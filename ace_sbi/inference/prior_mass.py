"""`prior_mass`: the integral of all that multiplies the likelihood, which divides the evidence.

It is not 1 if training cuts a new prior off, if parameters are fixed, if a user adds a factor, or
if the density of a custom prior is not normalised.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..engine import Draws
from ..engine.correction import Particles, log_mean
from ..engine.factors import Product
from ..engine.normalizer import estimate_normalizer
from ..priors.joint import Custom
from ..variables import Data
from .estimator import ACEEstimator

BRIDGE_STEPS, LEAST_OVERLAP = 30, 100


@torch.inference_mode()
def prior_mass(
    estimator: ACEEstimator, data: Data, count: int, generator: torch.Generator
) -> Tensor:
    """Return the log mass and its standard error, (1, 2) or (B, 2), from about `count` draws."""
    prior = estimator.prior
    if prior.independent and not estimator.prior_ratio.joint and not estimator.factors:
        return torch.tensor([[_log_covered(estimator, count), 0.0]], dtype=torch.float64)
    factors = [f for f in estimator.product.factors if f.is_prior or f in estimator.factors]
    product = Product(estimator.net.schema, factors)
    rows = range(len(data) if estimator.factors else 1)  # A user's own factor may read the data.
    targets = (_PriorTarget(estimator, product, data[i : i + 1]) for i in rows)
    mass = torch.stack([estimate_normalizer(target, count, generator) for target in targets])
    for block in () if product.fixed else prior.blocks:
        if isinstance(block, Custom):
            constant, error = _log_constant(block, count, generator)
            mass = torch.stack([mass[:, 0] + constant, mass[:, 1].hypot(error)], 1)
    return mass


def _log_covered(estimator: ACEEstimator, count: int) -> float:
    """Return the log of the mass of independent new priors that training covers, by quadrature."""
    ratio, total = estimator.prior_ratio, 0.0
    scores = torch.special.ndtri(torch.arange(0.5, count, dtype=torch.float64) / count)
    for i in ratio.priors.keys() - estimator.fixed.keys():
        theta = ratio.priors[i].from_normal(scores)[:, None].expand(-1, ratio.prior.dimension)
        covered = ratio.log_ratio(theta, ratio.priors.keys() - {i}).isfinite()
        total += math.log(covered.double().mean())
    return total


def _log_constant(block: Custom, count: int, generator: torch.Generator) -> Tensor:
    """Return the log integral of a custom density and its error, or 0 if the density may be right.

    This is bridge sampling (Meng and Wong, 1996) between its own draws and its marginals', which
    unlike importance sampling needs only that the two overlap.
    """
    apart = torch.stack([marginal.draw(count, generator) for marginal in block.marginals], 1)
    own, other = (
        block.log_prob(rows)
        - sum(m.log_prob(c) for m, c in zip(block.marginals, rows.T, strict=True))
        for rows in (block.draw(count, generator), apart)
    )
    own, other = own[own.isfinite()], other.nan_to_num(-torch.inf, neginf=-torch.inf)
    value = own.new_zeros(())
    for _ in range(BRIDGE_STEPS):
        above, below = (other - value).sigmoid(), (value - own).sigmoid()
        value = value + log_mean(above.log()) - log_mean(below.log())
    error = sum(part.var() / part.mean().square() / len(part) for part in (above, below)) ** 0.5
    sure = above.sum() > LEAST_OVERLAP and value.abs() > 4 * error
    return torch.tensor([value, error] if sure else [0.0, 0.0], dtype=torch.float64)


@dataclass(frozen=True)
class _PriorTarget:
    """The `correction.Target` of a prior times factors.

    The proposal is the prior in force, or if some parameters are fixed, the others' marginals.
    """

    estimator: ACEEstimator
    product: Product
    data: Data

    @property
    def movable(self) -> Tensor:
        return self.product.movable

    def take(self, rows: Tensor) -> Self:
        return self

    def alternative(self) -> None:
        return None

    def draw(self, count: int, generator: torch.Generator, shared: bool = False) -> Particles:
        prior, product = self.estimator.prior, self.product
        if product.fixed:
            theta = product.fix(torch.stack([m.draw(count, generator) for m in prior.marginals], 1))
        else:
            theta = prior.draw(count, generator)
        return self.score(product.schema.encode_latents(theta)[None])

    def score(self, z: Tensor) -> Particles:
        product, schema, inside = self.product, self.product.schema, z.nan_to_num()
        theta, ratio = product.decode(inside), self.estimator.prior_ratio
        log_prior = schema.log_prior(ratio.trained, inside, lambda: theta)
        target = log_prior + product.log_weight(Draws(self.data, inside, log_prior, product))
        target = target.masked_fill(z.isnan().any(-1), -torch.inf)
        if not product.fixed:
            return Particles(z, target, log_prior + ratio.log_ratio(theta))
        proposal = torch.zeros_like(target)
        for i, latent in enumerate(schema.latents):
            if i not in product.fixed:
                proposal += latent.log_prior(inside[..., i])
            if i in ratio.priors.keys() - product.fixed.keys():
                value = theta[..., i]
                proposal += ratio.priors[i].log_prob(value) - latent.prior.log_prob(value)
        return Particles(z, target, proposal)
