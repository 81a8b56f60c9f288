"""Parameters, observations and seeds, checked and put in the form that simulators use."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def as_tensor(values: ArrayLike, name: str) -> Tensor:
    """Return `values` as a float64 tensor on the CPU."""
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.tensor(np.asarray(values, dtype=float))


def as_rows(theta: ArrayLike, names: Sequence[str]) -> Tensor:
    """Return parameters of shape (D,) or (N, D) as (N, D), matching pandas labels by name."""
    if isinstance(theta, pd.Series):
        theta = theta.to_frame().T
    if isinstance(theta, pd.DataFrame) and any(isinstance(label, str) for label in theta.columns):
        if not set(names) <= set(theta.columns):
            raise ValueError(f"theta needs columns {list(names)}, but has {list(theta.columns)}.")
        theta = theta[list(names)]
    rows = as_tensor(theta, "theta")
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise ValueError(
            f"theta must have shape ({len(names)},) or (N, {len(names)}), with the columns "
            f"{list(names)}, but has shape {tuple(rows.shape)}."
        )
    return torch.atleast_2d(rows)


def as_observation(x: ArrayLike, length: int | None) -> Tensor:
    """Return one observation of shape (T,) or (1, T) as (T,). `length=None` allows any T."""
    values = as_tensor(x, "x")
    shape = tuple(values.shape)
    if not shape or shape[:-1] not in ((), (1,)) or length not in (None, shape[-1]):
        size = length or "T"
        raise ValueError(
            f"x must be one observation of shape ({size},) or (1, {size}), but has shape {shape}."
        )
    if values.isinf().any():
        raise ValueError("x holds an infinite value. Write NaN for what was not observed.")
    return values.flatten()


def as_counts(values: Tensor, expected: str, most: float = torch.inf) -> Tensor:
    """Round `values`, which must be whole numbers in [0, `most`] or NaN."""
    counts = values.round()
    wrong = ((values - counts).abs() > 1e-3) | (counts < 0) | (counts > most)
    if wrong.any():
        raise ValueError(f"x must hold {expected}, but entry {int(wrong.nonzero()[0])} does not.")
    return counts


def make_generator(seed: int | None) -> torch.Generator | None:
    """Return a private generator, or None (torch's global one) without a seed.

    The seed is hashed. Otherwise parameters drawn after `torch.manual_seed(s)` and noise
    drawn with `seed=s` would come from the same random numbers.
    """
    if seed is None:
        return None
    sequence = np.random.SeedSequence(int(seed) % 2**64, spawn_key=tuple(b"simulators"))
    return torch.Generator().manual_seed(int(sequence.generate_state(1)[0]))
