"""The Turin model of a radio channel."""

import math

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._arrays import as_array, as_rows
from ._base import Parameter, Simulator

_BANDWIDTH = 5e8  # Hz
_FREQUENCIES = 101
_MAX_DELAY = (_FREQUENCIES - 1) / _BANDWIDTH  # s

# Rows and paths handled at once: these bound the memory and keep the work in the cache.
_ROWS, _PATHS = 128, 128

_PAPER_OFFSET, _PAPER_SCALE = -140.0, 60.0  # dB


class Turin(Simulator):
    """The power received over time through many echoes, in decibels; x is (N, 101).

    With the bandwidth B = 500 MHz and t_max = 100 / B, there are Poisson(lambda_0 t_max) paths.
    Each has a delay tau, uniform on [0, t_max], and a circular complex normal gain a of variance
    G_0 exp(-tau / T) B / lambda_0. For k = 0, ..., 100,

        Y[k] = sum of a exp(-2 pi i k tau / t_max) + circular complex normal noise,

    where the noise has variance sigma_2. With y the inverse DFT of Y, x = 10 log10 |y|^2.
    """

    parameters = (
        Parameter("G_0", "", (1e-9, 1e-8)),
        Parameter("T", "s", (1e-9, 1e-8), possible=(1e-30, math.inf)),
        Parameter("lambda_0", "1/s", (1e7, 5e9), possible=(1.0, 1e13)),
        Parameter("sigma_2", "", (1e-10, 1e-9), possible=(1e-30, math.inf)),
    )

    def theta_to_paper(self, theta: ArrayLike) -> Tensor:
        """Map physical parameters, (4,) or (N, 4), to the ACE paper's unit cube: float32 (N, 4)."""
        low, high = self._bounds
        return ((as_rows(theta, "theta", self.parameter_names) - low) / (high - low)).float()

    def theta_from_paper(self, theta: ArrayLike) -> Tensor:
        """Map the ACE paper's unit cube, (4,) or (N, 4), to physical parameters: float32 (N, 4)."""
        low, high = self._bounds
        return (low + as_rows(theta, "theta", self.parameter_names) * (high - low)).float()

    @staticmethod
    def x_to_paper(x: ArrayLike) -> Tensor:
        """Map decibels, of any shape, to the ACE paper's (x + 140) / 60, in float32."""
        return ((as_array(x, "x") - _PAPER_OFFSET) / _PAPER_SCALE).float()

    @staticmethod
    def x_from_paper(x: ArrayLike) -> Tensor:
        """Map the ACE paper's data, of any shape, to decibels, in float32."""
        return (_PAPER_OFFSET + _PAPER_SCALE * as_array(x, "x")).float()

    def _simulate(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        x = torch.empty(len(theta), _FREQUENCIES, dtype=torch.float32)
        for start in range(0, len(theta), _ROWS):
            gain, decay_time, rate, noise_variance = theta[start : start + _ROWS].T
            counts = torch.poisson(rate * _MAX_DELAY, generator=generator)
            echoes = _sum_paths(counts, (_MAX_DELAY / decay_time).float(), generator)
            noise = torch.randn(echoes.shape, dtype=torch.complex128, generator=generator)
            spectrum = (gain * _BANDWIDTH / rate).sqrt()[:, None] * echoes
            spectrum += noise_variance.sqrt()[:, None] * noise
            x[start : start + _ROWS] = 20 * torch.fft.ifft(spectrum).abs().log10()
        return x


def _sum_paths(counts: Tensor, decay: Tensor, generator: torch.Generator) -> Tensor:
    """Sum a exp(-2 pi i k u) over `counts` (N,) paths, for k = 0, ..., 100; returns (N, 101).

    u is uniform on [0, 1], and a has variance exp(-decay u). Writing k = 10 m + n turns the
    sum into a matrix product, which needs 21 phases per path in place of 101.
    """
    tens = torch.arange(0, _FREQUENCIES, 10)
    ones = torch.arange(10)
    total = torch.zeros(len(counts), len(tens), len(ones), dtype=torch.complex64)
    for first in range(0, int(counts.max()), _PATHS):
        rows = counts > first
        exists = first + torch.arange(_PATHS) < counts[rows, None]
        delays = torch.rand(exists.shape, dtype=torch.float32, generator=generator)
        gains = torch.randn(exists.shape, dtype=torch.complex64, generator=generator)
        # The floor avoids subnormal numbers, which are slow.
        gains *= exists * (-decay[rows, None] * delays / 2).clamp(min=-40).exp()
        total[rows] += (gains[:, None] * _phases(tens, delays)) @ _phases(ones, delays).mT
    return total.flatten(1)[:, :_FREQUENCIES]


def _phases(k: Tensor, u: Tensor) -> Tensor:
    """Return exp(-2 pi i k u), (N, K, P), for k (K,) and u (N, P)."""
    angles = k[:, None] * (-2 * math.pi * u[:, None])
    return torch.complex(angles.cos(), angles.sin())
