"""Parameters, observations and seeds, checked and put in the form that simulators use."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._arrays import as_array
from .._random import generator_for


def as_rows(theta: ArrayLike, names: Sequence[str]) -> Tensor:
    """Return parameters of shape (D,) or (N, D) as (N, D), matching pandas labels by name."""
    rows = as_array(theta, "theta", names).detach()
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise ValueError(
            f"theta must have shape ({len(names)},) or (N, {len(names)}), with the columns "
            f"{list(names)}, but has shape {tuple(rows.shape)}."
        )
    return torch.atleast_2d(rows)


def as_observation(x: ArrayLike, length: int | None) -> Tensor:
    """Return one observation of shape (T,) or (1, T) as (T,). `length=None` allows any T."""
    values = as_array(x, "x").detach()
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


def make_generator(seed: int | None) -> torch.Generator:
    """Return the simulators' own stream of `seed`.

    Noise is then unrelated to parameters drawn, or a network trained, with the same seed.
    """
    return generator_for(seed, *b"simulators")
