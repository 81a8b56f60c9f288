"""Marginals in closed form: uniform, normal, log-normal and probit-normal."""

import math

import torch
from torch import Tensor

from .base import EDGE, TINY, Marginal, normal_cdf, normal_log_prob, probit


class Uniform(Marginal):
    """The uniform distribution on [low, high]."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = float(low), float(high)
        self._width = self.high - self.low
        if not 0 < self._width < math.inf:
            raise ValueError(f"A uniform prior needs finite low < high, not {low} and {high}.")

    def log_prob(self, value: Tensor) -> Tensor:
        return self.covers(value).double().log() - math.log(self._width)

    def cdf(self, value: Tensor) -> Tensor:
        return ((value.double() - self.low) / self._width).clamp(0, 1)

    def to_normal(self, value: Tensor) -> Tensor:
        return probit((value.double() - self.low) / self._width)

    def from_normal(self, z: Tensor) -> Tensor:
        twice = torch.erfc(z.double() * -math.sqrt(0.5))
        return (twice * (self._width / 2) + self.low).clamp_max(self.high)


class Normal(Marginal):
    """The normal distribution."""

    def __init__(self, loc: float, scale: float) -> None:
        self.loc, self.scale = _loc_and_scale(loc, scale)

    def log_prob(self, value: Tensor) -> Tensor:
        log_prob = normal_log_prob(self.to_normal(value)) - math.log(self.scale)
        return log_prob.masked_fill(value.isnan(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return normal_cdf(self.to_normal(value))

    def to_normal(self, value: Tensor) -> Tensor:
        return (value.double() - self.loc) / self.scale

    def from_normal(self, z: Tensor) -> Tensor:
        return z.double() * self.scale + self.loc


class LogNormal(Marginal):
    """The distribution of bound + sign · exp(sign · N(loc, scale)), where `sign` is 1 or -1.

    With the defaults this is the usual log-normal. With `sign=-1`, `bound` is an upper bound.
    """

    def __init__(self, loc: float, scale: float, bound: float = 0.0, sign: int = 1) -> None:
        self.loc, self.scale = _loc_and_scale(loc, scale)
        self.bound, self.sign = float(bound), sign
        self.low, self.high = sorted((self.bound, sign * math.inf))

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.double()
        inside = (value > self.low) & (value < self.high)
        log_gap = torch.where(inside, (value - self.bound).abs(), 1.0).log()
        z = (log_gap - self.sign * self.loc) / self.scale
        return torch.where(inside, normal_log_prob(z) - log_gap - math.log(self.scale), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return normal_cdf((self._log_gap(value, 0.0) * self.sign - self.loc) / self.scale)

    def to_normal(self, value: Tensor) -> Tensor:
        outward = (self._log_gap(value, TINY) - self.sign * self.loc) / self.scale
        return outward.clamp_min(-EDGE) * self.sign

    def from_normal(self, z: Tensor) -> Tensor:
        gap = torch.exp(z.double() * (self.sign * self.scale) + self.sign * self.loc)
        return gap + self.bound if self.sign > 0 else self.bound - gap

    def _log_gap(self, value: Tensor, least: float) -> Tensor:
        gap = value.double() - self.bound if self.sign > 0 else self.bound - value.double()
        return gap.clamp_min(least).log()


class ProbitNormal(Marginal):
    """The distribution of low + (high - low) · Φ(N(loc, scale)); uniform for N(0, 1)."""

    def __init__(self, loc: float, scale: float, low: float, high: float) -> None:
        self.loc, self.scale = _loc_and_scale(loc, scale)
        self._box = Uniform(low, high)
        self.low, self.high = self._box.low, self._box.high

    def log_prob(self, value: Tensor) -> Tensor:
        inner = self._box.to_normal(value.nan_to_num())
        z = (inner - self.loc) / self.scale
        return self._box.log_prob(value) + (inner.square() - z.square()) / 2 - math.log(self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return normal_cdf((torch.special.ndtri(self._box.cdf(value)) - self.loc) / self.scale)

    def to_normal(self, value: Tensor) -> Tensor:
        return ((self._box.to_normal(value) - self.loc) / self.scale).clamp(-EDGE, EDGE)

    def from_normal(self, z: Tensor) -> Tensor:
        return self._box.from_normal(z.double() * self.scale + self.loc)


def fitted_marginal(samples: Tensor, low: float = -math.inf, high: float = math.inf) -> Marginal:
    """Return a smooth marginal on [low, high] under which `samples` have standard normal scores.

    It stands in where the true marginal is unknown: only the mean and spread of the scores match.
    """
    samples = samples.detach().double().flatten()
    if math.isfinite(low) and math.isfinite(high):
        return ProbitNormal(*_moments(Uniform(low, high).to_normal(samples)), low, high)
    if math.isfinite(low) or math.isfinite(high):
        bound, sign = (low, 1) if math.isfinite(low) else (high, -1)
        gaps = (samples - bound) * sign
        return LogNormal(*_moments(gaps[gaps > 0].log() * sign), bound, sign)
    return Normal(samples.mean().item(), samples.std().item())


def _moments(scores: Tensor) -> tuple[float, float]:
    """Return the mean and spread, widened until no score would be clamped."""
    mean = scores.mean().item()
    return mean, max(scores.std().item(), (scores - mean).abs().max().item() / (EDGE - 0.5))


def _loc_and_scale(loc: float, scale: float) -> tuple[float, float]:
    if not (math.isfinite(loc) and 0 < scale < math.inf):
        raise ValueError(
            f"A prior needs a finite location and a positive, finite scale, not {loc} and "
            f"{scale}. Leave a constant out of the parameters, or fix it with `given`."
        )
    return float(loc), float(scale)
