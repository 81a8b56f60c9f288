"""Chooses the next point: by the network, by a quadratic step, or with a Gaussian process."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import log_ndtr

from .._random import generator_for, uniform
from .._threads import one_thread
from ..network import Network
from .acquisition import ACQUISITIONS, Acquisition, Allow
from .evaluations import Evaluations
from .evidence import Evidence, merits, spread
from .frame import MOST_DIMENSIONS
from .prior import PlacePrior
from .process import Process, ascend
from .quadratic import quadratic_step
from .surrogate import Surrogate

SPACINGS = 0.04, 0.4  # The range of distances in the encoded box that exploration keeps.
STALLED = 0.01  # A recent gain below this share of the gaps to other regions is a stall.
REACHES = 0.3, 3.0  # The range of trust regions, over the distance of the nearest points.
BOLDNESS = 1.0, 3.0  # The range of factors on the standard deviation of a Gaussian process.
BLOCK, BLOCK_POINTS = 6, 60  # The coordinates and the points that the network gets of a large box.
PROCESS_POINTS, CLIMBING_STEPS = 250, 10
RISK = 0.1  # The chance of success that counts for a candidate whose nearest evaluation failed.
LIKELY = 0.3  # Candidates need this share of the highest chance of being feasible.


@one_thread()
@torch.inference_mode(False)
@torch.no_grad()
def next_point(
    history: Evaluations,
    network: Network,
    acquisition: str,
    prior: PlacePrior,
    seed: int,
    number: int,
    initial: int = 3,
) -> Tensor:
    """Return the point (D,) to evaluate next, in the user's units.

    Args:
        history: The evaluations so far, and the pending points.
        network, acquisition, prior: As for `Strategy`.
        seed, number: The search's seed, and how many points it has asked for.
        initial: The least number of evaluations that fill the box before a model is asked.
    """
    space, evidence, generator = history.space, history.evidence, generator_for(seed, number)
    allow, size = partial(history.untried, generator=generator), len(space.free)
    if not size:
        return space.low
    if len(history.y) < max(initial, min(size // 2 + 2, 10)) or not spread(evidence.merits):
        # Most of a large box is far from everything else, so its search starts near the middle.
        central = size > MOST_DIMENSIONS and number < 10 and not prior
        return space.decode(allow(_sobol(size, prior, seed, number) * (0.4 if central else 1))[0])
    continuous = ~space.integer[space.free]
    strategy = Strategy(network, ACQUISITIONS[acquisition], prior, allow, continuous, generator)
    return space.decode(strategy.propose(evidence, space.encode(history.pending)))


def _sobol(size: int, prior: PlacePrior, seed: int, number: int) -> Tensor:
    """Return a point (1, D) of a sequence that fills the box, or at first the prior."""
    sequence = qmc.Sobol(size, seed=seed)
    if number:
        sequence.fast_forward(number)
    point = torch.from_numpy(2 * sequence.random(1) - 1)
    return prior.spread(point) if number <= size or number % 2 else point


@dataclass(frozen=True)
class Strategy:
    """The means to choose one point in the encoded box.

    Attributes:
        network: The pretrained network.
        acquisition: The rule by which the network's belief picks a point.
        prior: Where the user expects the optimum.
        allow: Snaps candidates to allowed points, and drops those that were tried.
        continuous: Which coordinates (D,) are real numbers.
        generator: The source of randomness.
    """

    network: Network
    acquisition: Acquisition
    prior: PlacePrior
    allow: Allow
    continuous: Tensor
    generator: torch.Generator

    def propose(self, evidence: Evidence, pending: Tensor) -> Tensor:
        """Return the next place (D,), which keeps clear of the pending ones (M, D)."""
        turn, large = len(evidence.x) + len(pending), evidence.x.shape[1] > MOST_DIMENSIONS
        polishing = turn % (4 if large else 2) == 1
        if polishing and (point := self._polish(evidence, pending)) is not None:
            return point
        told, evidence = evidence, self._with_guesses(evidence, pending)
        if large:
            return self._in_many_dimensions(evidence, turn)
        if turn % 3 and (point := self._explore(evidence, told)) is not None:
            return point
        return self._ask_network(evidence)

    def _polish(self, evidence: Evidence, pending: Tensor) -> Tensor | None:
        """Return the minimum of local quadratic models, if they are sure of a gain."""
        point = quadratic_step(evidence, self.continuous, self._log_uniform(*REACHES))
        if point is None:
            return None
        length = (point - evidence.x[evidence.best]).norm()
        if ((pending - point).norm(dim=1) < length).any():
            return None
        if evidence.merits[(evidence.x - point).norm(dim=1).argmin()].isnan():
            return None  # The models know nothing of failures.
        allowed = self.allow(point[None])[0]
        return allowed if (allowed - point).norm() < length / 2 else None

    def _explore(self, evidence: Evidence, told: Evidence) -> Tensor | None:
        """Look away from all points so far, if the search has stalled on a random, coarse scale."""
        size, spacing = evidence.x.shape[1], self._log_uniform(*SPACINGS)
        patience = size + 4
        coarse = evidence.take(_thinned(evidence, spacing))
        gaps = coarse.merits - coarse.merits[0]
        if len(told.x) < 2 * patience or len(evidence.x) - len(gaps) < patience or not spread(gaps):
            return None
        gain = told.merits[:-patience].nan_to_num(torch.inf).min() - coarse.merits[0]
        if gain > STALLED * gaps[gaps > 0].quantile(0.25):
            return None

        def far(candidates: Tensor) -> Tensor:
            anywhere, lots = uniform(self.generator, 2, *candidates.shape).double()
            # Half are the best point with a coordinate or two drawn afresh.
            moved = lots <= lots.amin(1, keepdim=True).clamp_min(1 / size)
            others = (2.1 * anywhere - 1.05).where(moved, coarse.x[0])
            candidates = self.allow(torch.cat([candidates, others]))
            distances, nearest = torch.cdist(candidates, evidence.x).min(1)
            distances *= ~evidence.merits[nearest].isnan()  # Next to a failure lie more.
            return candidates[distances >= distances.quantile(0.75).clamp_max(spacing)]

        return replace(self, allow=far, prior=PlacePrior({}))._ask_network(coarse)

    @torch.inference_mode()
    def _ask_network(self, evidence: Evidence) -> Tensor:
        """Apply the acquisition to those candidates that are likeliest to be feasible."""

        def likely_feasible(candidates: Tensor) -> Tensor:
            candidates = self.allow(candidates)
            nearest = torch.cdist(candidates, evidence.x).argmin(1)
            chances = torch.where(evidence.merits[nearest].isnan(), RISK, 1.0).double()
            for g in evidence.violated():
                known = ~g.isnan()
                model = Surrogate(self.network, evidence.x[known], g[known])
                zero = model.frame.height(g.new_zeros(1, 1))[0]
                chances *= model.chance_below(model.predict(candidates), zero)[0] + 1e-6
            return candidates[chances >= chances.max() * LIKELY]

        surrogate = Surrogate(self.network, evidence.x, evidence.merits)
        return self.acquisition(surrogate, self.prior, likely_feasible, self.generator)

    def _in_many_dimensions(self, evidence: Evidence, turn: int) -> Tensor:
        """Move all coordinates by a Gaussian process, and at times a block by the network."""
        evidence = evidence.take(evidence.leaders(PROCESS_POINTS))
        x = evidence.x
        objective = Process(x, evidence.values if evidence.feasible else evidence.merits)
        limits = [Process(x, g.nan_to_num(g.nanmedian().item())) for g in evidence.violated()]
        point = self._climb(x, objective, limits)
        if turn % 3:
            return point

        # The network sees the evaluations as if their other coordinates had been the point's.
        block = torch.multinomial(objective.kernel.relevances, BLOCK, generator=self.generator)
        section = x[:BLOCK_POINTS, block]
        models = objective, *limits
        moved = torch.stack([model.moved_to(_filled(point, block, section)) for model in models], 1)
        values, constraints = moved[:, 0], moved[:, 1:]
        within = replace(
            self,
            prior=self.prior.of_columns(block.tolist()),
            allow=lambda candidates: self.allow(_filled(point, block, candidates))[:, block],
        )
        projected = Evidence(section, values, constraints, merits(values, constraints))
        return self.allow(_filled(point, block, within._ask_network(projected)[None]))[0]

    def _climb(self, x: Tensor, objective: Process, limits: list[Process]) -> Tensor:
        """Climb from x[0] towards the most expected improvement times chance of feasibility."""
        # The best value may be a lucky one, so gains count from the mean there.
        level, boldness = objective(x[:1])[0], self._log_uniform(*BOLDNESS)

        def log_gain(places: Tensor) -> Tensor:
            mean, deviation = objective(places)
            mean, deviation = mean - level, deviation * boldness
            # Close to a normal distribution's expected improvement, and with a simple tail.
            total = (deviation * softplus((-1.7 * mean / deviation).clamp_min(-500))).log()
            for limit in limits:
                mean, deviation = limit(places)
                total = total + log_ndtr((limit.height(0.0) - mean) / deviation)
            return total

        radius = (x - x[0]).square().mean(1).sqrt().unique()[:9].max()
        noise = torch.randn(33, x.shape[1], generator=self.generator, dtype=x.dtype)
        point = ascend(log_gain, x[0] + radius / 10 * noise[:1], radius / 4, CLIMBING_STEPS, 1)
        if self.continuous.all():
            return self.allow(point)[0]
        # Rounding may undo the climb, or lead to a known point, so try some neighbours too.
        jumps = radius * noise[1:] * (noise[1:].abs() > 1.5)
        candidates = self.allow(torch.cat([point, point + jumps]))
        return candidates[log_gain(candidates).argmax()]

    def _with_guesses(self, evidence: Evidence, pending: Tensor) -> Evidence:
        """Go on as if the pending points had turned out as expected, but not as the best."""
        if not len(pending):
            return evidence
        guesses = regression(self.network, evidence.x, evidence.merits).quantiles(pending, [0.5])
        lowest = evidence.merits[evidence.best]
        gap = evidence.merits[evidence.merits > lowest].quantile(0.25) - lowest
        return evidence.supposing(pending, guesses[0].maximum(lowest + gap / 100))

    def _log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** float(uniform(self.generator, 1))


def regression(network: Network, x: Tensor, y: Tensor) -> Surrogate | Process:
    """Return the model that predicts values (N,) from places (N, D), by the number of columns."""
    if x.shape[1] <= MOST_DIMENSIONS:
        return Surrogate(network, x, y)
    rows = y.nan_to_num(torch.inf).argsort(stable=True)[:PROCESS_POINTS]
    return Process(x[rows], y[rows])


def _thinned(evidence: Evidence, spacing: float) -> Tensor:
    """Return rows, from the best one on, that lie at least `spacing` from every better one kept."""
    order = evidence.leaders(1000)
    near = (torch.cdist(evidence.x[order], evidence.x[order]) < spacing).numpy()
    kept = np.ones(len(order), dtype=bool)
    for i in range(len(order)):
        if kept[i]:
            kept[i + 1 :] &= ~near[i, i + 1 :]
    return order[torch.from_numpy(kept)]


def _filled(point: Tensor, block: Tensor, coordinates: Tensor) -> Tensor:
    """Return copies of a point (D,) whose columns `block` (B,) hold `coordinates` (M, B)."""
    return point.repeat(len(coordinates), 1).index_copy(1, block, coordinates)
