"""`PosteriorTarget`: the network's posterior times its factors, and a proposal for that."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from ..network import Classes, Mixture, Network
from ..variables import Data
from .correction import Particles
from .factors import Draws, Product

PLAIN_SHARE = 0.25
NARROW = 0.4  # A prior this much narrower than the posterior is its own best proposal.


class PosteriorTarget:
    """The `correction.Target` of B data sets.

    The target is the network's plain posterior, given the data alone, times the factors. The
    proposal is that posterior too. If the factors fix latents or have priors, it is mixed with a
    guided one, which the network gives when it is told of them.

    Args:
        tokens: The latents' tokens (B, R, L, width): the plain ones, and then any guided ones.
        from_prior: The latents to draw from their new prior instead. By default, the narrow ones.
    """

    def __init__(
        self,
        network: Network,
        tokens: Tensor,
        data: Data,
        product: Product,
        from_prior: Collection[int] | None = None,
    ) -> None:
        self.network, self.tokens, self.data, self.product = network, tokens, data, product
        self.latents, self.movable = network.schema.latents, product.movable
        self.from_prior = {} if from_prior is None else {i: i in from_prior for i in product.priors}

    def __len__(self) -> int:
        return len(self.tokens)

    def take(self, rows: Tensor) -> "PosteriorTarget":
        """Return the target of some of the data sets, in ascending order."""
        if len(rows) == len(self):
            return self
        other = PosteriorTarget(self.network, self.tokens[rows], self.data[rows], self.product)
        other.from_prior = dict(self.from_prior)
        return other

    def alternative(self) -> "PosteriorTarget | None":
        """Return the same target with the new priors as the proposal, if there are any."""
        if not (priors := self.product.priors):
            return None
        return PosteriorTarget(self.network, self.tokens, self.data, self.product, priors)

    def draw(self, count: int, generator: torch.Generator, shared: bool = False) -> Particles:
        """Draw from the proposal. With `shared`, all data sets use the same random numbers."""
        z = torch.empty(len(self), count, len(self.latents), dtype=torch.float64)
        return self._ancestral(z, generator, shared)

    def score(self, z: Tensor) -> Particles:
        """Return the particles at z (B, M, L)."""
        return self._ancestral(z, None, False)

    def _ancestral(self, z: Tensor, generator: torch.Generator | None, shared: bool) -> Particles:
        (size, count), readings = z.shape[:2], self.tokens.shape[1]
        posterior, proposals = z.new_zeros(size, count), z.new_zeros(size, readings, count)
        plain = round(PLAIN_SHARE * count)

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            latent, fixed = self.latents[i], self.product.fixed_z.get(i)
            prior = self.product.priors[i] if self._uses_prior(i, conditional) else None
            if generator is not None and fixed is not None:
                z[..., i] = fixed
            elif generator is not None and prior is not None:
                z[..., i] = latent.encode(prior.draw(count * size, generator)).view(size, count)
            elif generator is not None:
                shape = torch.Size((1 if shared else size * readings, count))
                drawn = conditional.draw(shape, generator).view(size, readings, count)
                z[:, :plain, i], z[:, plain:, i] = drawn[:, 0, :plain], drawn[:, -1, plain:]
            chosen = z[:, None, :, i].nan_to_num().to(self.tokens).expand(-1, readings, -1)
            chosen = chosen.flatten(0, 1)
            scores = conditional.log_prob(chosen).cpu().view(size, readings, count)
            posterior.add_(scores[:, 0])
            if prior is not None:
                value = latent.decode(z[..., i].nan_to_num())
                proposals.add_(
                    (prior.log_prob(value) - latent.log_jacobian(value, z[..., i]))[:, None]
                )
            elif fixed is None:
                proposals.add_(scores)
            return chosen

        self.network.latent_head.ancestral(self.tokens.flatten(0, 1), choose)
        draws = Draws(self.data, z.nan_to_num(), posterior, self.product)
        target = (posterior + self.product.log_weight(draws)).masked_fill_(
            z.isnan().any(-1), -math.inf
        )
        if readings == 1:
            return Particles(z, target, proposals[:, 0])
        shares = math.log(PLAIN_SHARE), math.log(1 - PLAIN_SHARE)
        mixed = torch.logaddexp(proposals[:, 0] + shares[0], proposals[:, 1] + shares[1])
        return Particles(z, target, mixed)

    def _uses_prior(self, i: int, conditional: Mixture | Classes) -> bool:
        if i not in self.product.priors:
            return False
        if i not in self.from_prior:
            self.from_prior[i] = isinstance(conditional, Mixture) and (
                self.latents[i].spread(self.product.priors[i])
                < NARROW * float(conditional.stddev[::2].median())
            )
        return self.from_prior[i]
