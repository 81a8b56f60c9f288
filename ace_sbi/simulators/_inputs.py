"""Parameters, observations and seeds, checked and put in the form that simulators use."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._arrays import as_array, refuse_infinite
from .._random import generator_for


def as_observation(x: ArrayLike, length: int | None) -> Tensor:
    """Return one observation of shape (T,) or (1, T) as (T,). `length=None` allows any T."""
    values = as_array(x, "x")
    shape = tuple(values.shape)
    if not shape or shape[:-1] not in ((), (1,)) or length not in (None, shape[-1]):
        size = length or "T"
        raise ValueError(
            f"x must be one observation of shape ({size},) or (1, {size}), but has shape {shape}."
        )
    refuse_infinite(values, "x")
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
