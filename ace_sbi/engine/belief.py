"""What the network believes about everything that it was not told."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import as_array
from .._random import generator_for, moved
from .._warnings import warn
from ..network import Choose, Classes, Mixture, Network
from .completion import draw_data, log_probs
from .conditions import Conditions
from .passes import parts, predictive
from .problems import Problems
from .reweighting import Reweighted, reweight

DRAWS_AT_ONCE = 4096  # The head's activations then stay in the processor's cache.
DRAWS_ON_A_GPU = 2**18
WEIGHTED_AT_ONCE = 2000
ALL = slice(None)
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
        problems: Problems,
        conditions: Conditions | None = None,
        shape: torch.Size | None = None,
    ) -> None:
        self.network, self.problems, self._shape = network, problems, shape or problems.x.shape
        self._conditions = conditions or Conditions(network.schema)
        self._reading: Tensor | None = None
        self._log_evidence: Tensor | None = None

    def __len__(self) -> int:
        return len(self.problems)

    def sample(self, count: int, *, seed: int | None = None) -> Tensor:
        """Return joint draws of the latents, (count, B, L) in float64."""
        return self.draw(count, generator_for(seed)).values

    def draw(
        self, count: int, generator: torch.Generator, dtype: torch.dtype = torch.float64
    ) -> Draws:
        """Like `sample`, from a generator, and with the effective sample sizes."""
        conditions = self._conditions
        values = torch.empty(count, len(self), len(conditions.schema.latents), dtype=dtype)
        effective = torch.zeros(len(self), dtype=torch.float64)
        evidence = {}
        with torch.inference_mode():
            for rows, draws, size in self._blocks(count, conditions.needs_weights):
                if conditions.needs_weights:
                    z, evidence[rows.start], worth = self._reweight(rows.start, size, generator)
                    z = z[None]
                else:
                    z, worth = self._draw_plainly(rows, size, generator), size
                values[draws, rows] = conditions.decode(z).transpose(0, 1)
                effective[rows] += worth
        self._judge(evidence)
        return Draws(values, effective)

    def log_prob(self, latents: Any) -> Tensor:
        """Return the joint log-probability (S, B) of latents (S, B, L). Given ones are ignored."""
        schema, conditions = self.network.schema, self._conditions
        values = as_array(latents, "latents", schema.names, gradients=True)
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
        problems = self.problems.repeated(count)
        if latents := self.network.schema.latents:
            values = self.draw(count, generator).values.view(-1, len(latents))
            problems = replace(problems, known=self.network.schema.encode_latents(values))
        return draw_data(self.network, problems, generator).view(count, *self._shape)

    @torch.no_grad()
    def log_predictive(self, truth: Any) -> Tensor:
        """Score each entry that is NaN in x but not in `truth`, on its own. The rest give NaN.

        This takes one pass, so given values and new priors act through their tokens alone.
        """
        truth = self._like_x(truth)
        asked, scores = self.problems.x.isnan() & ~truth.isnan(), torch.empty_like(truth)
        for rows, conditional in self.marginals(asked):
            scores[rows] = log_probs(self.network, conditional, truth[rows], asked[rows])
        return scores.where(asked, torch.nan).view(self._shape)

    @torch.no_grad()
    def residuals(self, truth: Any) -> Tensor:
        """Like `log_predictive`, but give each entry's normal score: inf for an impossible one."""
        schema, truth = self.network.schema, self._like_x(truth)
        asked, scores = self.problems.x.isnan() & ~truth.isnan(), torch.full_like(truth, torch.nan)
        for rows, conditional in self.marginals(asked):
            cells = schema.cells(truth[rows])[asked[rows]]
            scores[rows][asked[rows]] = conditional.normal_score(*cells.T).double()
        impossible = asked & schema.is_impossible(truth)
        return scores.masked_fill(impossible, torch.inf).view(self._shape)

    def marginals(self, asked: Tensor) -> Iterator[tuple[slice, Mixture]]:
        """Yield some of the problems, and the distribution in z of each of their asked values."""
        for rows in parts(self.network, self.problems.x):
            if asked[rows].any():
                batch = self._conditions.tell(self.problems[rows].batch(self.network.schema))
                yield rows, predictive(self.network, batch, asked[rows])

    def walk(self, choose: Choose, rows: slice = ALL, count: int | None = None) -> Tensor:
        """Go through the latents' conditionals in turn, and return the choices (b, S, L), in z.

        `choose(i, conditional)` gives values (b, S) of latent i, which count unless it is known.
        """
        fixed, known = self._conditions.fixed, self.problems.known

        def unless_known(i: int, conditional: Mixture | Classes) -> Tensor:
            z = choose(i, conditional)
            if i in fixed:
                return torch.full_like(z, float(fixed[i]))
            if known is None:
                return z
            told = known[rows, i, None].to(z)
            return z.where(told.isnan(), told)

        return self.network.latent_head.walk(self._tokens[rows, 0], unless_known, count).cpu()

    @property
    def _tokens(self) -> Tensor:
        """The latents' tokens (B, 1 or 2, L, width): with weights, the plain ones first."""
        if self._reading is None:
            self._reading = torch.cat(list(map(self._read, parts(self.network, self.problems.x))))
        return self._reading.to(self.network.device)

    @torch.inference_mode()
    def _read(self, rows: slice) -> Tensor:
        network, conditions = self.network, self._conditions
        plain = self.problems[rows].batch(network.schema)
        batches = [plain] * conditions.needs_weights + [conditions.tell(plain)]
        return torch.stack([network(batch.to(network.device)).latents for batch in batches], 1)

    def _like_x(self, truth: Any) -> Tensor:
        truth = as_array(truth, "truth")
        if truth.shape != self._shape:
            raise ValueError(
                f"truth has shape {tuple(truth.shape)}, but x has {tuple(self._shape)}."
            )
        return truth.reshape(self.problems.x.shape)

    def _blocks(self, count: int, one_by_one: bool) -> Iterator[tuple[slice, slice, int]]:
        """Cut problems x draws into blocks. Yield the problems, the draws and their number."""
        most = DRAWS_AT_ONCE if self.network.device.type == "cpu" else DRAWS_ON_A_GPU
        most = WEIGHTED_AT_ONCE if one_by_one else most
        problems = 1 if one_by_one else max(1, most // max(1, count))
        for first in range(0, len(self), problems):
            for start in range(0, count, most):
                size = min(most, count - start)
                yield slice(first, first + problems), slice(start, start + size), size

    def _draw_plainly(self, rows: slice, count: int, generator: torch.Generator) -> Tensor:
        shape = torch.Size((len(range(len(self))[rows]), count))
        generator = moved(generator, self.network.device)
        return self.walk(lambda _, conditional: conditional.draw(shape, generator), rows)

    def _score(self, rows: slice, values: Tensor) -> Tensor:
        """Score values (b, S, L) by the walk that draws them. With weights, up to a constant."""
        latents, conditions = self.network.schema.latents, self._conditions
        values, terms = conditions.fix(values.clone()), []

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            z = latents[i].encode(values[..., i]).nan_to_num(0.0, 0.0, 0.0)
            chosen = z.to(self.network.device, torch.float32)
            score = conditional.log_prob(chosen).cpu()
            if i not in conditions.given:
                slope = latents[i].log_slope(values[..., i], z)
                terms.append((score + slope).masked_fill(slope.isneginf(), -torch.inf))
            elif conditions.needs_weights:
                terms.append(score - latents[i].log_prior(z))
            return chosen

        self.walk(choose, rows)
        if conditions.needs_weights:
            terms.append(conditions.log_ratio(values))
        return sum(terms, values.new_zeros(values.shape[:2]))

    def _reweight(self, row: int, count: int, generator: torch.Generator) -> Reweighted:
        return reweight(self.network, self._tokens[row], self._conditions, count, generator)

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
            "prior. The network saw few such examples, so its answer cannot be trusted. "
            "Check the units and the data, or simulate from that region and train on it."
        )
        if log_evidence[row] < math.log(least / len(self)) and not given:
            raise ValueError(message)
        warn(message)
