"""Converts a user's arrays, lists and tables to tensors."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ._tables import Table, are_positions, as_table, labels_of, positions, quoted, refuse_duplicates

# As R does for NA, we tell a masked entry from other NaN by its bits. They survive float32.
_MASKED_BITS = 0x7FFC << 48
MASKED: float = struct.unpack("d", struct.pack("q", _MASKED_BITS))[0]


def as_array(
    value: Any,
    what: str,
    columns: Sequence[str] | None = None,
    *,
    gradients: bool = False,
    ragged: bool = False,
    allow_complex: bool = False,
) -> Tensor:
    """Return `value` as a float64 CPU tensor, with NaN for missing entries.

    A float64 CPU tensor is not copied, so clone the result to keep or change it.

    Args:
        value: A tensor, an array, nested lists, a Series, a DataFrame or a dict of columns.
        what: What the user calls the value, for error messages.
        columns: The names along the last axis. Labelled values are put in this order.
        gradients: Whether gradients flow back to a tensor.
        ragged: Whether the entries of a list may differ in length. They are padded with NaN.
        allow_complex: Whether complex values are welcome. They come back as complex128.
    """
    values = _Reader(gradients, ragged).read(value, what, columns)
    if values.is_complex() and not allow_complex:
        raise TypeError(
            f"{what} holds complex values, but must hold real numbers. Pass their real and "
            "imaginary parts as separate columns."
        )
    return values


def is_masked(values: Tensor) -> Tensor:
    """Tell which NaN of a result of `as_array` are `MASKED`: those that a masked array hid."""
    return values.double().view(torch.int64) == _MASKED_BITS


def pad_rows(parts: Sequence[Tensor]) -> Tensor:
    """Stack tensors that differ only in their first axis, and fill up with NaN."""
    dtype = reduce(torch.promote_types, {part.dtype for part in parts})
    return pad_sequence([part.to(dtype) for part in parts], True, torch.nan)


def as_rows(
    value: Any, what: str, names: Sequence[str], *, stacked: bool = False, gradients: bool = False
) -> Tensor:
    """Return rows (N, D) with a column for each name. A vector is one row, unless D is 1.

    With `stacked`, further axes may come first.
    """
    given, size = as_array(value, what, names, gradients=gradients), len(names)
    rows = given.reshape(-1, 1) if given.ndim < 2 and size == 1 else torch.atleast_2d(given)
    if rows.shape[-1] != size or (rows.ndim > 2 and not stacked):
        raise ValueError(
            f"{what} has shape {tuple(given.shape)}, but {what} must have shape ({size},) or "
            f"(N, {size}), with the columns {quoted(names)}."
        )
    return rows


def as_shape(sample_shape: Any) -> tuple[int, ...]:
    """Take `100` to mean `(100,)`."""
    shape = tuple(sample_shape) if hasattr(sample_shape, "__len__") else (sample_shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise ValueError(
            f"sample_shape must be a count or a tuple such as (1000,), not {sample_shape}."
        )
    return tuple(map(int, shape))


def as_count(value: Any, what: str, most: int | None = None) -> int:
    """Return a number of things, which must be whole and at least 1."""
    if not isinstance(value, int | np.integer) or not 1 <= value <= (most or value):
        allowed = "of 1 or more" if most is None else f"from 1 to {most:,}"
        raise ValueError(f"{what} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def refuse_infinite(values: Tensor, what: str) -> None:
    """Raise an error that names the first infinite entry, if there is one."""
    if values.isinf().any():
        entry = ", ".join(map(str, values.isinf().nonzero()[0].tolist()))
        raise ValueError(f"{what}[{entry}] is inf. Write NaN for a value that was not observed.")


def column_names(value: Any) -> tuple[str, ...] | None:
    """Return the labels along the last axis as text, or None if there are only the default ones.

    A list of labelled rows or tables has the labels of its first.
    """
    if (rows := _entries(value)) is not None:
        first = as_table(rows[0], "The table")
        if isinstance(first, pd.Series):  # Numbers there label rows of some larger table.
            return (
                column_names(first.to_frame().T) if first.index.inferred_type == "string" else None
            )
        return column_names(first)
    table = as_table(value, "The table")
    if not isinstance(table, pd.DataFrame | Mapping) or are_positions(labels_of(table)):
        return None
    names = tuple(map(str, labels_of(table)))
    refuse_duplicates(names, "The table")
    return names


def column_order(value: Any, columns: Sequence[str] | None) -> list[int] | None:
    """Return where `as_array` finds each of `columns` in a value, or None if it has no labels."""
    if (rows := _entries(value)) is not None:
        return column_order(rows[0], columns)
    table = as_table(value, "The table", columns)
    labelled = isinstance(table, Table | Mapping)
    return positions(labels_of(table), columns, "The table") if labelled else None


def float_type(value: Any) -> torch.dtype:
    """Return the type in which to give back results that follow `value`.

    Floating tensors, arrays and frames give float64 if they hold any, else float32. Values with
    no floating type, such as lists, give float64 only if float32 would move one by over 1e-4.
    """
    if sizes := _float_sizes(value):
        return torch.float64 if max(sizes) >= 8 else torch.float32
    array = as_array(value, "The array", ragged=True, allow_complex=True)
    array = torch.view_as_real(array) if array.is_complex() else array
    return torch.float64 if ((array.float() - array).abs() > 1e-4).any() else torch.float32


def is_single_precision(value: Any) -> bool:
    """Tell whether a value, or the first entry of a list, has floats but no float64."""
    if (rows := _entries(value)) is not None:
        return is_single_precision(rows[0])
    return max(_float_sizes(value), default=8) < 8


def holds_integers(value: Any) -> bool:
    """Tell whether all the numbers in an array, or in nested lists, have an integer type."""
    if (rows := _entries(value)) is not None:
        return all(map(holds_integers, rows))
    if isinstance(value, Tensor):
        return not _float_sizes(value) and value.dtype != torch.bool
    return np.asarray(value).dtype.kind in "iu"


def _float_sizes(value: Any) -> list[int]:
    """Return the bytes in a real number, for each floating or complex type that a value has."""
    if isinstance(value, Tensor):
        inexact = value.is_floating_point() or value.is_complex()
        return [value.dtype.to_real().itemsize] if inexact else []
    frame = isinstance(value, pd.DataFrame)
    types: Any = value.dtypes if frame else [getattr(value, "dtype", object)]
    kinds = [(getattr(dtype, "kind", None), dtype) for dtype in types]
    return [dtype.itemsize // (1 + (kind == "c")) for kind, dtype in kinds if kind in ("f", "c")]


def _entries(value: Any) -> Sequence[Any] | None:
    """Return the entries of a list, or of an array or a Series of objects, if there are any."""
    if isinstance(value, np.ndarray | pd.Series) and value.dtype == object and value.ndim == 1:
        value = list(value) if len(value) and np.ndim(next(iter(value))) else None
    return value if isinstance(value, list | tuple) and value else None


@dataclass(frozen=True)
class _Reader:
    """Does the work of `as_array`, entry by entry."""

    gradients: bool
    ragged: bool

    def read(self, value: Any, what: str, columns: Sequence[str] | None) -> Tensor:
        if isinstance(value, Tensor):
            value = (value if self.gradients else value.detach()).cpu()
            return value.resolve_conj().cdouble() if value.is_complex() else value.double()
        if isinstance(value, list | tuple):
            if all(type(entry) in (float, int) for entry in value):
                return torch.tensor(value, dtype=torch.float64)
            entries = {f"{what}[{i}]": entry for i, entry in enumerate(value)}
            return self._stack(entries, columns or column_names(value))
        value = as_table(value, what, columns)
        if isinstance(value, Mapping):
            keys = list(value)
            keys = [keys[i] for i in positions(keys, columns, what)]
            entries = {f"{what}[{key!r}]": value[key] for key in keys}
            parts = {name: self.read(entry, name, None) for name, entry in entries.items()}
            return _Reader(self.gradients, False)._stack(parts, None).movedim(0, -1)
        if isinstance(value, Table):
            return self._from_pandas(value, what, columns)
        return self._from_numpy(np.asanyarray(value), what, columns)

    def _from_numpy(self, array: np.ndarray, what: str, columns: Sequence[str] | None) -> Tensor:
        kind = array.dtype.kind
        if isinstance(array, np.ma.MaskedArray):
            values = self._from_numpy(array.filled(0), what, columns)
            fill = complex(MASKED, MASKED) if values.is_complex() else MASKED
            return values.masked_fill(torch.tensor(np.ma.getmaskarray(array).copy()), fill)
        if kind in "fiubc":
            dtype = np.complex128 if kind == "c" else np.float64
            return torch.from_numpy(np.array(array, dtype=dtype, order="C"))
        if kind in "mM":
            raise _time_error(what)
        if array.ndim == 0:
            return torch.tensor(_number(array.item(), what), dtype=torch.float64)
        if not array.size:
            return torch.empty(array.shape, dtype=torch.float64)
        return self.read(array.tolist(), what, columns)

    def _from_pandas(self, table: Table, what: str, columns: Sequence[str] | None) -> Tensor:
        if (rows := _entries(table)) is not None:  # Its labels are those of rows.
            return self.read(rows, what, columns)
        order = positions(labels_of(table), columns, what)
        table = table.take(order, axis=table.ndim - 1)
        types = table.dtypes if table.ndim == 2 else [table.dtype]
        if all(dtype.kind in "fiub" for dtype in types):
            return self._from_numpy(table.astype(np.float64).to_numpy(), what, None)
        entries = [(f"{what}[{key!r}]", entry) for key, entry in table.items()]
        parts = [self.read(entry, name, None) for name, entry in entries]
        stacked = self._stack({f"{what}[{i}]": part for i, part in enumerate(parts)}, None)
        return stacked.movedim(0, -1) if table.ndim == 2 else stacked

    def _stack(self, entries: dict[str, Any], columns: Sequence[str] | None) -> Tensor:
        inner = _Reader(self.gradients, False)
        parts = {what: inner.read(entry, what, columns) for what, entry in entries.items()}
        if not parts:
            return torch.empty(0, dtype=torch.float64)
        model = next((what for what, part in parts.items() if part.numel()), next(iter(parts)))
        shape = parts[model].shape
        if all(part.shape == shape for part in parts.values()):
            return torch.stack(list(parts.values()))
        for what, part in parts.items():
            if self.ragged and shape and part.shape == (0,):
                parts[what] = part.view(0, *shape[1:])
            elif part.shape != shape and not (
                self.ragged and part.ndim == len(shape) and part.shape[1:] == shape[1:]
            ):
                raise ValueError(
                    f"{what} has shape {tuple(part.shape)}, but {model} has shape {tuple(shape)}. "
                    "Pad the shorter ones with NaN. Sets of trials need no padding in "
                    "`ACE(exchangeable=True)`."
                )
        return pad_rows(list(parts.values()))


def _number(entry: Any, what: str) -> float:
    if entry is None or entry is pd.NA:
        return torch.nan
    if isinstance(entry, str | bytes):
        raise TypeError(
            f"{what} is the text {entry!r}, not a number. Convert text to numbers first (for "
            "example with `pandas.to_numeric`), and write NaN for a missing value."
        )
    if isinstance(entry, pd.Timestamp | pd.Timedelta):
        raise _time_error(what)
    try:
        return float(entry)
    except TypeError:
        raise TypeError(
            f"{what} is a {type(entry).__name__}, not a real number. Pass numbers in a tensor, "
            "an array, a list or a DataFrame, and write NaN for a missing value."
        ) from None


def _time_error(what: str) -> TypeError:
    return TypeError(
        f"{what} holds time values, but must hold real numbers. Convert them to numbers, such as "
        "days since the start."
    )
