"""`survey`: a round's posterior in brief, and a wider proposal for the next round.

Both come from adaptive multiple importance sampling (Cornuet et al., 2012). That needs a tenth of
the likelihood's evaluations that Metropolis moves do, and ends with a mixture of known density.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._threads import one_thread
from ...engine import Belief
from ...engine.correction import effective_size, resample
from ...priors import Prior
from ...variables import Data, Latents, Proposal
from ..estimator import ACEEstimator
from ..within import EDGE, MOST_OUTSIDE

POWER = 0.35  # Of the likelihood in a proposal, which is so wide enough to recover from a mistake.
MOST_STAGES = 10
STRETCH = 0.6  # Of the last step, by which a proposal at the edge moves on, and spreads out.
SMALL_GAIN, NOISE = 0.1, 0.3  # In nats: for each parameter, and in all. Less is no zooming in.
LEVELS = torch.linspace(0.05, 0.95, 19, dtype=torch.float64)
NORMAL = torch.special.ndtri(LEVELS).std()  # The scatter of a standard normal's quantiles.


@dataclass(frozen=True)
class Survey:
    """What a round found.

    Attributes:
        estimator, observation: The round's training, and what it is about.
        quantiles: Those (19, L) of the posterior's scores, from 5% to 95%.
        proposal: The posterior with its likelihood at the power `POWER`.
        zooming: Whether that is much narrower than the proposal before it.
        width: The posterior's `relative_width`.
        draws: Some parameters (n, D) from the posterior.
    """

    estimator: ACEEstimator
    observation: Data
    quantiles: Tensor
    proposal: Proposal
    zooming: bool
    width: float
    draws: Tensor

    def change(self, earlier: Tensor | None) -> float | None:
        """Return how far the worst latent's quantiles lie from earlier ones, in deviations."""
        if earlier is None:
            return None
        deviations = self.quantiles.std(0) / NORMAL
        deviations = deviations.maximum(self.proposal.discrete[0].double())
        return float(((self.quantiles - earlier).abs().mean(0) / deviations).max())


@one_thread()
@torch.inference_mode()
def survey(
    estimator: ACEEstimator, observation: Data, last: Proposal | None, generator: torch.Generator
) -> Survey:
    """Survey the posterior of one observation, after a round from `last` or else the prior."""
    belief, prior = estimator.condition(observation, simulated=True), estimator.record.prior
    pool = _Pool(belief, prior, last, generator)
    proposal, wide = pool.adapt(POWER)
    _, posterior = pool.adapt(1.0)
    if (region := estimator.net.schema.region) is not None:
        pressing = float((region.overshoot(posterior) > -EDGE).double().mean())
        if pressing > MOST_OUTSIDE:
            proposal = _stretched(proposal, wide, region.window, pressing, generator)
    draws = proposal.draw(2000, generator)
    gains = proposal.log_prob(draws) - pool.log_last(draws)
    zooming = bool(gains[gains.isfinite()].mean() > SMALL_GAIN * prior.dimension + NOISE)
    quantiles, theta = posterior.quantile(LEVELS, 0), pool.latents.decode(posterior)
    width = relative_width(prior, posterior, generator)
    return Survey(estimator, observation, quantiles, proposal, zooming, width, theta)


def relative_width(prior: Prior, scores: Tensor, generator: torch.Generator) -> float:
    """Return the width of scores (n, L) over the prior's, as a geometric mean."""
    latents = Latents.of(prior)
    after, before = (
        each.quantile(LEVELS, 0).std(0)
        for each in (scores, latents.encode(prior.draw(2000, generator)))
    )
    widths = (after / before)[[not latent.num_classes for latent in latents]]
    return float(widths.log().mean().nan_to_num().exp())


def _stretched(
    proposal: Proposal, draws: Tensor, window: Proposal, share: float, generator: torch.Generator
) -> Proposal:
    """Carry a proposal on in the direction in which a share of the posterior leaves the window.

    The edge has squeezed it flat in just that direction, so the rounds would otherwise crawl.
    """
    step = (draws.mean(0) - window.draw(len(draws), generator).mean(0))[~proposal.discrete[0]]
    step = step * share**0.5
    covariances = proposal.roots @ proposal.roots.mT + step.outer(step) * STRETCH**2
    return replace(
        proposal, means=proposal.means + STRETCH * step, roots=torch.linalg.cholesky(covariances)
    )


class _Pool:
    """Scores from several samplers, weighted as draws from the mixture of them all."""

    def __init__(
        self, belief: Belief, prior: Prior, last: Proposal | None, generator: torch.Generator
    ) -> None:
        self.belief, self.prior, self.generator = belief, prior, generator
        self.latents, self.zoomed = Latents.of(prior), Latents(belief.network.schema.latents)
        self.size = 200 * max(8, len(self.latents))
        self.log_last: Callable[[Tensor], Tensor] = self._log_prior
        if last is None:
            earlier = self.latents.encode(prior.draw(self.size, generator))
        else:
            earlier, self.log_last = last.draw(self.size, generator), last.with_mass(1).log_prob
        own = self.zoomed.to_scores(belief.propose(self.size, generator)[0])
        self.mixtures: list[Proposal] = []
        self.scores, self.terms = own[:0], own.new_empty(3, 0)
        self._add(torch.cat([own, earlier]))

    def adapt(self, power: float) -> tuple[Proposal, Tensor]:
        """Return a mixture for the posterior with its likelihood at a power, and draws of that."""
        for stage in range(MOST_STAGES):
            weights, share = self._log_weights(power), 1.0
            enough = min(self.size, int(weights.isfinite().sum())) / 2
            # Until the weights are even, a lower power of them leads only part of the way.
            done = effective_size(weights) >= enough
            while effective_size(share * weights) < enough / 3:
                share *= 0.8
            draws = self.scores[resample(share * weights, 2 * self.size, self.generator)]
            fit = Proposal.fit(self.latents, draws, float(effective_size(share * weights)))
            if done or stage == MOST_STAGES - 1:
                break
            self.mixtures.append(fit.widened(1.15))
            self._add(self.mixtures[-1].draw(self.size, self.generator))
        return fit, draws

    def _add(self, scores: Tensor) -> None:
        draws = self.belief.score(self.zoomed.from_scores(scores)[None])
        network, log_prior = draws.log_posterior[0] - self.zoomed.log_scale, self._log_prior(scores)
        posterior = network + self.belief.product.log_weight(draws)[0]
        region = self.belief.network.schema.region
        reached = log_prior if region is None else log_prior - region.overshoot(scores).relu()
        first = torch.logaddexp(network, self.log_last(scores))
        terms = torch.stack([posterior, reached, first])
        self.scores, self.terms = (
            torch.cat([self.scores, scores]),
            torch.cat([self.terms, terms], 1),
        )

    def _log_weights(self, power: float) -> Tensor:
        posterior, prior, samplers = self.terms
        if self.mixtures:
            samplers = samplers.logaddexp(Proposal.total(self.mixtures).log_prob(self.scores))
        return (power * posterior + (1 - power) * prior - samplers).nan_to_num(
            -math.inf, -math.inf, -math.inf
        )

    def _log_prior(self, scores: Tensor) -> Tensor:
        return self.latents.log_prior(self.prior, scores)
