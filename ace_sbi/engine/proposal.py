"""Draws that come close to a posterior under new conditions, with their exact weights."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from ..network import Classes, Mixture, Network
from .conditions import Conditions

PLAIN_SHARE = 0.25
NARROW = 0.4  # A prior this much narrower than the posterior is its own best proposal.


class Particles(NamedTuple):
    """Latents (M, L) in the network's space, with two log densities (M,)."""

    z: Tensor
    target: Tensor
    proposal: Tensor

    @property
    def log_weights(self) -> Tensor:
        """log(target / proposal)."""
        weights = self.target - self.proposal
        return weights.where(weights < torch.inf, -torch.inf)

    def take(self, rows: Tensor | slice) -> "Particles":
        """Return some of the particles."""
        return Particles(*(part[rows] for part in self))


class Proposal:
    """A mixture of the network's plain posterior and the one it gives when told the conditions.

    The target is the plain posterior, which is the more accurate, times the ratio of priors.
    Its total mass is the Bayes factor of the conditions against the training prior.

    Args:
        tokens: (2, L, width): the network's plain and its told reading of one problem.
        from_prior: The latents to draw from their new prior instead. By default, the narrow ones.
    """

    def __init__(
        self,
        network: Network,
        tokens: Tensor,
        conditions: Conditions,
        from_prior: Collection[int] | None = None,
    ) -> None:
        self.head, self.tokens, self.conditions = network.latent_head, tokens, conditions
        self.latents = network.schema.latents
        self.from_prior = {
            i: i in from_prior for i in conditions.free_priors if from_prior is not None
        }

    def draw(self, count: int, generator: torch.Generator) -> Particles:
        """Draw particles from the mixture."""
        return self._walk(torch.empty(count, len(self.latents), dtype=torch.float64), generator)

    def score(self, z: Tensor) -> Particles:
        """Return the particles at `z`."""
        return self._walk(z, None)

    def _walk(self, z: Tensor, generator: torch.Generator | None) -> Particles:
        target, proposals = z.new_zeros(len(z)), z.new_zeros(2, len(z))
        plain = round(PLAIN_SHARE * len(z))

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            latent, fixed = self.latents[i], self.conditions.fixed.get(i)
            prior = self.conditions.priors[i] if self._uses_prior(i, conditional) else None
            if generator is not None and fixed is not None:
                z[:, i] = fixed
            elif generator is not None and prior is not None:
                z[:, i] = latent.encode(prior.draw(len(z), generator))
            elif generator is not None:
                drawn = conditional.draw(torch.Size((2, len(z))), generator)
                z[:plain, i], z[plain:, i] = drawn[0, :plain], drawn[1, plain:]
            chosen = z[:, i].nan_to_num().to(self.tokens).expand(2, -1)
            scores = conditional.log_prob(chosen).cpu()
            target.add_(scores[0])
            if fixed is not None:
                target.sub_(latent.log_prior(fixed))
            elif prior is not None:
                value = latent.decode(z[:, i].nan_to_num())
                proposals.add_(prior.log_prob(value) - latent.log_slope(value, z[:, i]))
            else:
                proposals.add_(scores)
            return chosen

        self.head.walk(self.tokens, choose)
        target += self.conditions.log_ratio(self.conditions.decode(z.nan_to_num()))
        target.masked_fill_(z.isnan().any(-1), -torch.inf)
        shares = math.log(PLAIN_SHARE), math.log(1 - PLAIN_SHARE)
        return Particles(
            z, target, torch.logaddexp(proposals[0] + shares[0], proposals[1] + shares[1])
        )

    def _uses_prior(self, i: int, conditional: Mixture | Classes) -> bool:
        if i not in self.conditions.free_priors:
            return False
        if i not in self.from_prior:
            narrow = isinstance(conditional, Mixture) and (
                self.latents[i].spread(self.conditions.priors[i])
                < NARROW * float(conditional.stddev[0].median())
            )
            self.from_prior[i] = narrow
        return self.from_prior[i]
