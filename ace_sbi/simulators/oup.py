"""The Ornstein-Uhlenbeck process."""

import math

import torch
from torch import Tensor

from ._base import GridSimulator, Parameter

_START = 10.0
_STEP = 0.2
_STEP_VARIANCE = 0.5**2 * _STEP


class OUP(GridSimulator):
    """A noisy relaxation towards exp(theta_2) at the rate theta_1; x is (N, 25).

    x[0] = 10 and x[t + 1] = x[t] + theta_1 (exp(theta_2) - x[t]) dt + 0.5 sqrt(dt) e[t],
    with dt = 0.2 and standard normal e. The likelihood is conditional on x[0].
    """

    parameters = (
        Parameter("theta_1", "", (0.0, 2.0), possible=(0.0, 2 / _STEP)),  # Unstable beyond.
        Parameter("theta_2", "", (-2.0, 2.0), possible=(-math.inf, 80.0)),  # Overflows beyond.
    )
    _length = 25

    def _solve(self, theta: Tensor) -> Tensor:
        """Return the slope and the level in E x[t + 1] - level = slope (x[t] - level)."""
        return torch.stack([1 - theta[:, 0] * _STEP, theta[:, 1].exp()])

    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        slope, level = self._solve(theta)
        noise = torch.randn(self._length - 1, len(theta), dtype=theta.dtype, generator=generator)
        states = [torch.full_like(level, _START)]
        for kick in math.sqrt(_STEP_VARIANCE) * noise:
            states.append(level + slope * (states[-1] - level) + kick)
        return torch.stack(states, dim=1)

    def _score(self, x: Tensor, solution: Tensor) -> Tensor:
        slope, level = solution
        x = torch.cat([x[:1].nan_to_num(_START), x[1:]])
        times = (~x.isnan()).nonzero()[:, 0]
        gaps = times.diff()
        pairs = torch.stack([x[times[1:]], x[times[:-1]], x.new_ones(len(gaps))])

        total, variance = torch.zeros_like(slope), torch.zeros_like(slope)
        decay = torch.ones_like(slope)
        for gap in range(1, max(gaps.tolist(), default=0) + 1):
            decay = slope * decay
            variance = slope.square() * variance + _STEP_VARIANCE
            if count := int((gaps == gap).sum()):
                # Residuals are linear in (after, before, 1), so its second moments suffice.
                group = pairs[:, gaps == gap]
                factors = torch.stack([torch.ones_like(decay), -decay, (decay - 1) * level])
                squares = (group @ group.T @ factors * factors).sum(0)
                total -= (squares / variance + count * (2 * math.pi * variance).log()) / 2
        return total
