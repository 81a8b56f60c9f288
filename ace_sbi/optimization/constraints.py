"""Reads constraints: as functions, in SciPy's forms, or as values that were told."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import LinearConstraint, NonlinearConstraint
from torch import Tensor

from .._arrays import as_array
from .._tables import labels_of

EQUALITY = 1e-4  # An equality is met within this distance.
Function = Callable[[np.ndarray], Any]


def as_constraints(constraints: Any, adapt: Callable[[Any], Function]) -> Function | None:
    """Return one function whose values (K,) are at most 0 where a point is allowed.

    Args:
        constraints: None, one constraint, or a list of them.
        adapt: Turns a user's plain function into one that takes a vector.
    """
    if not isinstance(constraints, list | tuple):
        constraints = [] if constraints is None else [constraints]
    ranges = [_as_range(constraint, adapt) for constraint in constraints]
    return (lambda x: np.concatenate([_excess(x, *one) for one in ranges])) if ranges else None


def read_constraints(values: Any, count: int) -> Tensor:
    """Return the constraints' values (count, K) at `count` points. None gives K = 0."""
    if values is None:
        return torch.empty(count, 0, dtype=torch.float64)
    g = _numbers(values, one_point=count == 1)
    if g.ndim < 2 and count in (1, g.numel()):
        return g.reshape(count, -1)
    if g.ndim != 2 or len(g) != count:
        raise ValueError(
            f"x holds {count} point(s), but constraints have shape {tuple(g.shape)}. Give a row "
            "of values for each point."
        )
    return g


def _numbers(values: Any, one_point: bool = True) -> Tensor:
    """Return constraints' values. Those with names are put in alphabetical order."""
    entries = values if isinstance(values, list | tuple) else [values]
    if any("bool" in str(getattr(entry, "dtype", type(entry))) for entry in entries):
        raise ValueError(
            "A constraint is True or False, but must say by how much it is broken. For a <= b, "
            "give a - b."
        )
    named = isinstance(values, Mapping | pd.DataFrame) or (
        one_point and isinstance(values, pd.Series)
    )
    names = labels_of(values) if named else []
    columns = sorted(names) if names and all(isinstance(name, str) for name in names) else None
    return as_array(values, "constraints", columns)


def _as_range(constraint: Any, adapt: Callable[[Any], Function]) -> tuple[Function, Any, Any]:
    """Return a function, and the lowest and highest values that it may take."""
    if isinstance(constraint, LinearConstraint | NonlinearConstraint):
        if np.any(constraint.keep_feasible):
            raise ValueError(
                "A search also evaluates infeasible points, so drop `keep_feasible`. Let `f` "
                "return NaN where it cannot be evaluated."
            )
        linear = isinstance(constraint, LinearConstraint)
        return constraint.A.dot if linear else constraint.fun, constraint.lb, constraint.ub
    if isinstance(constraint, Mapping):
        highest = {"ineq": np.inf, "eq": 0}.get(str(constraint.get("type")).lower())
        if highest is not None and "fun" in constraint:
            return lambda x: constraint["fun"](x, *constraint.get("args", ())), 0, highest
    elif callable(constraint):
        return adapt(constraint), -np.inf, 0
    raise ValueError(
        f"{constraint!r} is not a constraint. Give a function whose values are at most 0 where a "
        "point is allowed, SciPy's LinearConstraint or NonlinearConstraint, a dict with 'type' "
        "('ineq' or 'eq') and 'fun', or a list of these."
    )


def _excess(x: np.ndarray, function: Function, low: Any, high: Any) -> np.ndarray:
    """Return by how much a function's values pass each of their finite limits."""
    values = _numbers(function(x.copy())).numpy().ravel()
    values, low, high = np.broadcast_arrays(values, low, high)
    tolerance = EQUALITY * (low == high)
    with np.errstate(invalid="ignore"):
        below, above = low - values - tolerance, values - high - tolerance
    return np.concatenate([below[np.isfinite(low)], above[np.isfinite(high)]])
