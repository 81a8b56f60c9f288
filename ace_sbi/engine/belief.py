"""What the network believes about everything that it was not told."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import as_array
from .._random import generator_for, moved
from ..network import Classes, Mixture, Network
from .completion import draw_data, log_probs
from .conditions import Conditions
from .passes import parts, predictive, rows_of
from .reweighting import Reweighted, reweight

DRAWS_AT_ONCE = 4096  # The head's activations then stay in the processor's cache.
DRAWS_ON_A_GPU = 2**18
WEIGHTED_AT_ONCE = 2000
DOUBTFUL = 12  # Within this factor of the least evidence, an answer comes with a warning.


class Draws(NamedTuple):
    """Joint draws of the latents (n, B, L), and their effective number for each problem (B,)."""

    values: Tensor
    effective_size: Tensor


class Belief:
    """The joint distribution of the latents and the missing data of B problems.

    `Engine.condition` makes one. All values are in the user's units, and latents come in the
    order of `Engine.names`.
    """

    def __init__(
        self,
        network: Network,
        x: Tensor,
        locations: Tensor | None,
        shape: torch.Size,
        conditions: Conditions,
    ) -> None:
        self._network, self._conditions = network, conditions
        self._x, self._locations, self._shape = x, locations, shape
        self._log_evidence: Tensor | None = None
        self._tokens = torch.cat([self._read(rows) for rows in parts(network, x)])

    def __len__(self) -> int:
        return len(self._tokens)

    def sample(self, count: int, *, seed: int | None = None) -> Tensor:
        """Return joint draws of the latents, (count, B, L) in float64."""
        return self.draw(count, generator_for(seed)).values

    def draw(
        self, count: int, generator: torch.Generator, dtype: torch.dtype = torch.float64
    ) -> Draws:
        """Like `sample`, from a generator, and with the effective sample sizes."""
        conditions = self._conditions
        values = torch.empty(count, len(self), self._tokens.shape[2], dtype=dtype)
        effective = torch.zeros(len(self), dtype=torch.float64)
        evidence = {}
        with torch.inference_mode():
            for rows, draws, size in self._blocks(count, conditions.needs_weights):
                if conditions.needs_weights:
                    z, evidence[rows.start], worth = self._reweight(rows.start, size, generator)
                    z = z[None]
                else:
                    z, worth = self._walk(self._tokens[rows, 0], size, generator), size
                values[draws, rows] = conditions.decode(z).transpose(0, 1)
                effective[rows] += worth
        self._judge(evidence)
        return Draws(values, effective)

    def log_prob(self, latents: Any) -> Tensor:
        """Return the joint log-probability (S, B) of latents (S, B, L). Given ones are ignored."""
        schema, conditions = self._network.schema, self._conditions
        values = as_array(latents, "latents", schema.names)
        if (
            values.ndim != 3
            or values.shape[2] != len(schema.latents)
            or values.shape[1] not in (1, len(self))
        ):
            raise ValueError(
                f"latents have shape {tuple(values.shape)}. Expected (S, {len(self)}, "
                f"{len(schema.latents)}): any number of values, for each problem, of each latent."
            )
        values = values.expand(-1, len(self), -1)
        scores = values.new_empty(values.shape[:2])
        for rows, draws, _ in self._blocks(len(values), one_by_one=False):
            scores[draws, rows] = self._score(rows, values[draws, rows].transpose(0, 1)).T
        return scores - self._normalizers() if conditions.needs_weights else scores

    def predict(self, count: int, *, seed: int | None = None) -> Tensor:
        """Return joint draws of the data, (count, *x.shape), with only the NaN changed."""
        generator = generator_for(seed)
        z = self._network.schema.encode_latents(self.draw(count, generator).values.flatten(0, 1))
        rows = torch.arange(len(self)).repeat(count)
        x = draw_data(self._network, self._x[rows], rows_of(self._locations, rows), z, generator)
        return x.view(count, *self._shape)

    @torch.no_grad()
    def log_predictive(self, truth: Any) -> Tensor:
        """Score each entry that is NaN in x but not in `truth`, on its own. The rest give NaN.

        This takes one pass, so given values and new priors act through their tokens alone.
        """
        truth = self._like_x(truth)
        asked, scores = self._x.isnan() & ~truth.isnan(), torch.empty_like(truth)
        for rows, conditional in self._marginals(asked):
            scores[rows] = log_probs(self._network, conditional, truth[rows], asked[rows])
        return scores.where(asked, torch.nan).view(self._shape)

    @torch.no_grad()
    def residuals(self, truth: Any) -> Tensor:
        """Like `log_predictive`, but give each entry's normal score: inf for an impossible one."""
        schema, truth = self._network.schema, self._like_x(truth)
        asked, scores = self._x.isnan() & ~truth.isnan(), torch.full_like(truth, torch.nan)
        for rows, conditional in self._marginals(asked):
            cells = schema.by_column(schema.scale.cells, truth[rows])[asked[rows]]
            scores[rows][asked[rows]] = conditional.normal_score(*cells.T).double()
        impossible = asked & schema.by_column(schema.scale.is_impossible, truth)
        return scores.masked_fill(impossible, torch.inf).view(self._shape)

    @torch.inference_mode()
    def _read(self, rows: slice) -> Tensor:
        """Return the latents' tokens (b, 1 or 2, L, width): with weights, the plain ones first."""
        network, conditions = self._network, self._conditions
        plain = network.schema.context(self._x[rows], rows_of(self._locations, rows))
        batches = [plain] * conditions.needs_weights + [conditions.tell(plain)]
        return torch.stack([network(batch.to(network.device)).latents for batch in batches], 1)

    def _like_x(self, truth: Any) -> Tensor:
        truth = as_array(truth, "truth").detach()
        if truth.shape != self._shape:
            raise ValueError(
                f"truth has shape {tuple(truth.shape)}, but x has {tuple(self._shape)}."
            )
        return truth.reshape(self._x.shape)

    def _marginals(self, asked: Tensor) -> Iterator[tuple[slice, Mixture]]:
        for rows in parts(self._network, self._x):
            batch = self._network.schema.context(self._x[rows], rows_of(self._locations, rows))
            if asked[rows].any():
                yield rows, predictive(self._network, self._conditions.tell(batch), asked[rows])

    def _blocks(self, count: int, one_by_one: bool) -> Iterator[tuple[slice, slice, int]]:
        """Cut problems x draws into blocks. Yield the problems, the draws and their number."""
        most = DRAWS_AT_ONCE if self._tokens.is_cpu else DRAWS_ON_A_GPU
        most = WEIGHTED_AT_ONCE if one_by_one else most
        problems = 1 if one_by_one else max(1, most // max(1, count))
        for first in range(0, len(self), problems):
            for start in range(0, count, most):
                size = min(most, count - start)
                yield slice(first, first + problems), slice(start, start + size), size

    def _walk(self, tokens: Tensor, count: int, generator: torch.Generator) -> Tensor:
        shape, fixed = torch.Size((len(tokens), count)), self._conditions.fixed
        generator = moved(generator, tokens.device)

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            if i in fixed:
                return fixed[i].to(tokens).expand(shape)
            return conditional.draw(shape, generator)

        return self._network.latent_head.walk(tokens, choose).cpu()

    def _score(self, rows: slice, values: Tensor) -> Tensor:
        """Score values (b, S, L) by the walk that draws them. With weights, up to a constant."""
        latents, conditions = self._network.schema.latents, self._conditions
        values, terms = values.clone(), []
        for i, value in conditions.given.items():
            values[..., i] = value

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            z = latents[i].encode(values[..., i]).nan_to_num(0.0, 0.0, 0.0)
            chosen = z.to(self._tokens)
            score = conditional.log_prob(chosen).cpu()
            if i not in conditions.given:
                slope = latents[i].log_slope(values[..., i], z)
                terms.append((score + slope).masked_fill(slope.isneginf(), -torch.inf))
            elif conditions.needs_weights:
                terms.append(score - latents[i].log_prior(z))
            return chosen

        self._network.latent_head.walk(self._tokens[rows, 0], choose)
        if conditions.needs_weights:
            terms.append(conditions.log_ratio(values))
        return sum(terms, values.new_zeros(values.shape[:2]))

    def _reweight(self, row: int, count: int, generator: torch.Generator) -> Reweighted:
        return reweight(self._network, self._tokens[row], self._conditions, count, generator)

    @torch.no_grad()
    def _normalizers(self) -> Tensor:
        if self._log_evidence is None:
            # A fixed seed makes `log_prob` one function of its arguments.
            runs = (self._reweight(i, WEIGHTED_AT_ONCE, generator_for(0)) for i in range(len(self)))
            evidence = {i: run.log_evidence for i, run in enumerate(runs)}
            self._judge(evidence)
            self._log_evidence = torch.tensor(list(evidence.values()), dtype=torch.float64)
        return self._log_evidence

    def _judge(self, log_evidence: dict[int, float]) -> None:
        """Speak up when the answer rests on the far tail of what the network learnt."""
        row = min(log_evidence, key=log_evidence.__getitem__, default=None)
        least = self._conditions.least_evidence
        if row is None or log_evidence[row] > math.log(DOUBTFUL * least):
            return
        given = self._conditions.given
        which = f" of observation {row}" if len(self) > 1 else ""
        factor = math.exp(min(700, -log_evidence[row]))
        message = (
            f"The {'given values conflict' if given else 'new prior conflicts'} with the data"
            f"{which}, which become about {factor:.2g} times less likely than under the training "
            "prior. The network saw few such simulations, so its answer cannot be trusted. "
            "Check the units and the data, or simulate from that region and train on it."
        )
        if log_evidence[row] < math.log(least / len(self)) and not given:
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
