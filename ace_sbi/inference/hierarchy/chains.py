"""`Chains`: Markov chains on a hierarchy's posterior, which advance side by side.

Each sweep has three kinds of Metropolis move, and each leaves the true posterior invariant. The
surrogate only steers them.

- The centred move changes the hyperparameters under the groups. It needs no likelihood.
- The groups move given all that they have in common, each accepted on its own.
- The joint move changes the hyperparameters and the shared parameters, and carries each group
  along at a fixed place within its conditional posterior. Groups with much data then stay, and
  those with little follow the population, so there is no funnel. It takes several steps on the
  surrogate, and the true likelihood judges where they end (Liu's surrogate transitions).
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .likelihood import GroupLikelihood
from .population import Population
from .proposals import Ellipse, crank_nicolson, normal, uniform
from .surrogate import NUMBERS_AT_ONCE, Conditional, Move, Surrogate

FEWEST_CHAINS, MOST_CHAINS, COST_OF_A_SWEEP = 8, 64, 2**15
FIRST_DRAWS, SCOUTS = 128, 32
WINDOWS, MOST_WINDOWS = (4, 8, 10), 20  # Sweeps between refits. The last repeats while chains rise.
SWEEPS_PER_JUMP = 4
ACCEPTANCE, LONGEST_STEP = 0.3, 3.0
IMPOSSIBLE = -1e10


class Chains:
    """C chains, warmed up. No tensor changes in place, so a shallow copy goes its own way.

    Attributes:
        u: What the groups have in common, (C, size).
        z: The groups' parameters (C, G, L).
        scores: Their log-likelihoods (C, G).
        surrogate: The last fit to the likelihoods.
    """

    u: Tensor
    z: Tensor
    scores: Tensor

    def __init__(
        self, population: Population, likelihood: GroupLikelihood, generator: torch.Generator
    ) -> None:
        self.population, self.likelihood, self.generator = population, likelihood, generator
        self.count = min(
            MOST_CHAINS, max(FEWEST_CHAINS, COST_OF_A_SWEEP // likelihood.cost // 4 * 4)
        )
        self._smooth, self._sweeps = population.product.movable, 0
        self._steps = {"centred": 0.5, "joint": 2.0}
        self._moves: list[Move] | None = None  # Kept during the warm-up, in which steps adapt.
        latents, fixed = population.schema.latents, population.product.fixed_z
        self._held = torch.tensor(
            [i in fixed or i in population.shared for i in range(len(latents))]
        )
        self._governed = torch.tensor([i in population.governed for i in range(len(latents))])
        self._discrete = any(v.num_classes > 1 and i not in fixed for i, v in enumerate(latents))
        self._start()
        self._warm_up()

    def advance(self) -> Iterator[None]:
        """Make one sweep, and pause after each move that asked the true likelihood."""
        population, self._sweeps = self.population, self._sweeps + 1
        self._move_centred()
        laws = population.laws(self.u)
        conditional = self.surrogate.times(*population.normal(self.u, laws), population.free)
        log_prior = population.log_prob(laws, self.z)
        proposals = [self._near]
        if self._discrete or self._sweeps % SWEEPS_PER_JUMP == 1:
            proposals.append(self._far)
        for propose in proposals:
            z, ratio = propose(conditional)
            new_prior, new = population.log_prob(laws, z), self._score(z, propose == self._near)
            accept = self._accept(ratio + new_prior - log_prior + new - self.scores)
            self.z, self.scores = z.where(accept[..., None], self.z), new.where(accept, self.scores)
            log_prior = new_prior.where(accept, log_prior)
            yield
        if population.size:
            self._move_jointly(conditional.noise(self.z))
            yield

    @property
    def possible(self) -> Tensor:
        """Which groups (C, G) lie where both the population and the likelihood have mass."""
        log_prior = self.population.log_prob(self.population.laws(self.u), self.z)
        return log_prior + self.scores > IMPOSSIBLE / 2

    def _start(self) -> None:
        population, generator = self.population, self.generator
        z = torch.zeros(FIRST_DRAWS + 4 * len(self._held), population.groups, len(self._held))
        z, fixed = z.double(), torch.zeros_like(self._held)
        for i, value in population.product.fixed_z.items():
            z[..., i], fixed[i] = value, True
        z = self.likelihood.propose(z, fixed.expand_as(z), generator)[0]
        self.surrogate = Surrogate.from_posterior(z, self._smooth)
        self._peaks, self.u = self.surrogate.center, z.new_zeros(self.count, 0)
        if population.size:
            self._ellipse = Ellipse.laplace(self._log_marginal, population.size, generator)
            u = self._ellipse.draw(self.count, generator)
            self.u = u.where(self._log_marginal(u).isfinite()[:, None], self._ellipse.mean)
        noise = normal(generator, self.count, population.groups, len(population.free))
        self.z = self._carry(self.u, noise, z[: self.count])[0]
        self.scores = self._score(self.z)

    def _warm_up(self) -> None:
        for window in range(MOST_WINDOWS):
            self._moves, trace = [], []
            for _ in range(WINDOWS[min(window, len(WINDOWS) - 1)]):
                trace += [self.scores.sum(1) for _ in self.advance()]
            if self._smooth.any():
                self.surrogate = self.surrogate.refit(self._moves, self.z.mean(0))
            self._scout()
            early, *_, late = torch.stack(trace).chunk(4)
            rising = late.mean() - early.mean() > 1 + late.std(0, correction=0).median()
            if window + 1 >= len(WINDOWS) and not rising and self.possible.all():
                break
        self._moves = None

    def _scout(self) -> None:
        """Refit the ellipse to longer chains on the surrogate alone."""
        if not (population := self.population).size:
            return
        copies = torch.arange(max(SCOUTS, self.count)) % self.count
        normals = population.normal(self.u, population.laws(self.u))
        noise = self.surrogate.times(*normals, population.free).noise(self.z)
        u, noise, z = self.u[copies], noise[copies], self.z[copies]
        trace = torch.stack(self._wander(u, noise, z, 12 + 4 * population.size)[0])
        self._ellipse = self._ellipse.refit(trace[len(trace) // 4 :])

    def _near(self, conditional: Conditional) -> tuple[Tensor, Tensor]:
        """Propose from each group's conditional under the surrogate: afresh, or by a short step."""
        step = 300 ** (uniform(self.generator, *self.scores.shape, 1) - 0.5)
        noise, ratio = crank_nicolson(conditional.noise(self.z), step * 2, self.generator)
        return conditional.point(noise, self.z, ~self._smooth), ratio

    def _far(self, conditional: Conditional) -> tuple[Tensor, Tensor]:
        """Propose from the network, which knows other modes and the discrete parameters."""
        kept = self._held.expand_as(self.z)
        # A narrow population would reject nearly all, so half redraw only what it leaves alone.
        if not (pinned := self._held | (self._governed & self._smooth)).all():
            kept = kept.where(uniform(self.generator, *self.scores.shape, 1) < 0.5, pinned)
        return self.likelihood.propose(self.z, kept, self.generator)

    def _move_centred(self) -> None:
        population = self.population
        if not (size := population.size - len(population.shared)):
            return

        def log_prob(u: Tensor) -> Tensor:
            return population.log_hyperprior(u) + population.log_prob(
                population.laws(u), self.z
            ).sum(1)

        ellipse, current = self._ellipse.marginal(size), log_prob(self.u)
        for _ in range(1 + size // 4):
            part, ratio = ellipse.propose(self.u[:, :size], self._steps["centred"], self.generator)
            new = log_prob(u := torch.cat([part, self.u[:, size:]], 1))
            accept = self._accept(ratio + new - current)
            self.u, current = u.where(accept[:, None], self.u), new.where(accept, current)
            self._adapt("centred", float(accept.double().mean()))

    def _move_jointly(self, noise: Tensor) -> None:
        trace, z = self._wander(self.u, noise, self.z, 2 + self.population.size // 2)
        new = self._score(z, record=True)
        errors = (new - self.surrogate(z)) - (self.scores - self.surrogate(self.z))
        accept = self._accept(errors.sum(1))
        self.u, self.scores = (
            trace[-1].where(accept[:, None], self.u),
            new.where(accept[:, None], self.scores),
        )
        self.z = z.where(accept[:, None, None], self.z)
        inner = torch.stack(trace).diff(dim=0).any(-1).double().mean()
        self._adapt("joint", min(float(inner), float(accept.double().mean())))

    def _wander(
        self, u: Tensor, noise: Tensor, z: Tensor, steps: int
    ) -> tuple[list[Tensor], Tensor]:
        """Take Metropolis steps on the surrogate at fixed noise. Return each u, and the last z."""
        trace, current = [u], self._carry(u, noise, z)[1]
        for _ in range(steps):
            u, ratio = self._ellipse.propose(trace[-1], self._steps["joint"], self.generator)
            carried, new = self._carry(u, noise, z)
            accept = self._accept(ratio + new - current)
            trace.append(u.where(accept[:, None], trace[-1]))
            z, current = carried.where(accept[:, None, None], z), new.where(accept, current)
        return trace, z

    def _carry(self, u: Tensor, noise: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the groups at some u and noise, and the surrogate's log density (C,) of both."""
        population = self.population
        laws = population.laws(u)
        conditional = self.surrogate.times(*population.normal(u, laws), population.free)
        z = conditional.point(noise, z, ~self._smooth).nan_to_num(0.0, 0.0, 0.0)
        terms = population.log_prob(laws, z) + self.surrogate(z) + conditional.log_volume
        return z, population.log_hyperprior(u) + terms.sum(1)

    def _log_marginal(self, points: Tensor) -> Tensor:
        """Return the log density (S,) of u, with surrogates and normal populations for the true."""
        population, scores = self.population, []
        for u in points.split(max(1, NUMBERS_AT_ONCE // 4 // self.surrogate.curvature.numel())):
            laws = population.laws(u)
            mean, deviation = population.normal(u, laws)
            conditional = self.surrogate.times(mean, deviation, population.free)
            terms = self.surrogate(mean) + conditional.pull.square().sum(-1) / 2
            terms = terms + conditional.log_volume - deviation.log().sum(-1)
            for law in laws.values():
                terms = terms.where(law.exists, -torch.inf)
            shared = u[:, population.size - len(population.shared) :].square().sum(1) / 2
            scores.append(population.log_hyperprior(u) - shared + terms.sum(1))
        return torch.cat(scores)

    def _score(self, z: Tensor, record: bool = False) -> Tensor:
        """Return the true log-likelihoods. Impossible points slope towards the possible ones."""
        scores = self.likelihood(z)
        slope = IMPOSSIBLE * (1 + (z - self._peaks).square().sum(-1))
        scores = scores.where(scores > -torch.inf, slope)
        if record and self._moves is not None:
            self._moves.append(Move(self.z, z, scores - self.scores))
        return scores

    def _accept(self, log_ratio: Tensor) -> Tensor:
        return uniform(self.generator, *log_ratio.shape).log() < log_ratio

    def _adapt(self, move: str, acceptance: float) -> None:
        if self._moves is not None:
            step = self._steps[move] * math.exp(acceptance - ACCEPTANCE)
            self._steps = self._steps | {move: min(step, LONGEST_STEP)}
