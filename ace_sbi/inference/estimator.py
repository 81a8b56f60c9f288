"""`ACEEstimator`: a trained network with its factors, as an sbi density estimator."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from sbi.neural_nets.estimators.base import ConditionalDensityEstimator
from torch import Tensor, nn

from .._random import generator_for
from .._threads import limit_threads
from ..engine import Belief, DataHeadLikelihood, Factor, FixedValues, Likelihood, NewPrior, Sample
from ..engine.factors import LikelihoodFactor, Product
from ..engine.factors.region import ProposalRatio
from ..engine.storage import with_prefix
from ..network import Network
from ..variables import Data
from .data.zoom import digest
from .exact import ExactLikelihood, some_trials
from .record import Record
from .trials import pool_trials
from .unfamiliar import check_observations
from .within import check_parameters, check_posterior

DRAWS_PER_THREAD = 2**14
STATE = "ace_state"


class _ReadsNaN(nn.Identity):
    """Tells sbi that NaN in an observation is welcome."""

    accepts_nan_input = True


class ACEEstimator(ConditionalDensityEstimator):
    """q(theta | x) under one prior and one set of factors. `ACE.train` returns it.

    Args:
        network: The trained transformer.
        record: The facts of its training.
        prior_ratio: The prior in force, as a factor; by default the training prior.
        fixed: The values of fixed parameters, by column.
        factors: A user's own factors.
        weighted: If false, a new prior and fixed values act only through the network's tokens.
        corrected: Whether the learned likelihood is one of the factors.
        exact: A likelihood that counts in full, in place of that one.
    """

    def __init__(
        self,
        network: Network,
        record: Record,
        prior_ratio: NewPrior | None = None,
        fixed: Mapping[int, float] | None = None,
        factors: Sequence[Factor] = (),
        weighted: bool = True,
        corrected: bool = True,
        exact: LikelihoodFactor | None = None,
    ) -> None:
        shapes = torch.Size([record.prior.dimension]), torch.Size(record.format.shape)
        super().__init__(network, *shapes)
        schema, self.record = network.schema, record
        self.prior_ratio = NewPrior(schema, record.prior) if prior_ratio is None else prior_ratio
        given = FixedValues(schema, fixed or {})
        self.prior, self.fixed = self.prior_ratio.prior, given.fixed
        self.factors, self.weighted, self.corrected = tuple(factors), weighted, corrected
        self.exact, learned = exact, corrected and weighted and exact is None
        self.correction = record.correction if learned and record.correction else None
        own: list[Factor] = [given] * bool(self.fixed) + [self.prior_ratio] * bool(self.prior_ratio)
        if schema.region is not None:
            own.append(ProposalRatio(record.prior))
        self.product = Product(schema, [*own, *filter(None, [self.correction, exact]), *factors])
        self.dtype = torch.float64 if record.double else torch.float32
        self._last: Belief | None = None
        self._within = False  # Whether the last belief is known to stay in the simulated region.

    @property
    def embedding_net(self) -> nn.Module:
        """The trained copy of the user's `embedding_net`, or a flag for sbi that NaN is read."""
        return getattr(self.net.embedding, "module", _ReadsNaN())

    @property
    def likelihood(self) -> Likelihood:
        """The model of the data."""
        correction = self.record.correction
        return DataHeadLikelihood(self.net) if correction is None else correction.likelihood

    @property
    def predicts_data(self) -> bool:
        """Whether there is a model of the data."""
        return self.net.data_head is not None or self.record.correction is not None

    @property
    def is_exact(self) -> bool:
        """Whether the likelihood is the user's own."""
        return isinstance(self.exact, ExactLikelihood)

    def under(self, **changes: Any) -> "ACEEstimator":
        """Return an estimator with the same network, and other arguments of the constructor."""
        kept = {
            name: getattr(self, name)
            for name in ("prior_ratio", "fixed", "factors", "weighted", "corrected", "exact")
        }
        return ACEEstimator(self.net, self.record, **kept | changes)

    @torch.inference_mode()
    def condition(self, data: Data, simulated: bool = False) -> Belief:
        """Return the belief given observations. The last is remembered, as MCMC asks it again.

        Those that are known to be `simulated` need no warning, however extreme they are.
        """
        record, schema = self.record, self.net.schema
        data = data.repeated(1)  # The caller may change its own.
        schema.layout.arrange(data.x, data.locations)
        if not simulated:
            check_observations(
                schema, data, record.format, record.familiar, record.most_points, record.narrowed
            )
        belief = self._last
        if belief is None or not _same(belief.data, data):
            belief, self._within = self._believe(data), False
        self._last = belief if len(data) == 1 else None
        if schema.region is not None and not (simulated or self._within):
            changed = self.fixed or self.factors or self.prior is not record.prior
            own = schema.region.observation in (None, digest(data))
            check_posterior(belief, own=own and not changed)
            self._within = True
        return belief

    def _believe(self, data: Data) -> Belief:
        record = self.record
        context, factors = data, self.product.factors
        many = record.format.exchangeable and data.present.sum(1).max() > record.most_points
        if many and self.exact is not None:
            context = some_trials(data, record.most_points)
        elif many:
            context, others = pool_trials(self.net, data, record.prior, record.most_points)
            power = 1 - self.correction.strengths[0] if self.correction else 1.0
            factors = (*factors, replace(others, power=power)) if power else factors
        return Belief(
            self.net,
            data,
            factors,
            weighted=self.weighted or context is not data,
            likelihood=self.likelihood,
            context=context,
            # The network's far tails are only as good as the number of simulations allows.
            least_bayes_factor=0.0
            if self.is_exact or self.net.schema.region
            else min(0.005, 10 / record.count),
        )

    def draw(self, count: int, data: Data, generator: torch.Generator) -> Sample:
        """Return draws (count, B, D) in the type of the simulated parameters."""
        with limit_threads(count * len(data) // DRAWS_PER_THREAD):
            sample = self.condition(data).draw(count, generator, self.dtype)
        return sample._replace(values=self.inside(sample.values))

    def inside(self, theta: Tensor) -> Tensor:
        """Move, in place, any value that rounding put on or over the edge of the support."""
        return theta.clamp_(*self._inner_bounds)

    def prior_draws(self, count: int, generator: torch.Generator) -> Tensor:
        """Return draws (count, D) from the prior in force, as far as training covers it."""
        if self.fixed and not self.prior.independent:
            # Fixing one parameter moves the others, as the network shows when it sees no data.
            blank = replace(self.record.held_out[:1].hide(), latents=None)
            return self.draw(count, blank, generator).values[:, 0]
        if not self.prior_ratio.joint and self.prior.independent:
            # With many parameters, rejection would never end.
            pairs = zip(self.net.schema.latents, self.prior.marginals, strict=True)
            theta = torch.stack([v.draw_within_reach(m, count, generator) for v, m in pairs], 1)
        else:
            theta = torch.empty(0, self.prior.dimension, dtype=torch.float64)
            while len(theta) < count:
                more = self.prior.draw(count, generator)
                theta = torch.cat([theta, more[self.prior_ratio.log_ratio(more).isfinite()]])
        return self.product.fix(theta[:count]).to(self.dtype)

    def simulate(self, data: Data, generator: torch.Generator) -> Tensor:
        """Return x (B, ..., C) with its NaN filled in by a joint draw, given `data.latents`."""
        return self.likelihood.sample(self._checked(data), generator)

    def log_likelihood(self, data: Data) -> Tensor:
        """Return log p(x | latents), (B,)."""
        model = self.exact if isinstance(self.exact, ExactLikelihood) else self.likelihood
        return model.log_prob(self._checked(data))

    def score(self, theta: Tensor, data: Data) -> Tensor:
        """Return the log-probability (S, B) of float64 parameters (S, B, D)."""
        with limit_threads(len(theta) * len(data) // DRAWS_PER_THREAD):
            return self.condition(data).log_prob(self.prior.snap(theta)).to(self.dtype)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Return draws (*sample_shape, B, D) for a batch of observations, `condition`."""
        data = self.record.format.read(condition, kwargs.get("locations"))
        draws = self.draw(math.prod(sample_shape), data, generator_for(kwargs.get("seed"))).values
        return draws.view(*sample_shape, *draws.shape[1:]).to(self.net.device)

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:  # noqa: A002
        """Return the log-probability (S, B) of parameters (S, B, D) or (B, D), given x."""
        data = self.record.format.read(condition, kwargs.get("locations"))
        theta = input.cpu().double()
        theta = theta if theta.ndim == 3 else theta[None]
        rows = theta.reshape(-1, 1, theta.shape[-1]) if len(data) == 1 else theta
        return self.score(rows, data).view(len(theta), -1).to(input.device)

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:  # noqa: A002
        """Return the negative log-probability (B,) of parameters (B, D), given `condition`."""
        return -self.log_prob(input, condition, **kwargs)[0]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Beside the weights, keep the scales and all else that they mean nothing without."""
        from .storage import pack_state

        destination[prefix + STATE] = pack_state(self)

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        """Become the estimator that was saved. torch then copies the weights once more."""
        from .storage import unpack_state

        if prefix + STATE not in state:
            raise ValueError(
                "These weights lack the scales of the data that they were trained on. Load the "
                "`state_dict()` of a whole estimator, or use `save` and `ace_sbi.load`."
            )
        saved = unpack_state(self, state[prefix + STATE], with_prefix(state, f"{prefix}net."))
        self.__dict__ = saved.__dict__

    def _checked(self, data: Data) -> Data:
        assert data.latents is not None
        theta, schema = self.record.prior.snap(data.latents), self.net.schema
        schema.check_latents(theta, len(data))
        check_parameters(schema, theta.detach())
        schema.layout.arrange(data.x, data.locations)
        return replace(data, latents=theta)

    @cached_property
    def _inner_bounds(self) -> tuple[Tensor, Tensor]:
        low = self.prior.low.maximum(self.record.prior.low).to(self.dtype)
        high = self.prior.high.minimum(self.record.prior.high).to(self.dtype)
        low, high = low.nextafter(high), high.nextafter(low)
        movable = self.product.movable
        return low.where(movable, -torch.inf), high.where(movable, torch.inf)


def _same(one: Data, other: Data) -> bool:
    """Compare as bits, so that NaN equals NaN."""
    pairs = zip(one.tensors.values(), other.tensors.values(), strict=True)
    return all(torch.equal(a.view(torch.int64), b.view(torch.int64)) for a, b in pairs)
