"""`Check`: the test of whether the simulator could have produced an observation.

Each entry is predicted from the others, and gets a normal score for where it falls. The largest
score and the scores' departure from normality are ranked among those of held-out simulations, so
the p-value is exact however good the network is.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..._random import generator_for, uniform
from ...engine import Belief
from ...likelihood import LearnedLikelihood
from ...network import Network
from ...variables import Data
from ..data import DataFormat
from ..unfamiliar import MORE_POINTS

FOLDS = 7
LEVEL = 0.05
WORST = 100.0
FEWEST_ALIKE = 100
DRAWS, VALUES_DRAWN = 16, 400  # Of the parameters: fewer for long data, which pin them down.


@dataclass(frozen=True, repr=False)
class Check:
    """How ordinary an observation is among the simulations.

    Attributes:
        p_value: The share of simulations that are at least as odd. Small values are bad.
        residuals: For each entry of x, its normal score given the others; NaN where missing.
        unusual: Which entries are further off than any entry is in 95% of simulations.
        labels: The names or indices of those entries, the worst first.
        num_simulations: How many simulations x was compared with.
    """

    p_value: float
    residuals: Tensor
    unusual: Tensor
    labels: tuple[str, ...]
    num_simulations: int

    def __repr__(self) -> str:
        among = f"p = {self.p_value:.3g}, among {self.num_simulations} held-out simulations"
        if self.p_value <= LEVEL:
            text = f"x is unlike the simulations ({among}). The simulator may not describe it."
        elif 1 / (self.num_simulations + 1) > LEVEL:
            text = f"There are too few simulations to tell whether x is ordinary ({among})."
        else:
            text = f"x is like the simulations ({among})."
        scores = sorted(self.residuals[self.unusual].tolist(), key=abs, reverse=True)
        entries = list(map(_describe, self.labels[:8], scores))
        more = f", and {len(scores) - 8} more" * (len(scores) > 8)
        if entries:
            given = "Given" if self.p_value <= LEVEL else "Even so, given"
            return f"{text} {given} the other entries, {', '.join(entries)}{more}."
        return text + " No one entry stands out." * (self.p_value <= LEVEL)


class Checker:
    """Compares observations with held-out simulations that have the same gaps."""

    def __init__(
        self,
        network: Network,
        likelihood: LearnedLikelihood | None,
        form: DataFormat,
        held_out: Data,
    ) -> None:
        self.network, self.likelihood, self.format = network, likelihood, form
        self.held_out = Data(held_out.x, held_out.locations)
        self._last: tuple[int, Tensor, Tensor] | None = None

    def __call__(self, observation: Data) -> Check:
        """Check one observation."""
        residuals = self._residuals(observation)
        reference = self._reference(observation)
        statistics = torch.cat([_statistics(residuals), reference]).T.contiguous()
        at_least = statistics.shape[1] - torch.searchsorted(statistics.sort().values, statistics)
        usualness = at_least.prod(0)  # Fisher's way to join p-values.
        limit = reference[:, 0].quantile(1 - LEVEL, interpolation="higher")
        residuals = self.format.shaped(self._without_echoes(observation, residuals, limit)[0])
        unusual = residuals.abs() > limit
        worst_first = residuals[unusual].abs().argsort(descending=True, stable=True)
        labels = tuple(map(self.format.entry_name, unusual.nonzero()[worst_first].tolist()))
        p_value = float((usualness <= usualness[0]).double().mean())
        return Check(p_value, residuals, unusual, labels, len(reference))

    def _reference(self, observation: Data) -> Tensor:
        """Return the statistics of the held-out simulations, with as much hidden as in x."""
        count, gaps = int(observation.present.sum()), observation.x[0].isnan()
        if self.format.any_length:  # Only the number of points and the channels carry over.
            gaps = gaps.all(0)
        if (last := self._last) and last[0] == count and torch.equal(last[1], gaps):
            return last[2]
        alike = self._thinned(count) if self.format.any_length else self.held_out
        statistics = _statistics(self._residuals(alike.hide(gaps)))
        self._last = count, gaps, statistics
        return statistics

    def _thinned(self, count: int) -> Data:
        """Return the held-out simulations that have `count` points or come nearest, cut to that."""
        counts = self.held_out.present.sum(1)
        if count > MORE_POINTS * counts.max():
            raise ValueError(
                f"x has {count} points, but the simulations to compare it with have at most "
                f"{int(counts.max())}. Check it in parts of that size."
            )
        enough = min(count, int(counts.topk(min(FEWEST_ALIKE, len(counts))).values[-1]))
        chosen = self.held_out[counts >= enough]
        lots = uniform(generator_for(0), *chosen.x.shape[:2]) + ~chosen.present
        return chosen.hide((lots.argsort(1).argsort(1) >= count)[..., None])

    def _residuals(self, observations: Data) -> Tensor:
        x = observations.x
        folds, residuals = self._folds(observations), torch.full_like(x, torch.nan)
        if not self.network.embedding.reads_gaps and self.likelihood is not None:
            return self._given_draws(observations, observations)
        count = min(FOLDS, x[0].numel())
        # A single observation has all its folds in one pass.
        for group in torch.arange(count).split(count if len(x) == 1 else 1):
            truth = observations.repeated(len(group))
            hidden = (folds == group.view(-1, *[1] * x.ndim)).flatten(0, 1)
            scores = self._predicted(truth, hidden).view(len(group), *x.shape)
            residuals = scores.nansum(0).where(~scores.isnan().all(0), residuals)
        return residuals

    def _predicted(self, data: Data, hidden: Tensor) -> Tensor:
        """Return the normal scores of the hidden entries given the others, and NaN elsewhere."""
        if self.likelihood is None:
            return Belief(self.network, data.hide(hidden)).residuals(data.x)
        return self._given_draws(data, data.hide(hidden)).where(hidden, torch.nan)

    @torch.no_grad()
    def _given_draws(self, data: Data, context: Data) -> Tensor:
        """Return the likelihood's residuals, widened by their spread over q(theta | context)."""
        assert self.likelihood is not None
        schema = self.network.schema
        count = max(2, min(DRAWS, VALUES_DRAWN // self.held_out.x[0].numel()))
        z = Belief(self.network, context).propose(count, generator_for(0), shared=True)
        theta = schema.decode_latents(z.transpose(0, 1).flatten(0, 1))
        scores = self.likelihood.residuals(replace(data.repeated(count), latents=theta))
        scores = scores.view(count, *data.x.shape).double().clamp(-1e4, 1e4)
        scores = (scores.mean(0) / (1 + scores.var(0)).sqrt()).where(~data.x.isnan(), torch.nan)
        return scores.masked_fill(schema.is_impossible(data.x), torch.inf)

    def _without_echoes(self, observation: Data, residuals: Tensor, limit: Tensor) -> Tensor:
        """Score again without the first of each run of odd entries, which upsets the next ones."""
        odd = residuals.abs() > limit
        if self.likelihood is None or not self.network.embedding.reads_gaps or odd.sum() < 2:
            return residuals
        if self.format.any_length:
            first = residuals.abs() == residuals.abs().nan_to_num(0.0, torch.inf).max()
        else:
            first = odd & (odd.flatten(1).byte().diff(prepend=odd.new_zeros(1, 1)) == 1).view_as(
                odd
            )
        return residuals.where(first, self._residuals(observation.hide(first)))

    def _folds(self, observations: Data) -> Tensor:
        """Deal the entries into folds, so that neighbours part, whatever order points came in."""
        x, locations = observations.x, observations.locations
        if x.ndim > 3:  # Unequal strides along the axes part a pixel from all those around it.
            index = torch.meshgrid(*map(torch.arange, x.shape[1:]), indexing="ij")
            return (torch.stack(index, -1) @ torch.arange(1, x.ndim) % FOLDS).expand(x.shape)
        place = torch.arange(x.shape[1]).expand(x.shape[:2])
        values = x.view(*x.shape[:2], -1)
        if self.format.any_length:
            keys = values if locations is None else torch.cat([values, locations], -1)
            place = torch.from_numpy(np.lexsort(keys.movedim(-1, 0).numpy())).argsort(1)
        return ((place[..., None] + torch.arange(values.shape[2])) % FOLDS).view(x.shape)


def _describe(label: str, score: float) -> str:
    if score == torch.inf:
        return f"{label} is a value that no simulation gave"
    return f"{label} is too {'high' if score > 0 else 'low'} (score {score:+.1f})"


def _statistics(residuals: Tensor) -> Tensor:
    """Return each observation's largest residual, and their distance from a normal sample."""
    ordered = residuals.flatten(1).clamp(-WORST, WORST).sort().values
    count = ordered.isfinite().sum(1, keepdim=True)
    expected = torch.special.ndtri((torch.arange(ordered.shape[1]) + 0.5) / count)
    distance = (ordered - expected).square().nanmean(1).nan_to_num()
    return torch.stack([ordered.abs().nan_to_num().amax(1), distance], 1)
