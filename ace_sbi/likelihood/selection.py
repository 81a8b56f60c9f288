"""The choice of a density: it grows part by part, as long as held-out simulations gain."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._random import generator_for, integers, seeded, uniform
from ..training import Fitted, fit
from ..variables import Data, Points, Schema
from .density import SPACINGS, Density
from .law import FINEST, Structure
from .regressors import Regressors
from .task import WIDEST, LikelihoodTask
from .warp import Warp

MOST_ENTRIES = 512  # With a law of its own for each.
SHORTEST_SERIES = 16  # That may share one law over its points.
LAGS, BAND, MEMORY = 8, 24, 12
ROWS_FOR_WARP, ROWS_FOR_EDGES = 2000, 4000
MOST_EDGE_COLUMNS = 16
TRIAL_STEPS, RACE_STEPS = 200, 300
LATER_RATE, LARGE_GAIN = 0.4, 0.1  # The least share of the rate, and the gain that earns it all.
SETTLED = 0.025  # The most nats a value that a settled law gains in the second half of a race.
# The gains, in nats for each value, that are worth what a part costs in time.
WORTH_A_CHAIN, WORTH_A_MIXTURE, WORTH_A_LAG = 0.01, 0.025, 0.001
PRECISE_STEPS = 300  # At the peak rate, at least.
PRECISE_CHAIN_RATE = 4e-3  # At the usual rate, noise makes an autoregression shun the parameters.
PRECISE_VALUES = 4  # A precise search asks of a whole data set what so many values would gain.


def select(
    schema: Schema,
    data: Data,
    training_rows: Tensor,
    validation_rows: Tensor,
    max_steps: int | None = None,
    *,
    seed: int,
    progress: bool,
) -> Density:
    """Train densities of growing size, and return the one that held-out rows favour."""

    precise = schema.region is not None and max_steps is None

    def search(shared: bool, drift: bool = True) -> Search:
        with seeded(seed):
            density = _first_density(schema, data[training_rows], shared, drift)
        task = LikelihoodTask(density, data, training_rows, validation_rows)
        if precise:
            tolerance = task.settings.tolerance / 3
            task.settings = replace(task.settings, tolerance=tolerance, min_steps=PRECISE_STEPS)
            if density.structure.drift:
                task.settings = replace(task.settings, learning_rate=PRECISE_CHAIN_RATE)
        return Search(task, max_steps or task.settings.max_steps, seed, progress, precise)

    layout, (_, points, channels) = schema.layout, data.x.shape
    entries = points * channels
    chain = {"lags": min(entries - 1, 2 * channels, LAGS), "band": min(entries - 1, BAND)}
    if isinstance(layout, Points) or entries > MOST_ENTRIES:
        best = search(shared=True)
        if not layout.independent:  # Is this a random process, or a curve with noise on it?
            rivals = best, search(shared=True, drift=False)
            for each in rivals:
                each.train(steps=RACE_STEPS)
            best = max(rivals, key=lambda each: float(each.scores.mean()))
        best.train()
    else:
        best, series = search(shared=False), None
        best.train(steps=TRIAL_STEPS // 2, learning_rate=5e-2)
        if points >= SHORTEST_SERIES:
            series = search(shared=True)
            losses = series.train(steps=RACE_STEPS, check_every=RACE_STEPS // 2)
            # A law that fits every point is learnt at once. One that strains to is still gaining.
            if losses[0] - losses[-1] < SETTLED * series.task.size:
                rival = best.trial(RACE_STEPS, width=_width(schema), **chain)
                best = series if series.gain(best.task.scores(rival)) > 0 else best
        if best is not series:
            best.grow(0.0, width=_width(schema))
            if entries > 1:
                best.grow(WORTH_A_CHAIN, **chain)
        if series is not None and series.gain(best.scores) >= 0:
            best = series
            best.train()

    structure = best.density.structure
    memory = MEMORY if structure.chained else min(MEMORY, structure.columns - 1)
    # Trials come in any number, so that a small error in their law adds up without bound.
    if entries > 1 or data.x[data.x.isfinite()].unique().numel() > 2:  # Else it is one Bernoulli.
        best.grow(0.0 if layout.independent else WORTH_A_MIXTURE, memory=memory)
    best.prune()
    if structure.columns <= MOST_EDGE_COLUMNS and not structure.chained:
        best.density.find_edges(data[training_rows[: min(ROWS_FOR_EDGES, 10**6 // entries)]])
    return best.density


@dataclass
class Search:
    """A task, with the best density so far and its `scores` on the held-out simulations.

    A `precise` search serves a single observation, so it keeps parts however slow they are.
    """

    task: LikelihoodTask
    max_steps: int
    seed: int
    progress: bool
    precise: bool

    def __post_init__(self) -> None:
        self.first = self.density = self.task.density
        self.scores = self.task.scores(self.density)
        self.values = float(self.task.held_out.counted.sum((1, 2)).mean().clamp_min(1))

    def train(self, start: Density | None = None, **settings: Any) -> list[float]:
        """Train all the weights of a density, by default the best. Return the validation losses."""
        start = start or self.density
        density = start.resized(start.structure)
        if density.width:  # Units that dropout has drowned get another chance.
            density.law.trunk.log_dropout.data.clamp_(max=-1.5)
        density, history = self._fit(density, **settings)
        self._keep(density)
        return history.validation_loss

    def trial(self, steps: int, **parts: Any) -> Density:
        """Return a density with more parts, briefly trained.

        New parts train alone, except a network, which starts over from the first regression. A
        trained line bends its noise around its errors, and a network would never quite undo that.
        """
        smaller = self.first if "width" in parts else self.density
        with seeded(self.seed):
            larger = smaller.resized(replace(smaller.structure, **parts))
        for name, _ in smaller.named_parameters():
            larger.get_parameter(name).requires_grad_("width" in parts)
        return self._fit(larger, steps=steps).network

    def grow(self, worth: float, **parts: Any) -> None:
        """Add parts and train on, if in a trial they surely gain `worth` nats a value."""
        larger = self.trial(TRIAL_STEPS, **parts)
        if self.precise and "width" in parts:  # A small gain shows only after a whole training.
            self.train(larger)
        elif (gain := self._sure_gain(larger)) > self._price(worth):
            self._keep(larger)
            # After a small gain, the full rate would undo the precision already reached.
            share = 1.0 if "width" in parts else min(1.0, max(LATER_RATE, gain / LARGE_GAIN))
            self.train(learning_rate=share * self.task.settings.learning_rate)

    def prune(self) -> None:
        """Drop the earlier residuals that add nothing, since each one costs time."""
        for name in ("band", "lags"):
            whole = getattr(self.density.structure, name)
            for count in (count for count in (0, 1, 2, 4) if count < whole):
                parts: dict[str, Any] = {name: count}
                smaller = self.density.resized(replace(self.density.structure, **parts))
                if self.gain(self.task.scores(smaller)) < self._price(WORTH_A_LAG):
                    self.density = smaller
                    break
        self.density.requires_grad_(False).eval()

    def gain(self, scores: Tensor) -> float:
        """Return by how many nats a value the density beats other scores."""
        return float((self.scores - scores).mean()) / self.values

    def _price(self, worth: float) -> float:
        return worth * min(1, PRECISE_VALUES / self.values) if self.precise else worth

    def _sure_gain(self, density: Density) -> float:
        """Return another density's gain in nats a value, less its standard error."""
        gains = self.task.scores(density) - self.scores
        error = gains.std() / math.sqrt(len(gains)) if len(gains) > 1 else 0
        return float(gains.mean() - error) / self.values

    def _keep(self, density: Density) -> None:
        scores = self.task.scores(density)
        if self.gain(scores) < 0:
            self.density, self.scores = density, scores

    def _fit(self, density: Density, steps: int | None = None, **settings: Any) -> Fitted:
        """Train for some steps, or until the gains end."""
        steps = steps and min(steps, self.max_steps // 2 or 1)
        changed = replace(self.task.settings, steps=steps, max_steps=self.max_steps, **settings)
        self.task.density = density
        return fit(self.task, changed, seed=self.seed, progress=self.progress and "Likelihood")


def _width(schema: Schema) -> int:
    """Return the width of the network, which more parameters need more of."""
    return min(WIDEST, 32 + 16 * ((len(schema.latents) - 1) // 5))


def _first_density(schema: Schema, data: Data, shared: bool, drift: bool) -> Density:
    """Return a linear regression, with a law for each entry or one that all points share.

    With `drift`, a chain starts as an autoregression.
    """
    layout, (_, points, channels) = schema.layout, data.x.shape
    z = schema.encode_latents(data.tensors["latents"])
    regressors = Regressors.fit(schema.latents, z, mixed=schema.region is not None)
    structure = Structure(len(regressors.table), points * channels)
    if shared:
        chained = not layout.independent
        structure = replace(
            structure,
            columns=channels,
            covariates=(layout.location_size if isinstance(layout, Points) else 2)
            + SPACINGS * chained,
            chained=chained,
            drift=chained and drift,
            width=_width(schema),
            lags=min(2 * LAGS, LAGS * channels if chained else channels - 1),
        )
    x = data.x.reshape(len(data), -1, structure.columns)
    step = schema.scale.step.view(-1, structure.columns).amax(0)
    positive = ~(x < 0).any(1).any(0)
    inputs = regressors(z).T

    generator, run = generator_for(0), min(x.shape[1], 8)
    rows = torch.randperm(len(x), generator=generator)[:ROWS_FOR_WARP, None]
    runs = integers(generator, x.shape[1] - run + 1, len(rows), 1) + torch.arange(run)
    some = x[rows, runs] + step * (uniform(generator, len(rows), run, len(step)) - 0.5)
    design = torch.nn.functional.pad(inputs, (1, 0), value=1.0)
    warp = Warp.fit(some, positive, step, design[rows].expand(-1, run, -1))

    density = Density(schema, regressors, warp, structure)
    floored = schema.intervals(data.x[:ROWS_FOR_WARP])[..., 0].isinf().reshape(-1, len(step)).any(0)
    density.positive.copy_(positive & (step == 0) & ~floored)
    values, vectors = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
    density.law.whitening.copy_(vectors * (values + 0.3).rsqrt())
    y = density.warp(x[torch.arange(len(x))[:, None], integers(generator, x.shape[1], len(x), 1)])
    weights, scale = _stepwise(design, y[:, 0])
    scale = scale.clamp_min(math.exp(1 - FINEST)).where(scale > 0, 1.0)
    density.law.unit.copy_(scale)
    noise = torch.ones_like(scale)
    if structure.drift:
        means = design[:ROWS_FOR_WARP].double() @ weights.T
        noise = density.law.start_chain((density.warp(x[: len(means)]) - means[:, None]) / scale)
    with torch.no_grad():
        density.law.linear[0] = weights / scale[:, None]
        density.law.linear[1, :, 0] = -(scale * noise).log()
    return density


def _stepwise(design: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Regress each column of y (n, M) on those of a design (n, F) that BIC admits one by one.

    Returns the weights (M, F) and the residuals' standard deviations (M,).
    """
    design, size = design.double(), design.shape[1]
    weights, deviations = y.new_zeros(y.shape[1], size), y.new_zeros(y.shape[1])
    for i, column in enumerate(y.T):
        seen = column.isfinite()
        if (count := int(seen.sum())) < 3:
            continue
        joined = torch.cat([design[seen], column[seen, None].clamp(-30, 30)], 1)
        gram = joined.T @ joined / count
        left, chosen = gram, [0]
        for _ in range(min(size, count // 5 + 1)):
            left = left - left[chosen[-1]].outer(left[chosen[-1]]) / left[chosen[-1], chosen[-1]]
            gains = (left[-1, :-1].square() / left.diag()[:-1]).where(left.diag()[:-1] > 1e-5, 0.0)
            if gains.max() * count <= left[-1, -1].clamp_min(1e-10) * math.log(count):
                break
            chosen.append(int(gains.argmax()))
        weights[i, chosen] = torch.linalg.solve(gram[chosen][:, chosen], gram[chosen, -1])
        deviations[i] = left[-1, -1].clamp_min(0).sqrt()
    return weights, deviations
