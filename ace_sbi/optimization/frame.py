"""`Frame`: the rescaling of evaluations for the network, and the features that it reads.

Places and values are measured from the best evaluation, on scales that follow the search.
Shifting or scaling the objective changes nothing here, and as a search closes in, its last small
steps look like its first large ones.
"""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..priors import Discrete, Normal
from ..variables import Latent, Points, Scale, Schema
from . import smoothers

MOST_DIMENSIONS, MOST_POINTS = 10, 200
COVARIATES = 3 * MOST_DIMENSIONS + 6 + 3 * smoothers.COUNT
LATENT_FEATURES = 12 + 3 * smoothers.COUNT
NOISY, VALUE, PLACE = 0, 1, 2  # The latents' columns. The place has one for each coordinate.


def declare() -> Schema:
    """Declare the variables. The optimum's value and place are in a frame's own units."""
    places = [Latent(f"place {i}", Normal(0, 1)) for i in range(MOST_DIMENSIONS)]
    latents = Latent("noisy", Discrete([0, 1], [0.8, 0.2])), Latent("value", Normal(0, 1)), *places
    heights = torch.linspace(-2, 6, 200, dtype=torch.float64)[:, None]
    return Schema(latents, Points(((-1.0, 1.0),) * COVARIATES), Scale.fit(heights))


class Frame:
    """Invertible maps of values to *heights* and of places to *steps*, for B problems.

    Args:
        x: Places (B, N, MOST_DIMENSIONS) in [-1, 1], padded with zeros, in float64.
        y: Their values (B, N). NaN is a failure, which counts as a little worse than the worst.
        size: The number of coordinates (B, 1).
    """

    def __init__(self, x: Tensor, y: Tensor, size: Tensor) -> None:
        self.x, self.size, count = x, size, x.shape[1]
        lowest, where = y.nan_to_num(torch.inf).min(1, keepdim=True)
        self.lowest = lowest.nan_to_num(0.0, 0.0)
        self.best = x.gather(1, where[..., None].expand(-1, 1, MOST_DIMENSIONS))
        worst = (y - self.lowest).nan_to_num().amax(1, keepdim=True)
        self.failure = (1.2 * worst).where(worst > 0, 1.0)
        gaps = (y - self.lowest).where(~y.isnan(), self.failure)

        ordered = gaps.sort().values
        ties = (ordered == 0).sum(1, keepdim=True)
        ranks = ties + (x.new_tensor([0.25, 0.5]) * (count - ties)).long()
        levels = ordered.gather(1, ranks.clamp_max(count - 1))
        small, typical = levels.where(levels > 0, 1.0).chunk(2, 1)
        self.unit = small.maximum(1e-4 * typical) / 10
        gaps = gaps.minimum(1e8 * self.unit)  # A penalty may be any size.
        distances = (x - self.best).norm(dim=-1).sort().values
        self.radius = (distances[:, min(3 + count // 10, count - 1), None] / size.sqrt()) / 2
        self.radius = self.radius.clamp(2e-3, 0.3)

        self.heights = (gaps / self.unit).asinh() / 2
        self._smoothers = smoothers.Smoothers(x - self.best, gaps, typical, size)
        self._ranks = torch.searchsorted(ordered, gaps).to(x) / count
        self._held_out = self._squash(self._smoothers.held_out)
        misses = (self._held_out[1] - self.heights[:, None]).abs() + 0.02
        skill = (misses.log() * (1 - self._ranks[:, None])).mean(-1)
        scales = size, self.radius, typical / self.unit / 20, torch.full_like(size, count / 30)
        self._overall = torch.cat([torch.cat(scales, 1).log() / 2, 2 * skill + 1], 1)

    def height(self, y: Tensor) -> Tensor:
        """Map values (B, M) to heights. The best evaluation has the height 0."""
        return ((y - self.lowest).where(~y.isnan(), self.failure) / self.unit).asinh() / 2

    def value(self, height: Tensor) -> Tensor:
        """Undo `height`."""
        return self.lowest + self.unit * (2 * height).sinh()

    def step(self, x: Tensor) -> Tensor:
        """Map places (B, M, D) to steps from the best evaluation."""
        return ((x - self.best[..., : x.shape[-1]]) / self.radius[..., None]).asinh() / 2

    def place(self, step: Tensor) -> Tensor:
        """Undo `step`."""
        return self.best[..., : step.shape[-1]] + self.radius[..., None] * (2 * step).sinh()

    def guesses(self, queries: Tensor) -> Tensor:
        """Return the smoothers' heights (3, B, F, M) at places (B, M, D): low, middle and high."""
        return self._squash(self._smoothers(queries - self.best))

    def data(self, queries: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return heights (B, N + M, 1) and covariates of the evaluations, and then of queries."""
        x, heights, ranks, bands = self.x, self.heights, self._ranks, self._held_out
        if queries is not None:
            unknown = queries.new_full(queries.shape[:2], math.nan)
            x, heights = torch.cat([x, queries], 1), torch.cat([heights, unknown], 1)
            ranks = torch.cat([ranks, unknown.nan_to_num()], 1)
            bands = torch.cat([bands, self.guesses(queries)], -1)
        offsets = x - self.best
        distance = (offsets.norm(dim=-1) / self.radius).asinh() / 2 - 1
        low, middle, high = bands
        covariates = [
            x,
            offsets,
            self.step(x),
            torch.stack([distance, 2 * ranks], -1),
            middle.mT / 1.5 - 0.5,
            (high - low + 0.02).log().mT / 2,
            self._overall[:, None].expand(-1, x.shape[1], -1),
        ]
        return heights[..., None], torch.cat(covariates, -1)

    @cached_property
    def latent_features(self) -> Tensor:
        """What the evaluations suggest along each axis, (B, L, LATENT_FEATURES)."""
        moves = 1.5 * self.radius[..., None] * torch.eye(MOST_DIMENSIONS).to(self.x)
        ahead, behind = self.guesses(self.best + torch.cat([moves, -moves], 1))[1].chunk(2, -1)
        steps, walls = self.step(self.x), self.x.new_tensor([[-1.0], [1.0]])
        leading = (-self._ranks[:, None] * self.x.new_tensor([[5.0], [20.0]])).softmax(-1)
        along = [
            self.best,
            self.step(walls.expand(len(self.x), 2, MOST_DIMENSIONS)) / 2,
            (5 * (ahead - behind)).asinh() / 2,
            (5 * (ahead + behind)).asinh() / 2,
            self.step(self._smoothers.additive_minimum(self.best)),
            3 * leading @ steps,
            2 * leading[:, 1:] @ steps.abs(),
            self._smoothers.steepness(),
        ]
        active = torch.arange(MOST_DIMENSIONS) < self.size[..., None]
        axes = pad((torch.cat(along, 1) * active).mT, (0, 0, PLACE, 0))
        return torch.cat([axes, self._overall[:, None].expand(-1, axes.shape[1], -1)], -1).float()

    def _squash(self, gaps: Tensor) -> Tensor:
        return ((gaps / self.unit[..., None]).nan_to_num().asinh() / 2).clamp(-5, 8)
