"""From a user's new prior to the engine's conditions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._random import generator_for
from ..engine import Conditions
from ..engine.conditions import RETRAIN
from ..priors import Prior, as_marginal, judge_overlap


@dataclass(frozen=True)
class JointRatio:
    """log(new / trained) for priors that are no product of their marginals."""

    new: Prior
    trained: Prior

    def __call__(self, theta: Tensor) -> Tensor:
        old = self.trained.log_prob(theta)
        new = old if self.new is self.trained else self.new.log_prob(theta)
        return (new - old).masked_fill(old.isneginf(), -torch.inf)


def change_prior(trained: Prior, conditions: Conditions, prior: Any) -> tuple[Prior, Conditions]:
    """Return the prior in force and the conditions, when `prior` replaces the training prior."""
    new = trained if prior is None else _complete(trained, conditions, prior)
    if new is trained or (new.storable and new.to_json() == trained.to_json()):
        # The network knows the prior's box, but any wall inside it only roughly.
        walls = None if trained.fills_box else JointRatio(trained, trained)
        return trained, replace(conditions, priors={}, joint_ratio=walls)
    joint = not (new.independent and trained.independent)
    pairs = enumerate(zip(new.marginals, trained.marginals, strict=True))
    changed = {i: one for i, (one, other) in pairs if one.to_json() != other.to_json()}
    conditions = conditions.with_priors(changed)
    if not trained.fills_box:
        draws = new.draw(4000, generator_for(0))
        inside = float(trained.log_prob(draws).isfinite().double().mean())
        judge_overlap(inside, "the new prior", "the training prior", RETRAIN)
    return new, replace(conditions, joint_ratio=JointRatio(new, trained) if joint else None)


def _complete(trained: Prior, conditions: Conditions, prior: Any) -> Prior:
    """Return the new prior over all the parameters."""
    if not trained.has_density:
        raise ValueError(
            "A new prior is weighed against the training prior, but ACE was given none. Train "
            "with `ACE(prior)`, passing the distribution that the parameters were drawn from."
        )
    if isinstance(prior, Mapping):
        entries = conditions.by_position(prior).items()
        return trained.with_marginals({i: as_marginal(entry) for i, entry in entries})
    if prior is trained.distribution:
        return trained
    new = Prior.of(prior)
    if new.dimension != trained.dimension:
        raise ValueError(
            f"The new prior has {new.dimension} parameters, but the posterior has "
            f"{trained.dimension}: {list(trained.names)}. To change only some, pass a dict by name."
        )
    return Prior.of(new, trained.names)
