"""Reads the data of G groups, as a batch or as one long table of trials."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..._arrays import as_array, pad_rows
from ..._tables import SAVED_INDEX, Table, as_table, pair_rows, quoted
from ...variables import Data
from ..data import DataFormat


def read_groups(form: DataFormat, x: Any, locations: Any, by: Any) -> tuple[Data, pd.Index]:
    """Return the groups' data and their labels."""
    if by is not None:
        return _read_long(form, x, locations, by)
    table = as_table(x, "x")
    flat = form.any_length and form.shape == (1,) and as_array(x, "x", ragged=True).ndim == 1
    if flat:  # Simulations had one point each, so these are groups and not the points of one.
        places = pair_rows(locations, "locations", x, "x")
        x = as_array(x, "x")[:, None]
        if places is not None:
            places = as_array(places, "locations", form.location_names)
            locations = places.reshape(-1, 1, max(1, form.location_size))
    data = form.read(x, locations)
    labelled = isinstance(table, Table) and len(table) == len(data) > 1
    return data, table.index if labelled else pd.RangeIndex(len(data))


def _read_long(form: DataFormat, x: Any, locations: Any, by: Any) -> tuple[Data, pd.Index]:
    """Split a table with a row for each trial. Groups come sorted, as from `groupby`."""
    table = as_table(x, "x")
    if not isinstance(table, pd.DataFrame | dict):
        raise TypeError(f"With `by=`, x must be one DataFrame of trials, not a {type(x).__name__}.")
    table = pd.DataFrame(table)
    keys = by if isinstance(by, list) else [by]
    _require(table, [key for key in keys if key not in table.index.names], "`by` names")
    grouped = table.groupby(by, observed=True)
    if (unlabelled := grouped.ngroup().isna()).any() or not len(table):
        raise ValueError(
            f"{int(unlabelled.sum())} of the {len(table)} rows of x have no {by!r}. Every row "
            "needs a group, and there must be at least one."
        )
    sizes = grouped.size()
    order = torch.tensor(grouped.ngroup().to_numpy()).argsort(stable=True)

    def split(rows: Tensor) -> Tensor:
        return pad_rows(rows[order].split(sizes.tolist()))

    places, used = _locations(form, table, locations)
    if places is not None and len(places) == len(table):
        places = split(places.reshape(len(table), -1))
    values = split(_values(form, table.drop(columns=[*keys, *used, SAVED_INDEX], errors="ignore")))
    if not form.any_length and (wrong := sizes != sizes.max()).any():
        raise ValueError(
            f"Group {sizes.index[wrong][0]!r} has {sizes[wrong].iloc[0]} rows, and another has "
            f"{sizes.max()}, but the simulations all had one length. Add rows of NaN for the "
            "missing ones, or train with `exchangeable=True` or with `locations`."
        )
    return form.read(values.flatten(1) if len(form.shape) == 1 else values, places), sizes.index


def _locations(
    form: DataFormat, table: pd.DataFrame, locations: Any
) -> tuple[Tensor | None, list[Any]]:
    """Return the locations, and the columns of the table that they stand for."""
    if locations is None and form.location_size:
        if not form.location_names:
            raise ValueError(
                "This posterior was trained with `locations`. Name their column of x, as in "
                "`locations='condition'`."
            )
        locations = list(form.location_names)
    names = [locations] if isinstance(locations, str) else locations
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        _require(table, list(names), "The locations are")
        locations = table[list(names)]
    if locations is None:
        return None, []
    locations = pair_rows(locations, "locations", table, "x")
    if isinstance(locations, pd.Series):
        return as_array(locations, "locations"), [locations.name]
    labels = form.location_names if form.location_size > 1 else None
    return as_array(locations, "locations", labels), list(getattr(locations, "columns", ()))


def _values(form: DataFormat, table: pd.DataFrame) -> Tensor:
    """Return the columns (rows, C) that the simulations had."""
    names = form.channel_names or (None if form.any_length else form.columns)
    if names and len(wanted := table.columns[table.columns.astype(str).isin(names)]) == len(names):
        table = table[wanted]
    whole = math.prod(form.shape) if len(form.shape) == 1 and not form.any_length else None
    if table.shape[1] not in (form.channels, whole):
        expected = f"the columns {quoted(names)}" if names else f"{form.channels} values"
        raise ValueError(
            f"Beside the groups and the locations, x has the columns "
            f"{quoted(map(str, table.columns))}, but a simulated trial had {expected}. Select "
            "those, in the order of the simulations."
        )
    return as_array(table, "x", names if names and len(names) == table.shape[1] else None)


def _require(table: pd.DataFrame, columns: list[Any], what: str) -> None:
    if missing := [str(column) for column in columns if column not in table.columns]:
        raise ValueError(
            f"{what} {quoted(missing)}, but x has only the columns "
            f"{quoted(map(str, table.columns))}."
        )
