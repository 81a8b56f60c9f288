"""Random functions whose minimum is known.

Each is a rising warp of a weighted sum of terms, and each term is 0 at the optimum and positive
elsewhere. Places lie in [-1, 1], padded with zeros to `MOST_DIMENSIONS` coordinates.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..._random import uniform
from ..frame import MOST_DIMENSIONS as D

WAVES, WELLS = 48, 6
OVERHANG = 0.15  # A place this far beyond the box stands for one on its boundary.


class BatchGenerator:
    """Random numbers of shape (B, *shape), where the shape is (1, 1) unless it is given."""

    def __init__(self, count: int, generator: torch.Generator) -> None:
        self.count, self.generator = count, generator

    def uniform(self, *shape: int) -> Tensor:
        """Draw on [0, 1)."""
        return uniform(self.generator, self.count, *(shape or (1, 1)))

    def signed(self, *shape: int) -> Tensor:
        """Draw on [-1, 1)."""
        return 2 * self.uniform(*shape) - 1

    def normal(self, *shape: int) -> Tensor:
        """Draw from the standard normal."""
        size = self.count, *(shape or (1, 1))
        return torch.randn(size, generator=self.generator, dtype=torch.float32)

    def between(self, low: float, high: float, *shape: int) -> Tensor:
        """Draw uniformly on a log scale."""
        return low * (self.uniform(*shape) * math.log(high / low)).exp()

    def chance(self, probability: float | Tensor, *shape: int) -> Tensor:
        """Draw True with a probability."""
        return self.uniform(*shape) < probability


class Valley:
    """A bowl that may be stretched, rotated, bent, and steeper on one side."""

    def __init__(self, random: BatchGenerator, relevant: Tensor) -> None:
        size = relevant.sum(-1, keepdim=True)
        mixing = random.chance(0.5) * random.between(0.3, 5) * random.normal(D, D) / size.sqrt()
        self.map = (torch.eye(D).float() + mixing) * relevant
        self.map /= self.map.mul(relevant.mT).norm(dim=1, keepdim=True).clamp_min(1e-6)
        self.bend = random.chance(0.35) * random.between(0.5, 5) * random.normal(1, D) * relevant
        self.skew = random.chance(0.4) * 0.6 * random.signed(1, D)
        self.stretch = (random.between(0.1, 2) * random.normal(1, D)).exp()
        self.power = random.between(1, 4).where(random.chance(0.35), 2.0)

    def __call__(self, offset: Tensor) -> Tensor:
        u = offset @ self.map
        u = u + self.bend * pad(u[..., :-1], (1, 0)).square()  # Triangular, so 0 only at 0.
        u = u * self.stretch * (1 + self.skew * u.tanh())
        return ((u.abs() + 1e-9).log() * self.power).exp().sum(-1, keepdim=True)


class Hills:
    """A draw of a Gaussian process, given that it is level and deep at the optimum.

    The process is a sum of waves. It is smooth or rough, and may be a sum over the axes.
    """

    def __init__(self, random: BatchGenerator, relevant: Tensor) -> None:
        size, additive = relevant.sum(-1, keepdim=True), random.chance(0.35)
        axis = one_hot((random.uniform(WAVES, D) * relevant).argmax(-1), D)
        length = (
            0.33 * (0.6 * random.normal() + 0.5 * random.chance(0.6) * random.normal(1, D)).exp()
        )
        roughness = random.normal(WAVES, 4).square().mean(-1, keepdim=True).rsqrt()
        self.waves = random.normal(WAVES, D) * axis.where(additive, relevant / size.sqrt()) / length
        self.waves *= roughness.where(random.chance(0.6), 1.0)

        cells = (2 / length / size.sqrt().where(~additive, 1.0)).clamp_min(1).log() * relevant
        depth = (2 * (1 + cells.sum(-1, keepdim=True))).sqrt() * (
            0.6 + 0.5 * random.uniform()
        ) + 0.8
        even, odd = (random.normal(WAVES, 2) / WAVES**0.5).chunk(2, -1)
        self.even = even - even.mean(1, keepdim=True) - depth / WAVES
        gram = self.waves.mT @ self.waves + 1e-4 * torch.eye(D).float()
        self.odd = odd - self.waves @ torch.linalg.solve(gram, self.waves.mT @ odd)

    def __call__(self, offset: Tensor) -> Tensor:
        angles = offset @ self.waves.mT
        return (angles.sin() @ self.odd - 2 * (angles / 2).sin().square() @ self.even).abs()


class Ripples:
    """A few regular waves, along the axes or across them, with a common trough."""

    def __init__(self, random: BatchGenerator, relevant: Tensor) -> None:
        slanted = random.normal(2 * D, D) / relevant.sum(-1, keepdim=True).sqrt()
        directions = slanted.where(random.chance(0.35), torch.eye(D).float().repeat(2, 1))
        self.waves = directions * random.between(2, 40) * (0.3 * random.normal(2 * D, 1)).exp()
        self.heights = random.between(0.3, 1, 2 * D, 1)
        self.heights[:, D:] *= random.chance(0.4)

    def __call__(self, offset: Tensor) -> Tensor:
        return (offset @ self.waves.mT).sin().square() @ self.heights


class Wells:
    """A plateau with a few wells, of which the deepest is at the optimum."""

    def __init__(self, random: BatchGenerator, relevant: Tensor, optimum: Tensor) -> None:
        self.centers = (0.9 * random.signed(WELLS, D) - optimum) * relevant
        self.depths = 0.98 * random.uniform(1, WELLS) * random.chance(random.uniform(), 1, WELLS)
        self.centers[:, 0], self.depths[..., 0] = 0, 1
        spread = (
            0.4 * random.normal() + 0.3 * random.normal(WELLS, 1) + 0.5 * random.normal(WELLS, D)
        )
        self.widths = 0.45 * relevant.sum(-1, keepdim=True) ** 0.4 * spread.exp()
        self.wide = random.chance(0.35)

    def __call__(self, offset: Tensor) -> Tensor:
        squares = ((offset[:, :, None] - self.centers[:, None]) / self.widths[:, None]).square()
        squares = squares.sum(-1)
        outside = (squares / (1 + squares)).where(self.wide, -(-squares).expm1())
        return (1 - self.depths + self.depths * outside).prod(-1, keepdim=True)


class Functions:
    """B random functions with the minimum 0.

    Attributes:
        active: (B, 1, D), whether a function has each coordinate.
        place: (B, 1, D), the optimum once it is clamped to the box.
        noise: (B, 1, 1), the standard deviation of an evaluation's error.
    """

    def __init__(self, random: BatchGenerator) -> None:
        self.random = random
        self.active = torch.arange(D) <= (D * random.uniform()).long()
        lots = random.uniform(1, D) * self.active
        relevant = self.active & (lots >= 0.6 * random.chance(0.2) * lots.amax(-1, keepdim=True))
        self.relevant = relevant.float()

        inner = random.signed(1, D).lerp(random.signed(1, D), 0.5 * random.chance(0.5).float())
        bounded = random.chance(0.15) & random.chance(1.2 * random.uniform(), 1, D) & relevant
        self.place = (inner.sign() + OVERHANG * inner).where(bounded, inner) * self.active
        self.optimum = self.place.clamp(-1, 1)
        self.slopes = (bounded * random.between(0.02, 1, 1, D)).mT

        self.terms = (
            Valley(random, self.relevant),
            Hills(random, self.relevant),
            Ripples(random, self.relevant),
            Wells(random, self.relevant, self.optimum),
        )
        lots = random.uniform(1, 4) / torch.tensor([0.55, 0.5, 0.33, 0.2]).float()
        used = (lots < 1) | (lots == lots.amin(-1, keepdim=True))
        weights = used * random.normal(1, 4).exp() * torch.tensor([1, 0.8, 0.3, 1]).float()
        weights /= weights.sum(-1, keepdim=True)
        weights[..., 0] += 0.01  # Hills and ripples have other zeros.
        typical = self._terms(self._offset(random.signed(8, D))).mean(1, keepdim=True)
        self.weights = (weights / (typical + 1e-9)).mT

        self.power = (0.5 * random.chance(0.4) * random.normal()).exp()
        self.steepening = random.chance(0.2) * random.between(1, 1000)
        self.flattening = random.chance(0.25) * random.between(0.3, 15) * (self.steepening == 0)
        self.step = random.chance(0.03) * random.between(0.002, 0.05) * self._warp(1.0)
        self.noise = random.chance(0.2) * random.between(0.005, 0.5) * self._warp(0.5)
        self.cliff = (random.chance(0.06) * random.normal(1, D) * random.chance(0.6, 1, D)).mT
        self.cliff_distance = 0.6 * random.uniform() + 1e-3

    def __call__(self, x: Tensor) -> Tensor:
        """Return the values (B, N) at places (B, N, D), without noise or failures."""
        offset = self._offset(x)
        values = self._warp(self._terms(offset) @ self.weights + offset.abs() @ self.slopes)
        return (values - values % self.step).where(self.step > 0, values)[..., 0]

    def evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the true values, and those that a search sees. Both are NaN beyond a cliff."""
        failed = (x - self.optimum) * self.active @ self.cliff > self.cliff_distance
        values = self(x).masked_fill(failed[..., 0], torch.nan)
        return values, values + self.noise[:, 0] * self.random.normal(x.shape[1])

    def _offset(self, x: Tensor) -> Tensor:
        return (x - self.optimum) * self.relevant

    def _terms(self, offset: Tensor) -> Tensor:
        return torch.cat([term(offset) for term in self.terms], -1)

    def _warp(self, values: Tensor | float) -> Tensor:
        warped = values**self.power
        warped = warped * (1 + self.steepening * warped)
        return warped / (1 + self.flattening * warped)
