"""`Correction`: the learned likelihood as a factor, with a strength chosen on held-out data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from .._random import generator_for, uniform
from .._threads import one_thread
from ..engine import Belief, Draws, LikelihoodFactor
from ..engine.storage import with_prefix
from ..likelihood import LearnedLikelihood
from ..network import Network
from ..priors import Prior
from ..variables import Data, Schema
from .data import MOST_HELD_OUT, Simulations

STRENGTHS = torch.linspace(0, 1, 21, dtype=torch.float64)
CONTRASTS = 127  # The draws among which each true parameter is to be picked out.
WORST_LOSS = 8.0  # In nats. One simulation from a far corner must not decide for all the others.
# Of strengths within this many nats of the best, the greatest is taken: on data that are unlike the
# held-out ones, a likelihood goes wrong less than a posterior network does.
AS_GOOD, AS_GOOD_IF_UNUSUAL = 0.003, 0.05
USUAL, MOST_COMPARED = 0.95, 100  # The share of held-out simulations that count as usual.
VALUES_TO_CHOOSE, FEWEST_TO_CHOOSE = 25_000, 200


class Correction(LikelihoodFactor):
    """The learned likelihood, at the power that suits how much of an observation is missing.

    Args:
        prior: The training prior.
        likelihood: The learned likelihood.
        strengths: The power for a whole observation, and for one with half of its values or fewer.
        values: The number of values in a whole observation.
    """

    def __init__(
        self, prior: Prior, likelihood: LearnedLikelihood, strengths: list[float], values: float
    ) -> None:
        super().__init__(prior)
        self.likelihood, self.strengths, self.values = likelihood, strengths, values
        self._last: tuple[Data, bool, Callable[[Tensor], Tensor]] | None = None

    def __bool__(self) -> bool:
        return any(self.strengths)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def log_likelihood(self, draws: Draws) -> Tensor:
        # Tensors that were made in inference mode cannot serve for gradients.
        last, mode = self._last, torch.is_inference_mode_enabled()
        if last is None or last[0] is not draws.data or last[1] != mode:
            last = self._last = draws.data, mode, self.likelihood.evaluator(draws.data)
        return last[2](draws.z)

    def strength(self, data: Data) -> Tensor:
        missing = 1 - data.x.isfinite().flatten(1).sum(1).double() / self.values
        whole, half = self.strengths
        return whole + (half - whole) * (2 * missing).clamp(0, 1)

    @classmethod
    @one_thread()
    def choose(
        cls,
        network: Network,
        prior: Prior,
        likelihood: LearnedLikelihood,
        held_out: Simulations,
        gaps: Tensor | None = None,
        observation: Data | None = None,
    ) -> Self:
        """Choose the strengths under which the held-out parameters are most probable.

        In rounds, they lack the `gaps` (1, ..., C) that the `observation` has.
        """
        values = float(held_out.x.isfinite().flatten(1).sum(1).double().mean())
        self, generator = cls(prior, likelihood, [0.0, 0.0], values), generator_for(0)
        held_out = held_out[
            : min(MOST_HELD_OUT, max(FEWEST_TO_CHOOSE, int(VALUES_TO_CHOOSE / values)))
        ]
        if gaps is not None and observation is not None:
            held_out = held_out.hide(gaps & ~held_out.x.isnan())
            z = Belief(network, observation).propose(MOST_COMPARED, generator)[0]
            own, others = self.scatter(observation, network.schema.decode_latents(z), held_out.data)
            margin = AS_GOOD_IF_UNUSUAL if own.min() > others.quantile(USUAL) else AS_GOOD
            self.strengths = [self._best_strength(network, held_out, generator, margin)] * 2
            return self
        hidden = uniform(generator, *held_out.x.shape) < 0.5
        whole = self._best_strength(network, held_out, generator)
        gapped = network.embedding.reads_gaps and values > 1
        half = self._best_strength(network, held_out.hide(hidden), generator) if gapped else whole
        self.strengths = [whole, half]
        return self

    def scatter(self, observation: Data, theta: Tensor, held_out: Data) -> tuple[Tensor, Tensor]:
        """Return the root mean square residual of an observation, and of some simulations.

        The first (n,) is under each of some parameters (n, D), and the second under their own.
        """
        theta = theta[:MOST_COMPARED]
        pairs = replace(observation.repeated(len(theta)), latents=theta), held_out[:MOST_COMPARED]
        own, others = (
            self.likelihood.residuals(data).double().clamp(-10, 10).square().flatten(1).nanmean(1)
            for data in pairs
        )
        return own.sqrt(), others.sqrt().nan_to_num()

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the description and the tensors for `unpack`."""
        model, tensors = self.likelihood.pack()
        description = {"model": model, "strengths": self.strengths, "values": self.values}
        return description, {f"likelihood.{name}": tensor for name, tensor in tensors.items()}

    @classmethod
    def unpack(
        cls,
        schema: Schema,
        prior: Prior,
        description: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
    ) -> Self:
        """Undo `pack`."""
        weights = with_prefix(tensors, "likelihood.")
        likelihood = LearnedLikelihood.unpack(schema, description["model"], weights)
        return cls(prior, likelihood, description["strengths"], description["values"])

    @torch.inference_mode()
    def _best_strength(
        self,
        network: Network,
        held_out: Simulations,
        generator: torch.Generator,
        margin: float = AS_GOOD,
    ) -> float:
        """Return the power that best picks out the true parameters from among contrasts.

        The contrasts are the network's own draws, so the score is the log-probability with a
        sampled normaliser.
        """
        belief = Belief(network, replace(held_out.data, latents=None))
        truth = network.schema.encode_latents(held_out.theta)
        draws = belief.score(torch.cat([truth[:, None], belief.propose(CONTRASTS, generator)], 1))
        logits = STRENGTHS[:, None, None] * self.log_ratio(draws).clamp_min(-1e6)
        scores = logits.log_softmax(-1)[..., 0]
        gains = (scores - scores[0]).clamp_min(-WORST_LOSS).mean(1)
        return float(STRENGTHS[gains >= gains.max() - margin].max())
