"""Simulations and reference data for the benchmarks."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sbi.utils import BoxUniform
from torch import Tensor

from ace_sbi.simulators import OUP, SIR, Simulator, Turin

SIMULATORS: dict[str, Simulator] = {"oup": OUP(), "sir": SIR(), "turin": Turin()}
BUDGET = 10_000


def pairs(simulator: Simulator, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Draw parameters from the prior, and data for each."""
    torch.manual_seed(seed)
    theta = simulator.prior.sample((count,))
    return theta, simulator(theta, seed=seed)


def public_data(name: str) -> dict[str, Any] | None:
    """Read a file from the folder that ACE_SBI_DATA names, or say why it is skipped."""
    folder = os.environ.get("ACE_SBI_DATA")
    if not folder:
        print(f"Skipped, since ACE_SBI_DATA is not set and {name} is needed.")
        return None
    arrays = np.load(Path(folder, name)).items()
    return {key: a.tolist() if a.dtype.kind == "U" else torch.from_numpy(a) for key, a in arrays}


def box(dimension: int) -> BoxUniform:
    """Return the uniform prior on [-1, 1] in each dimension."""
    return BoxUniform(-torch.ones(dimension), torch.ones(dimension))


def two_moons(theta: Tensor) -> Tensor:
    """Simulate the two moons task of Lueckmann et al. (2021)."""
    angle = math.pi * (torch.rand(len(theta)) - 0.5)
    radius = 0.1 + 0.01 * torch.randn(len(theta))
    along, across = theta.sum(1).abs(), theta[:, 1] - theta[:, 0]
    shift = torch.stack([0.25 - along / math.sqrt(2), across / math.sqrt(2)], 1)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1) + shift
