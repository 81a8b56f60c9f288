"""`NewPrior`: the factor that replaces the training prior."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ..._random import generator_for
from ...priors import Marginal, Prior, Remainder, judge_overlap
from ...variables import Latent, Schema
from .base import Draws, Factor

RETRAIN = "train with a prior that covers it"


class NewPrior(Factor):
    """The ratio of a new prior to the training prior, cut off where training does not reach.

    Args:
        schema: The variables of the network.
        trained: The training prior.
        prior: A dict of distributions by name or column number, a joint distribution, or None to
            keep the training prior.

    Attributes:
        prior: The new prior over all the latents.
        joint: Whether the ratio is more than a product of marginal ratios.
    """

    is_prior = True

    def __init__(self, schema: Schema, trained: Prior, prior: Any = None) -> None:
        new = trained if prior is None else _complete(trained, prior)
        same = new is trained or (new.storable and new.to_json() == trained.to_json())
        self.schema, self.trained, self.prior = schema, trained, trained if same else new
        # The network knows the training prior's box, but any wall inside it only roughly.
        self.joint = not trained.fills_box
        if same:
            return
        self.joint = not (new.independent and trained.independent)
        pairs = enumerate(zip(new.marginals, trained.marginals, strict=True))
        self.priors = {i: one for i, (one, other) in pairs if one.to_json() != other.to_json()}
        for i, marginal in self.priors.items():
            _check_overlap(schema.latents[i], marginal)
        if not trained.fills_box:
            draws = new.draw(4000, generator_for(0))
            inside = float(trained.log_prob(draws).isfinite().double().mean())
            judge_overlap(inside, "the new prior", "the training prior", RETRAIN)

    def __bool__(self) -> bool:
        """Tell whether the ratio differs from 1 anywhere."""
        return self.joint or bool(self.priors)

    def log_weight(self, draws: Draws) -> Tensor:
        return self.log_ratio(draws.theta, draws.product.fixed)

    def log_ratio(self, theta: Tensor, fixed: Collection[int] = ()) -> Tensor:
        """Return log(new / trained) at theta (..., L), whose `fixed` columns need no new prior."""
        free = {i: prior for i, prior in self.priors.items() if i not in fixed}
        ratio = theta.new_zeros(theta.shape[:-1])
        if self.prior is self.trained:
            return self.trained.log_inside(theta)
        if self.joint:
            ratio = self.prior.log_prob(theta) - self.trained.log_prob(theta)
        else:
            for i, prior in free.items():
                column, trained = theta[..., i], self.trained.marginals[i]
                ratio = ratio + prior.log_prob(column) - trained.log_prob(column)
        covered = ratio < torch.inf
        for i in free:
            low, high = self.schema.latents[i].reach
            covered &= (low <= theta[..., i]) & (theta[..., i] <= high)
        return ratio.where(covered, -torch.inf)


def _complete(trained: Prior, prior: Any) -> Prior:
    """Return the new prior over all the latents."""
    if not trained.has_density:
        raise ValueError(
            "A new prior is weighed against the training prior, but ACE was given none. Train "
            "with `ACE(prior)`, passing the distribution that the parameters were drawn from."
        )
    if isinstance(prior, Mapping):
        return trained.with_marginals(prior)
    if prior is trained.distribution:
        return trained
    new = Prior.of(prior)
    if new.dimension != trained.dimension:
        raise ValueError(
            f"The new prior has {new.dimension} parameters, but the posterior has "
            f"{trained.dimension}: {list(trained.names)}. To change only some, pass a dict by name."
        )
    return Prior.of(new, trained.names)


def _check_overlap(latent: Latent, new: Marginal) -> None:
    """Refuse a prior that lies where the network has learnt nothing."""
    if isinstance(new, Remainder) or isinstance(latent.prior, Remainder):
        raise ValueError(
            f"{latent.name!r} is the last share of a Dirichlet under only one of the two priors. A "
            "Dirichlet can replace, and be replaced by, only a Dirichlet over the same parameters."
        )
    if (new.classes is None) != (latent.prior.classes is None):
        kind = "discrete" if latent.num_classes else "continuous"
        raise ValueError(
            f"{latent.name!r} is {kind}, so its new prior must be too. To fix it, use `given`."
        )
    low, high = latent.reach
    if new.classes is None:
        inside = float(new.cdf(torch.tensor([low, high], dtype=torch.float64)).diff())
    else:
        inside = float(new.log_prob(new.classes).exp()[latent.prior.covers(new.classes)].sum())
    where = f"the training prior, which covers [{low:.6g}, {high:.6g}]"
    judge_overlap(inside, f"the new prior of {latent.name!r}", where, RETRAIN)
