"""Puts the rows and columns of labelled data in the order of the simulations."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..._arrays import column_order
from ..._tables import Table, are_positions, as_table, pair_rows
from ..._warnings import warn


def row_names(x: Any) -> tuple[str, ...] | None:
    """Return the row labels of the first table in a list, if they are distinct."""
    if not (isinstance(x, list | tuple) and x and isinstance(x[0], pd.DataFrame)):
        return None
    names = tuple(map(str, as_table(x[0], "x[0]").index))
    return names if len(set(names)) == len(names) else None


def in_row_order(x: Any, names: Sequence[str] | None) -> Any:
    """Return a table, or a list of them, with its rows in the order of `names` if it has those."""
    if names is not None and isinstance(x, list | tuple):
        return [in_row_order(table, names) for table in x]
    if (order := _row_order(x, names)) is None:
        return x
    if names is not None and are_positions(names):
        warn(
            "The rows of x are put back in the order of their index. If they were in the right "
            "order already, call `.reset_index(drop=True)` first."
        )
    return x.take(order)


def in_order_of(
    x: Any, values: Tensor, rows: Sequence[str] | None, columns: Sequence[str] | None
) -> Tensor:
    """Undo the ordering by label: arrange values (..., *x.shape) as x itself is arranged."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], Table):
        axis = -1 - x[0].ndim
        pairs = zip(x, values.unbind(axis), strict=True)
        return torch.stack([in_order_of(*pair, rows, columns) for pair in pairs], axis)
    for axis, order in (-1, column_order(x, columns)), (-2, _row_order(x, rows)):
        if order and order != sorted(order):
            values = values.index_select(axis, torch.tensor(order).argsort())
    return values


def pair_with_parameters(theta: Any, x: Any, locations: Any) -> tuple[Any, Any]:
    """Return x and its locations with their rows paired by label with those of theta."""
    if isinstance(locations, pd.DataFrame) and not isinstance(x, Table):
        locations = pair_rows(locations, "locations", theta, "theta")
    return pair_rows(x, "x", theta, "theta"), locations


def pair_locations(locations: Any, x: Any, wide: bool) -> Any:
    """Pair locations with the points of x by label. In a `wide` table, points are columns."""
    if wide and isinstance(x, pd.DataFrame) and isinstance(locations, Table):
        points = as_table(x, "x").iloc[:0].T
        if locations.ndim == 1:
            return pair_rows(locations, "locations", points, "x")
        locations = pair_rows(locations, "locations", x, "x")
        return pair_rows(as_table(locations, "locations").T, "locations", points, "x").T
    return pair_rows(locations, "locations", x, "x")


def _row_order(x: Any, names: Sequence[str] | None) -> list[int] | None:
    if names is None or not isinstance(x, pd.DataFrame) or len(x) != len(names):
        return None
    places = {str(label): i for i, label in enumerate(as_table(x, "x").index)}
    if list(places) == list(names) or set(places) != set(names):
        return None
    return [places[name] for name in names]
