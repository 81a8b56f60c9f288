"""Reads a user's labels of images, and declares them as discrete latents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._tables import are_positions, as_table
from ..priors import Discrete
from ..variables import Latent

MOST_LABELS, MOST_CLASSES = 100, 1000


@dataclass(frozen=True)
class Labels:
    """The sorted classes of each label, by name."""

    classes: dict[str, list[Any]]

    @classmethod
    def found_in(cls, labels: Any) -> "Labels":
        """Read the names and classes off training labels, in which NaN or None is missing."""
        labels = as_table(labels, "labels")
        table = _table(labels)
        if not _is_named(labels):
            count = table.shape[1]
            table.columns = ["label"] if count == 1 else [f"label_{i}" for i in range(count)]
        if table.shape[1] > MOST_LABELS or table.columns.has_duplicates:
            raise ValueError(
                f"labels have {table.shape[1]} columns with {table.columns.nunique()} names. Give "
                f"at most {MOST_LABELS}, each with its own name, and a class as one column."
            )
        return cls({name: _classes(name, column) for name, column in table.items()})

    def latents(self, indices: Tensor) -> tuple[Latent, ...]:
        """Declare the labels, with their frequencies among class indices (N, L) as the priors."""
        return tuple(
            Latent(
                name, Discrete(range(len(c)), column[~column.isnan()].long().bincount().double())
            )
            for (name, c), column in zip(self.classes.items(), indices.T, strict=True)
        )

    def encode(self, labels: Any, count: int | None = None, *, share: bool = True) -> Tensor:
        """Return class indices (N, L), with NaN for what is left out.

        If N is given as `count`, one row may be shared among all images.
        """
        labels = as_table(labels, "labels", list(self.classes))
        if isinstance(labels, pd.Series) and list(self.classes) != ["label"]:
            if pd.api.types.is_string_dtype(labels.index) and all(
                _alike(key, list(self.classes)) for key in labels.index
            ):
                labels = labels.to_dict()  # A row of a table.
            elif isinstance(labels.name, str):
                labels = labels.to_frame()
        table = _table(labels)
        if table.shape[1] and not _is_named(labels):
            table = table.T if len(self.classes) > 1 and np.ndim(labels) == 1 else table
            if table.shape[1] != len(self.classes):
                raise ValueError(
                    f"labels have {table.shape[1]} column(s), but the model knows "
                    f"{list(self.classes)}. Give them all in that order, or some by name in a dict."
                )
            table.columns = list(self.classes)
        rows = len(table) if table.shape[1] else 1
        if not rows:
            raise ValueError("The table of labels has no rows.")
        if count not in (None, rows) and not (rows == 1 and (share or not table.shape[1])):
            raise ValueError(f"There are {count} images, but {rows} rows of labels.")
        indices = torch.full((rows, len(self.classes)), torch.nan, dtype=torch.float64)
        names = list(self.classes)
        for name, column in table.items():
            position = _find(name, names, "There is no label")
            classes, what = self.classes[names[position]], f"The label {name!r} has no class"
            codes, values = pd.factorize(column)
            found = [*(_find(value, classes, what) for value in values.tolist()), torch.nan]
            indices[:, position] = torch.tensor(found, dtype=torch.float64)[codes]
        return indices.expand(count or rows, -1)


def _is_named(labels: Any) -> bool:
    if isinstance(labels, pd.DataFrame):
        return not are_positions(list(labels.columns))
    return isinstance(labels, Mapping)


def _table(labels: Any) -> pd.DataFrame:
    if labels is None or isinstance(labels, pd.DataFrame):
        return pd.DataFrame(labels).rename(columns=str)
    if isinstance(labels, Mapping):
        columns = [np.atleast_1d(_objects(column)) for column in labels.values()]
        if len({len(column) for column in columns} - {1}) > 1 or any(c.ndim > 1 for c in columns):
            raise ValueError("Each label in a dict must be one class, or a list of one per image.")
        return pd.DataFrame(dict(zip(map(str, labels), np.broadcast_arrays(*columns), strict=True)))
    array = np.atleast_1d(_objects(labels))
    if array.ndim > 2 or not array.size:
        raise ValueError(f"labels have shape {array.shape}. Expected (N,), or (N, A) for A labels.")
    return pd.DataFrame(array)


def _objects(values: Any) -> np.ndarray:
    if isinstance(values, Tensor | np.ndarray | np.generic):
        values = values.tolist()
    elif isinstance(values, list | tuple):
        values = [v.tolist() if isinstance(v, Tensor | np.generic) else v for v in values]
    return np.array(values, dtype=object)


def _classes(name: str, column: pd.Series) -> list[Any]:
    values = [_plain(value) for value in column.dropna().unique().tolist()]
    if not 1 <= len(values) <= MOST_CLASSES:
        raise ValueError(
            f"The label {name!r} has {len(values):,} classes, but needs from 1 to "
            f"{MOST_CLASSES:,}. Leave the column out, or group its values."
        )
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError(f"The label {name!r} mixes text and numbers. Use one or the other.")
    return sorted(values)


def _plain(value: Any) -> Any:
    """Return a class as JSON can hold it. A gap in a column turns its integers into floats."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else str(value)


def _find(value: Any, known: list[Any], complaint: str) -> int:
    """Return a value's position, overlooking letter case and spaces if that is unambiguous."""
    value = _plain(value)
    if value in known:
        return known.index(value)
    alike = _alike(value, known)
    if len(alike) != 1:
        raise ValueError(f"{complaint} {value!r}. The model knows {known[:50]}.")
    return alike[0]


def _alike(value: Any, known: list[Any]) -> list[int]:
    text = str(value).strip().casefold()
    return [i for i, entry in enumerate(known) if str(entry).strip().casefold() == text]
