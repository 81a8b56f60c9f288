"""Solves the SIR equations, for both epidemic models."""

import torch
from torch import Tensor


def infected_fraction(
    beta: Tensor, gamma: Tensor, initial: Tensor, *, step: float, every: int, length: int
) -> Tensor:
    """Follow s' = -beta s i and i' = beta s i - gamma i from i = `initial`, s = 1 - i.

    The three tensors are (N,). Returns i, (N, length), at the start and then after each
    `every` Euler steps of `step` days.
    """
    contact, staying = beta * step, 1 - gamma * step
    infected = initial
    spread = contact * (1 - initial)  # Tracking beta s step, not s, saves a product per step.
    records = [infected]
    for _ in range(length - 1):
        for _ in range(every):
            infections = spread * infected
            spread.addcmul_(contact, infections, value=-1)
            infected = infections.addcmul_(staying, infected)
        records.append(infected)
    # A long Euler step can overshoot.
    return torch.stack(records, dim=1).clamp(0, 1)
