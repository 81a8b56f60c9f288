"""The warnings of a hierarchy: unmixed chains, uncovered populations, and errors that add up."""

from dataclasses import replace

import torch
from torch import Tensor

from ..._tables import quoted
from ..._warnings import warn
from ...priors import normal_cdf
from .chains import Chains
from .likelihood import GroupLikelihood
from .population import Population
from .sampling import Run, mixed_share, unmixed_share

MOST_OUTSIDE = 0.05
STUCK = 0.7  # One group's `unmixed_share`. Among many groups, some come near it by chance.
MOST_ERROR = 0.5  # In posterior deviations.
LEAST_NEAR = 0.25  # A likelihood is smooth, so at least this share of the simulations counts.
NEIGHBOURS, SIGNIFICANT = 300, 2.5


def check_mixing(population: Population, whole: Run, labels: list[str]) -> None:
    """Warn if the chains, or their parts, disagree."""
    names = [*population.names, *(population.schema.names[i] for i in population.shared)]
    common, own = unmixed_share(whole.u), unmixed_share(whole.z)
    most = 1.5 * mixed_share(whole.u.shape[1])
    poor = [name for name, share in zip(names, common, strict=True) if share > most]
    (stuck,) = (own > STUCK).any(1).nonzero().T
    if poor or len(stuck):
        what = quoted(poor) if poor else f"the groups {quoted(labels[i] for i in stuck)}"
        worst = float((common if poor else own).max().clamp_max(0.99))
        warn(
            f"The sampler has not mixed for {what} (R-hat up to {(1 - worst) ** -0.5:.2f}), so the "
            "draws may misstate the posterior. Ask for more draws. If that does not help, the "
            "posterior may have several modes or a ridge, which a narrower hyperprior can remove."
        )


def check_coverage(population: Population, u: Tensor) -> None:
    """Warn if the population, at hyperparameters (S, size), leaves the training prior."""
    for law in population.laws(u[:: len(u) // 100 + 1]).values():
        share = float(torch.atleast_2d(law.outside()).mean(1).median())
        if share > MOST_OUTSIDE:
            low, high = law.latent.reach
            warn(
                f"The population of {law.latent.name!r} leaves the training prior, which covers "
                f"[{low:.4g}, {high:.4g}]: {share:.0%} of it lies beyond the simulations. It is "
                "cut to that prior's support, so its hyperparameters may mislead. Train with a "
                "wider prior, or choose a population that stays inside."
            )


def check_errors(chains: Chains, z: Tensor) -> None:
    """Warn if the learned likelihood's error, which all groups share, rivals the posterior's width.

    One group's posterior is off by some share of its width. G groups narrow the posterior by √G,
    and leave that error as it is. The share is at least 1 / √n if n simulations lie where the
    groups do, and held-out simulations may show that it is larger.
    """
    population, estimator = chains.population, chains.likelihood.estimator
    columns = [i for i in population.governed if i in population.free] + population.shared
    if estimator.is_exact or not columns:
        return
    noise = chains.surrogate.precision.inverse().diagonal(0, 1, 2).median(0).values
    center, variance = z.mean((0, 1)), noise + z.var(1, correction=0).mean(0)
    near = normal_cdf(center + 1.25 * variance.sqrt()) - normal_cdf(center - 1.25 * variance.sqrt())
    squares = 1 / (1 + estimator.record.count * near[columns].clamp_min(LEAST_NEAR))
    squares += _bias(chains, columns, center, variance).square()
    errors = (population.groups * (noise / variance)[columns] * squares).sqrt()
    if errors.max() > MOST_ERROR:
        name = population.schema.names[columns[int(errors.argmax())]]
        warn(
            f"The small errors of {population.groups:,} groups add up: what they say together of "
            f"{name!r} may be off by about {errors.max():.1f} posterior deviations. Train on more "
            "simulations, or with a prior closer to the population, or use `with_likelihood`."
        )


def _bias(chains: Chains, columns: list[int], center: Tensor, variance: Tensor) -> Tensor:
    """Return by how many of its deviations the likelihood is surely off centre near the groups.

    A true likelihood favours a step up from a simulation's own parameters as much as one down.
    """
    estimator = chains.likelihood.estimator.under(fixed={}, factors=())
    held_out = estimator.record.held_out
    assert held_out.latents is not None
    truth = chains.population.schema.encode_latents(held_out.latents)
    rows = ((truth - center).square() / variance)[:, columns].sum(1).argsort()[:NEIGHBOURS]
    likelihood = GroupLikelihood(estimator, replace(held_out[rows], latents=None), simulated=True)
    widths = chains.surrogate.precision.diagonal(0, 1, 2).rsqrt().median(0).values
    steps = 0.3 * widths.diag()[columns]
    scores = likelihood(truth[rows] + torch.cat([0 * steps[:1], steps, -steps])[:, None])
    up, down = (scores[1:] - scores[0]).sigmoid().nan_to_num(0.5).chunk(2)
    bias = ((up - down).mean(1) / (up - down).std(1)).nan_to_num(0.0, 0.0, 0.0)
    return (bias.abs() - SIGNIFICANT / len(rows) ** 0.5).relu()
