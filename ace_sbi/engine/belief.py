"""`Belief`: the one posterior, which is the network's proposal times any factors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import as_array
from .._random import generator_for, moved
from .._warnings import warn
from ..network import Choose, Classes, Mixture, Network
from ..variables import Data
from .adaptation import adapt
from .correction import Particles, Target, correct, first_pool, pool_size
from .factors import Draws, Factor, Product
from .likelihood import DataHeadLikelihood, Likelihood, log_probs
from .normalizer import estimate_normalizer
from .passes import parts, predictive
from .target import PosteriorTarget

DRAWS_AT_ONCE = 4096  # The head's activations then stay in the processor's cache.
DRAWS_ON_A_GPU = 2**18
WEIGHTED_AT_ONCE, FOR_NORMALIZER = 2500, 2000
ALL = slice(None)
DOUBTFUL = 12  # Within this factor of the least Bayes factor, an answer comes with a warning.


class Sample(NamedTuple):
    """Joint draws of the latents.

    Attributes:
        values: The draws (n, B, L).
        effective_size: Their effective number for each data set, (B,).
        log_weights: If they were weighted, the weights (B, M) of the first M that were proposed.
    """

    values: Tensor
    effective_size: Tensor
    log_weights: Tensor | None = None


class Belief:
    """The joint distribution of the latents and the missing values of B data sets.

    `Engine.condition` makes one. All values are in the user's units, and latents come in the
    order of `Engine.names`.

    Args:
        network: Gives the proposal, in one pass.
        data: What is observed.
        factors: The factors by which the proposal is multiplied.
        weighted: If false, factors act only through what the network is told of them.
        likelihood: Draws the missing values; by default the network's data head.
        context: The part of the data that the network reads, if factors stand for the rest.
        shape: The shape in which the user holds x.
        least_bayes_factor: Factors that make the data less likely than this are refused, since the
            answer would rest on the network's stray mass. With 0, none is.

    Example:
        >>> belief = engine.condition([[0.7, 0.9, float("nan")]], [[0.2, 0.4, 0.9]])
        >>> latents, filled = belief.sample(1000), belief.predict(1000)
    """

    def __init__(
        self,
        network: Network,
        data: Data,
        factors: Iterable[Factor] = (),
        *,
        weighted: bool = True,
        likelihood: Likelihood | None = None,
        context: Data | None = None,
        shape: torch.Size | None = None,
        least_bayes_factor: float = 1e-4,
    ) -> None:
        self.network, self.data, self.product = network, data, Product(network.schema, factors)
        self.weighted = weighted and bool(self.product.factors)
        self.likelihood = likelihood or DataHeadLikelihood(network)
        self._context, self._shape = data if context is None else context, shape or data.x.shape
        self._least_bayes_factor = least_bayes_factor

    def __len__(self) -> int:
        return len(self.data)

    def sample(self, count: int, *, seed: int | None = None) -> Tensor:
        """Draw the latents jointly.

        Args:
            count: The number of draws for each data set.
            seed: Fixes the draws.

        Returns:
            Draws (count, B, L) in float64.
        """
        return self.draw(count, generator_for(seed)).values

    def draw(
        self,
        count: int,
        generator: torch.Generator,
        dtype: torch.dtype = torch.float64,
        distinct: bool = True,
    ) -> Sample:
        """Like `sample`, but return the effective sample sizes too.

        Args:
            count: The number of draws for each data set.
            generator: The source of random numbers.
            dtype: The type of the draws.
            distinct: If false, draws may repeat. That is faster, and will do for ranks.
        """
        values = torch.empty(count, len(self), len(self.network.schema.latents), dtype=dtype)
        effective, log_normalizers = torch.zeros(2, len(self), dtype=torch.float64)
        log_weights = []
        with torch.inference_mode():
            for rows, draws, size in self._blocks(count, self.weighted):
                if self.weighted:
                    pool = None
                    if draws.start == 0:  # Further blocks of draws keep the same proposal.
                        target, pool = self._start(rows, size, generator)
                        log_weights.append(pool.log_weights)
                    run = correct(target, size, generator, distinct=distinct, pool=pool)
                    z, log_normalizers[rows], worth = run
                else:
                    z, worth = self._draw_plainly(rows, size, generator), torch.tensor(size)
                values[draws, rows] = self.product.decode(z).transpose(0, 1)
                effective[rows] += worth
        if self.weighted and count:
            self._report_conflict(log_normalizers)
        return Sample(values, effective, torch.cat(log_weights) if log_weights else None)

    def log_prob(self, latents: Any, normalized: bool = True) -> Tensor:
        """Score latents jointly. The values of fixed ones are ignored.

        Args:
            latents: (S, B, L), or (S, 1, L) to score the same ones for every data set.
            normalized: If false, the scores may lack a constant, which costs draws to estimate.

        Returns:
            Log-probabilities (S, B), which are -inf outside the prior.
        """
        schema = self.network.schema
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
        for rows, draws, _ in self._blocks(len(values), weighted=False):
            scores[draws, rows] = self._score(rows, values[draws, rows].transpose(0, 1)).T
        return scores - self.log_normalizer if self.weighted and normalized else scores

    def predict(self, count: int, *, seed: int | None = None) -> Tensor:
        """Draw the latents, and then the missing values jointly.

        Args:
            count: The number of draws for each data set.
            seed: Fixes the draws.

        Returns:
            Copies of x, (count, *x.shape) in float64, with only the NaN changed.
        """
        generator, data = generator_for(seed), self.data.repeated(count)
        if self.network.schema.latents:
            data = replace(data, latents=self.draw(count, generator).values.flatten(0, 1))
        return self.likelihood.sample(data, generator).view(count, *self._shape)

    @torch.no_grad()
    def log_predictive(self, truth: Any) -> Tensor:
        """Score each missing value on its own.

        This takes one pass, so given values and new priors act through their tokens alone.

        Args:
            truth: The true values, in the shape of x.

        Returns:
            Log-probabilities in that shape, with NaN wherever x has a value or `truth` has none.
        """
        truth = self._like_x(truth)
        target, scores = self.data.x.isnan() & ~truth.isnan(), torch.empty_like(truth)
        for rows, conditional in self.marginals(target):
            scores[rows] = log_probs(self.network, conditional, truth[rows], target[rows])
        return scores.where(target, torch.nan).view(self._shape)

    @torch.no_grad()
    def residuals(self, truth: Any) -> Tensor:
        """Like `log_predictive`, but give each value's normal score: inf for an impossible one."""
        schema, truth = self.network.schema, self._like_x(truth)
        target, scores = self.data.x.isnan() & ~truth.isnan(), torch.full_like(truth, torch.nan)
        for rows, conditional in self.marginals(target):
            cells = schema.cells(truth[rows])[target[rows]]
            scores[rows][target[rows]] = conditional.normal_score(*cells.T).double()
        impossible = target & schema.is_impossible(truth)
        return scores.masked_fill(impossible, torch.inf).view(self._shape)

    def marginals(self, target: Tensor) -> Iterator[tuple[slice, Mixture]]:
        """Yield slices of the data sets, and the distribution in z of each of their targets.

        Args:
            target: A mask (B, ..., C) of the values to predict.
        """
        for rows in parts(self.network, self.data):
            if target[rows].any():
                batch = self.product.guide(self.data[rows].encode(self.network.schema))
                yield rows, predictive(self.network, batch, target[rows])

    def ancestral(self, choose: Choose, rows: slice = ALL, count: int | None = None) -> Tensor:
        """Go through the network's conditionals in turn, to make a draw of your own design.

        Args:
            choose: Maps i and the conditional of latent i to its values (b, S), in z. They are
                ignored if that latent is known.
            rows: The b data sets to do it for.
            count: Stop after this many latents.

        Returns:
            The chosen values (b, S, L), in z.
        """
        fixed, known = self.product.fixed_z, self.known_z

        def unless_known(i: int, conditional: Mixture | Classes) -> Tensor:
            z = choose(i, conditional)
            if i in fixed:
                return torch.full_like(z, float(fixed[i]))
            if known is None:
                return z
            told = known[rows, i, None].to(z)
            return z.where(told.isnan(), told)

        tokens = self._tokens[rows, 0].to(self.network.device)
        return self.network.latent_head.ancestral(tokens, unless_known, count).cpu()

    def propose(self, count: int, generator: torch.Generator, shared: bool = False) -> Tensor:
        """Return the network's own draws (B, count, L) in z, with no weights.

        With `shared`, all data sets use the same random numbers, which `generator` then keeps.
        """
        blocks = (slice(i, min(i + 16, len(self))) for i in range(0, len(self), 16))
        each = ((rows, generator.clone_state() if shared else generator) for rows in blocks)
        return torch.cat([self._draw_plainly(rows, count, g, shared) for rows, g in each]).double()

    def score(self, z: Tensor) -> Draws:
        """Return latents (B, S, L) in z as a factor gets them, with the network's density."""
        log_posterior = z.new_empty(z.shape[:2])
        for rows, draws, _ in self._blocks(z.shape[1], weighted=False):
            log_posterior[rows, draws] = self._log_posterior(rows, z[rows, draws])
        return Draws(self.data, z, log_posterior, self.product)

    @torch.inference_mode()
    def mass(self, count: int, generator: torch.Generator) -> Tensor:
        """Return `log_normalizer` and its standard error (B, 2), from `count` draws or more."""
        targets = (self._target(slice(i, i + 1)) for i in range(len(self)))
        return torch.stack([estimate_normalizer(target, count, generator) for target in targets])

    @cached_property
    def known_z(self) -> Tensor | None:
        """The latents (B, L) that come with the data, in z, if there are any."""
        latents = self.data.latents
        return None if latents is None else self.network.schema.encode_latents(latents)

    @cached_property
    def log_normalizer(self) -> Tensor:
        """The log mass (B,) of the proposal times the factors. It repeats exactly."""
        log_normalizers = self._log_normalizers(FOR_NORMALIZER)
        self._report_conflict(log_normalizers)
        return log_normalizers

    @cached_property
    @torch.inference_mode()
    def _tokens(self) -> Tensor:
        """The latents' tokens (B, R, L, width): with weights, the plain ones and any guided."""
        network, tokens = self.network, []
        for rows in parts(network, self._context):
            plain = self._context[rows].encode(network.schema)
            batches = [plain] * (self.weighted and self.product.guides) + [
                self.product.guide(plain)
            ]
            tokens.append(torch.stack([network(b.to(network.device)).latents for b in batches], 1))
        return torch.cat(tokens)

    @cached_property
    def _log_normalizer_without_priors(self) -> Tensor:
        others = (factor for factor in self.product.factors if not factor.is_prior)
        other = Belief(self.network, self.data, others, context=self._context)
        other._tokens = self._tokens[:, :1]
        return other._log_normalizers(1)

    @torch.inference_mode()
    def _log_normalizers(self, count: int) -> Tensor:
        """Estimate each normaliser from a fixed seed, and alike in whatever batch it comes."""
        log_normalizers = torch.zeros(len(self), dtype=torch.float64)
        for rows, _, size in (
            self._blocks(count, True, self.product.guides) if self.weighted else ()
        ):
            generator = generator_for(0)
            target, pool = self._start(rows, size, generator, shared=True)
            run = correct(target, size, generator, shared=True, pool=pool)
            log_normalizers[rows] = run.log_normalizer
        return log_normalizers

    def _start(
        self, rows: slice, count: int, generator: torch.Generator, shared: bool = False
    ) -> tuple[Target, Particles]:
        """Return the target of some data sets, and the first proposals towards `count` draws."""
        if self.product.is_costly:
            return adapt(self._target(rows), pool_size(count), generator)
        return first_pool(self._target(rows), pool_size(count), generator, shared)

    def _target(self, rows: slice) -> PosteriorTarget:
        tokens = self._tokens[rows].to(self.network.device)
        return PosteriorTarget(self.network, tokens, self._rows(rows), self.product)

    def _rows(self, rows: slice) -> Data:
        """Return some data sets. All of them are the same object, so that factors can cache."""
        return self.data if rows.stop - rows.start >= len(self) else self.data[rows]

    def _like_x(self, truth: Any) -> Tensor:
        truth = as_array(truth, "truth")
        if truth.shape != self._shape:
            raise ValueError(
                f"truth has shape {tuple(truth.shape)}, but x has {tuple(self._shape)}."
            )
        return truth.reshape(self.data.x.shape)

    def _blocks(
        self, count: int, weighted: bool, singly: bool = False
    ) -> Iterator[tuple[slice, slice, int]]:
        """Cut data sets x draws into blocks. Yield the data sets, the draws and their number."""
        most = DRAWS_AT_ONCE if self.network.device.type == "cpu" else DRAWS_ON_A_GPU
        rows = max(1, 2 * most // pool_size(count) if weighted else most // max(1, count))
        singly = singly or (weighted and self.product.is_costly)
        most, rows = WEIGHTED_AT_ONCE if weighted else most, 1 if singly else rows
        for first in range(0, len(self), rows):
            for start in range(0, count, most):
                size = min(most, count - start)
                yield slice(first, min(first + rows, len(self))), slice(start, start + size), size

    def _draw_plainly(
        self, rows: slice, count: int, generator: torch.Generator, shared: bool = False
    ) -> Tensor:
        shape = torch.Size((1 if shared else rows.stop - rows.start, count))
        generator = moved(generator, self.network.device)
        return self.ancestral(lambda _, conditional: conditional.draw(shape, generator), rows)

    def _log_posterior(self, rows: slice, z: Tensor) -> Tensor:
        """Return the network's log density (b, S) of z (b, S, L), by the chain that draws them."""
        scores = []

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            chosen = z[..., i].to(self.network.device, torch.float32)
            if self.weighted or i not in self.product.fixed:
                scores.append(conditional.log_prob(chosen).cpu())
            return chosen

        self.ancestral(choose, rows)
        return sum(scores, z.new_zeros(z.shape[:2]))

    def _score(self, rows: slice, values: Tensor) -> Tensor:
        """Score values (b, S, L) in the user's units. With weights, up to a constant."""
        latents, product = self.network.schema.latents, self.product
        values, zero = product.fix(values.clone()), values.new_zeros(values.shape[:2])
        z = self.network.schema.encode_latents(values).nan_to_num(0.0, 0.0, 0.0)
        free = ((i, latent) for i, latent in enumerate(latents) if i not in product.fixed)
        jacobian = sum((v.log_jacobian(values[..., i], z[..., i]) for i, v in free), zero)
        total = self._log_posterior(rows, z)
        if self.weighted:
            draws = Draws(self._rows(rows), z, total, product)
            draws.theta = values
            total = total + product.log_weight(draws)
        return (total + jacobian).masked_fill(jacobian.isneginf(), -torch.inf)

    def _report_conflict(self, log_normalizers: Tensor) -> None:
        """Speak up when the answer rests on the far tail of what the network learnt."""
        priors = any(factor.is_prior for factor in self.product.factors)
        if not (priors and self.weighted and self._least_bayes_factor):
            return
        log_normalizers = log_normalizers - self._log_normalizer_without_priors
        row, least = int(log_normalizers.argmin()), self._least_bayes_factor
        worst, fixed = float(log_normalizers[row]), self.product.fixed
        if worst > math.log(DOUBTFUL * least):
            return
        which = f" of observation {row}" if len(self) > 1 else ""
        message = (
            f"The {'given values conflict' if fixed else 'new prior conflicts'} with the data"
            f"{which}, which become about {math.exp(min(700, -worst)):.2g} times less likely than "
            "under the training prior. The network saw few such examples, so its answer cannot be "
            "trusted. Check the units and the data, or simulate from that region and train on it."
        )
        if worst < math.log(least / len(self)) and not fixed:
            raise ValueError(message)
        warn(message)
