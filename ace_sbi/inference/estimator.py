"""The engine in the shape of an sbi density estimator."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from sbi.neural_nets.estimators.base import ConditionalDensityEstimator
from torch import Tensor, nn

from .._random import draw_seed, generator_for
from ..engine import Belief, Conditions, Draws, Engine, Problems
from ..network import Network
from ..priors import Prior
from .change import change_prior
from .data import DataFormat, Observations
from .trials import pool_trials
from .unfamiliar import warn_if_unfamiliar


@dataclass(frozen=True)
class Origin:
    """What a posterior must remember of its training.

    Attributes:
        prior: The training prior.
        format: The form of the data.
        double: Whether the simulated parameters were float64.
        most_points: The most points that any simulation had.
        had_rounds: Whether some simulations came from a proposal.
        theta, data: Simulations that the network was not trained on.
        count: The number of usable simulations.
        narrowed: Whether some came from a proposal that the loss did not correct for.
    """

    prior: Prior
    format: DataFormat
    double: bool
    most_points: int
    had_rounds: bool
    theta: Tensor
    data: Observations
    count: int
    narrowed: bool


class _ReadsNaN(nn.Identity):
    """Tells sbi that NaN in an observation is welcome."""

    accepts_nan_input = True


class ACEEstimator(ConditionalDensityEstimator):
    """q(theta | x) under one prior and one set of fixed parameters. `ACE.train` returns it."""

    def __init__(self, network: Network, origin: Origin) -> None:
        super().__init__(
            network, torch.Size([origin.prior.dimension]), torch.Size(origin.format.shape)
        )
        self.origin, self.engine = origin, Engine(network)
        # A posterior's far tails are only as good as the number of simulations allows.
        plain = Conditions(network.schema, least_evidence=min(0.005, 10 / origin.count))
        self.prior, self.conditions = change_prior(origin.prior, plain, None)
        self.dtype = torch.float64 if origin.double else torch.float32
        self._last: tuple[Observations, Belief] | None = None

    @property
    def embedding_net(self) -> nn.Module:
        """Nothing but a flag for sbi: the network embeds the data itself."""
        return _ReadsNaN()

    def under(self, prior: Prior, conditions: Conditions) -> "ACEEstimator":
        """Return an estimator with the same network and other conditions."""
        other = ACEEstimator(self.net, self.origin)
        other.prior, other.conditions = prior, conditions
        return other

    @torch.inference_mode()
    def believe(self, observations: Observations, simulated: bool = False) -> Belief:
        """Condition on observations. The last one is remembered, as MCMC asks again and again.

        Those that are known to be `simulated` need no warning, however extreme they are.
        """
        origin, conditions, layout = self.origin, self.conditions, self.net.schema.layout
        observations = observations.repeated(1)  # The caller may change its own.
        x, locations = layout.arrange(*observations)
        if not simulated:
            warn_if_unfamiliar(self.net.schema, x, locations, origin.most_points, origin.narrowed)
        if (last := self._last) and all(map(_same, last[0], observations)):
            return last[1]
        most = origin.most_points
        if origin.format.exchangeable and observations.present.sum(1).max() > most:
            x, conditions = pool_trials(self.net, x, locations, conditions, origin.prior, most)
        belief = Belief(self.net, Problems(x, locations), conditions, observations.x.shape)
        self._last = (observations, belief) if len(x) == 1 else None
        return belief

    def draw(self, count: int, observations: Observations, generator: torch.Generator) -> Draws:
        """Return draws (count, B, D) in the type of the simulated parameters."""
        draws = self.believe(observations).draw(count, generator, self.dtype)
        return draws._replace(values=self.inside(draws.values))

    def inside(self, theta: Tensor) -> Tensor:
        """Move, in place, any value that rounding put on or over the edge of the support."""
        return theta.clamp_(*self._inner_bounds)

    def prior_draws(self, count: int, generator: torch.Generator) -> Tensor:
        """Return draws (count, D) from the prior in force, as far as training covers it."""
        if self.conditions.given and not self.prior.independent:
            # Fixing one parameter moves the others, as the network shows when it sees no data.
            example = self.origin.data.rows(slice(1))
            blank = example._replace(x=torch.full_like(example.x, torch.nan))
            return self.draw(count, blank, generator).values[:, 0]
        if self.conditions.joint_ratio is None and self.prior.independent:
            # With many parameters, rejection would never end.
            pairs = zip(self.net.schema.latents, self.prior.marginals, strict=True)
            theta = torch.stack([v.draw_within_reach(m, count, generator) for v, m in pairs], 1)
        else:
            theta = torch.empty(0, self.prior.dimension, dtype=torch.float64)
            while len(theta) < count:
                more = self.prior.draw(count, generator)
                theta = torch.cat([theta, more[self.conditions.log_ratio(more).isfinite()]])
        return self.conditions.fix(theta[:count]).to(self.dtype)

    def fill(self, theta: Tensor, data: Observations, generator: torch.Generator) -> Tensor:
        """Fill the NaN in each data set with a joint draw, given its row of `theta`."""
        return self.engine.simulate(self.origin.prior.snap(theta), *data, seed=draw_seed(generator))

    def score(self, theta: Tensor, observations: Observations) -> Tensor:
        """Return the log-probability (S, B) of float64 parameters (S, B, D)."""
        return self.believe(observations).log_prob(self.prior.snap(theta)).to(self.dtype)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Return draws (*sample_shape, B, D) for a batch of observations."""
        observations = self.origin.format.read(condition, kwargs.get("locations"))
        draws = self.draw(math.prod(sample_shape), observations, generator_for(kwargs.get("seed")))
        return draws.values.view(*sample_shape, *draws.values.shape[1:]).to(self.net.device)

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:  # noqa: A002
        """Return the log-probability (S, B) of parameters (S, B, D) or (B, D)."""
        observations = self.origin.format.read(condition, kwargs.get("locations"))
        theta = input.cpu().double()
        theta = theta if theta.ndim == 3 else theta[None]
        rows = theta.reshape(-1, 1, theta.shape[-1]) if len(observations.x) == 1 else theta
        scores = self.score(rows, observations)
        return scores.view(len(theta), -1).to(input.device)

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:  # noqa: A002
        """Return the negative log-probability (B,) of parameters (B, D)."""
        return -self.log_prob(input, condition, **kwargs)[0]

    @cached_property
    def _inner_bounds(self) -> tuple[Tensor, Tensor]:
        low = self.prior.low.maximum(self.origin.prior.low).to(self.dtype)
        high = self.prior.high.minimum(self.origin.prior.high).to(self.dtype)
        low, high = low.nextafter(high), high.nextafter(low)
        movable = self.conditions.movable
        return low.where(movable, -torch.inf), high.where(movable, torch.inf)


def _same(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None:
        return one is other
    # Compared as bits, so that NaN equals NaN.
    return torch.equal(one.view(torch.int64), other.view(torch.int64))
