"""Reading each data column's `Kind` from the simulations."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...variables import Atom, Kind

MOST_LEVELS = 16
MOST_FRACTIONAL_STEPS = 100_000  # Beyond this, rounding to float32 would pass for a lattice.
ATOM_SHARE = 0.01
NAMES = ("auto", "constant", "lattice", "continuous")
ALIASES = {"discrete": "lattice", "count": "lattice", "counts": "lattice", "integer": "lattice"}


def check_kind_names(x_kind: str | Sequence[str] | None) -> list[str]:
    """Return `x_kind` as a list of the names in `NAMES`."""
    given = [x_kind] if x_kind is None or isinstance(x_kind, str) else list(x_kind)
    names = [str(name or "auto").strip().lower() for name in given]
    names = [ALIASES.get(name, name) for name in names]
    if unknown := [name for name in names if name not in NAMES]:
        raise ValueError(f"x_kind holds {unknown[0]!r}. Use one of {NAMES}, or a list of them.")
    return names


def read_kinds(columns: Tensor, names: Sequence[str], channels: int = 1) -> list[Kind]:
    """Return the kind of each column of (N, T * channels), given one name, C, T or T * C."""
    count = columns.shape[1]
    if len(names) in (1, channels, count):
        names = list(names) * (count // len(names))
    elif len(names) * channels == count:
        names = [name for name in names for _ in range(channels)]
    else:
        raise ValueError(
            f"x_kind has {len(names)} entries, but x has {count} columns. "
            "Give one kind for all, one for each channel, or one for each column."
        )
    return [_read(columns[:, i].numpy(), name, i) for i, name in enumerate(names)]


def _read(column: NDArray[np.float64], name: str, index: int) -> Kind:
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if name == "continuous" or not len(values):
        return Kind()
    if len(values) == 1:
        return Kind.levels(values)
    if name == "constant":
        raise ValueError(f"x_kind calls column {index} constant, but it varies. Use 'auto'.")
    step = _step(values, repeats=counts.max() > 1 or name == "lattice")
    few = len(values) <= MOST_LEVELS and (name == "lattice" or counts.sum() >= 5 * len(values))
    # Values seen often, with gaps between them that were never seen, are labels and not counts.
    gappy = counts.min() >= 5 and values[-1] - values[0] > (len(values) - 0.5) * step
    if few and (gappy or not step):
        return Kind.levels(values)
    if step:
        low, high = (_nearest_multiple(value, step) for value in values[[0, -1]])
        return Kind.lattice(low, high, step)
    if name == "lattice":
        raise ValueError(
            f"x_kind puts column {index} on a lattice, but its values are not evenly spaced. "
            "Round them, or use 'continuous'."
        )
    return Kind(atoms=_atoms(values, counts))


def _step(values: NDArray[np.float64], repeats: bool) -> float:
    """Return the spacing of the lattice on which sorted distinct values lie, or 0."""
    gaps, span = np.diff(values), values[-1] - values[0]
    if np.abs(values).max() < (2**53 if repeats else 2**23) and (values == values.round()).all():
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    if not repeats or span > MOST_FRACTIONAL_STEPS * gaps.min():
        return 0.0
    rough = gaps[gaps < 1.5 * gaps.min()].mean()
    multiples = np.concatenate([[0], (gaps / rough).round().cumsum()])
    step = span / multiples[-1]
    if np.abs(values - values[0] - multiples * step).max() > 0.02 * step:
        return 0.0
    # Shares such as k / 1000 should come back to the last digit.
    whole = round(1 / step)
    return 1 / whole if abs(whole * step - 1) < 1e-6 else float(step)


def _nearest_multiple(value: float, step: float) -> float:
    nearest = round(value / step) * step
    return nearest if abs(nearest - value) < 0.01 * step else float(value)


def _atoms(values: NDArray[np.float64], counts: NDArray[np.int64]) -> tuple[Atom, ...]:
    """Find the values of a continuous column that recur: a floor, a ceiling, an excess of zeros."""
    common = np.argsort(-counts)[:MOST_LEVELS]
    common = common[counts[common] >= max(ATOM_SHARE * counts.sum(), 5)]
    reach = 0.005 * np.subtract(*np.percentile(values, [75, 25]))
    return tuple(
        Atom(
            value=values[i],
            low=values[i] - reach if i else -math.inf,
            high=values[i] + reach if i + 1 < len(values) else math.inf,
        )
        for i in common
    )
