"""The one way to take in a user's arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor


def as_array(
    value: Any, what: str, columns: Sequence[str] | None = None, *, gradients: bool = False
) -> Tensor:
    """Return `value` as a float64 CPU tensor, with NaN for missing entries.

    A float64 CPU tensor is not copied, so clone the result to keep or change it.

    Args:
        value: A tensor, an array, nested lists, a Series, a DataFrame or a dict of columns.
        what: What the user calls the value, for error messages.
        columns: The names along the last axis. Labelled values are put in this order.
        gradients: Whether gradients flow back to a tensor.
    """
    if isinstance(value, Tensor):
        if value.is_complex():
            raise _not_real(what, "complex")
        return (value if gradients else value.detach()).cpu().double()
    if isinstance(value, np.ndarray):
        return _from_numpy(value, what)
    if isinstance(value, pd.DataFrame | pd.Series):
        labels = list(value.axes[-1])
        order = _order(labels, columns, what)
        return _from_pandas(value.take(order, axis=value.ndim - 1), what)
    if isinstance(value, Mapping):
        keys = list(value)
        keys = [keys[i] for i in _order(keys, columns, what)]
        return _stack({f"{what}[{key!r}]": value[key] for key in keys}, None, gradients).movedim(
            0, -1
        )
    if isinstance(value, list | tuple):
        if all(type(entry) in (float, int) for entry in value):
            return torch.tensor(value, dtype=torch.float64)
        return _stack({f"{what}[{i}]": entry for i, entry in enumerate(value)}, columns, gradients)
    return _from_numpy(np.asarray(value), what)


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
            f"(N, {size}), with the columns {_some(names)}."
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
    """Return a DataFrame's column labels as text, or None if it has only the default ones."""
    if not isinstance(value, pd.DataFrame) or list(value.columns) == list(range(value.shape[1])):
        return None
    names = tuple(map(str, value.columns))
    _refuse_duplicates(names, "The DataFrame")
    return names


def column_order(value: Any, columns: Sequence[str] | None) -> list[int] | None:
    """Return where `as_array` finds each of `columns` in a value, or None if it has no labels."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return _order(list(value.axes[-1]), columns, "The array")
    return _order(list(value), columns, "The array") if isinstance(value, Mapping) else None


def float_type(value: Any) -> torch.dtype:
    """Return the type in which to give back results that follow `value`.

    Floating tensors, arrays and frames give float64 if they hold any, else float32. Values with
    no floating type, such as lists, give float64 only if float32 would move one by over 1e-4.
    """
    if isinstance(value, Tensor) and value.is_floating_point():
        return torch.float64 if value.dtype == torch.float64 else torch.float32
    types: Any = (
        value.dtypes if isinstance(value, pd.DataFrame) else [getattr(value, "dtype", object)]
    )
    sizes = [dtype.itemsize for dtype in types if getattr(dtype, "kind", None) == "f"]
    if sizes:
        return torch.float64 if max(sizes) >= 8 else torch.float32
    array = as_array(value, "The array")
    return torch.float64 if ((array.float() - array).abs() > 1e-4).any() else torch.float32


def _from_numpy(array: np.ndarray, what: str) -> Tensor:
    kind = array.dtype.kind
    if isinstance(array, np.ma.MaskedArray):
        values = _from_numpy(array.filled(0), what)
        return values.masked_fill(torch.tensor(np.ma.getmaskarray(array).copy()), torch.nan)
    if kind in "fiub":
        return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
    if kind in "cmM":
        raise _not_real(what, "complex" if kind == "c" else "time")
    if array.ndim == 0:
        return torch.tensor(_number(array.item(), what), dtype=torch.float64)
    return as_array(array.tolist(), what) if array.size else torch.empty(array.shape).double()


def _from_pandas(table: pd.DataFrame | pd.Series, what: str) -> Tensor:
    types = table.dtypes if table.ndim == 2 else [table.dtype]
    if all(dtype.kind in "fiub" for dtype in types):
        return _from_numpy(table.astype(np.float64).to_numpy(), what)
    stacked = _stack({f"{what}[{key!r}]": entry for key, entry in table.items()}, None)
    return stacked.movedim(0, table.ndim - 1)


def _number(entry: Any, what: str) -> float:
    if entry is None or entry is pd.NA:
        return torch.nan
    if isinstance(entry, str | bytes):
        raise TypeError(
            f"{what} is the text {entry!r}, not a number. Convert text to numbers first (for "
            "example with `pandas.to_numeric`), and write NaN for a missing value."
        )
    if isinstance(entry, pd.Timestamp | pd.Timedelta):
        raise _not_real(what, "time")
    try:
        return float(entry)
    except TypeError:
        raise TypeError(
            f"{what} is a {type(entry).__name__}, not a real number. Pass numbers in a tensor, "
            "an array, a list or a DataFrame, and write NaN for a missing value."
        ) from None


def _not_real(what: str, kind: str) -> TypeError:
    remedy = {
        "complex": "Pass their real and imaginary parts as separate columns.",
        "time": "Convert them to numbers, such as days since the start.",
    }
    return TypeError(f"{what} holds {kind} values, but must hold real numbers. {remedy[kind]}")


def _stack(
    entries: dict[str, Any], columns: Sequence[str] | None, gradients: bool = False
) -> Tensor:
    parts = {
        what: as_array(entry, what, columns, gradients=gradients) for what, entry in entries.items()
    }
    if not parts:
        return torch.empty(0, dtype=torch.float64)
    first = next(iter(parts))
    for what, part in parts.items():
        if part.shape != parts[first].shape:
            raise ValueError(
                f"{what} has shape {tuple(part.shape)}, but {first} has shape "
                f"{tuple(parts[first].shape)}. Pad the shorter ones with NaN."
            )
    return torch.stack(list(parts.values()))


def _order(labels: list[Any], columns: Sequence[str] | None, what: str) -> list[int]:
    """Return the position of each of `columns` among `labels`."""
    names = [str(label) for label in labels]
    named = any(isinstance(label, str) for label in labels)
    # Numbers and dates are names only if they are the very ones expected.
    foreign = not named and sorted(names) != sorted(columns or ())
    if columns is None or foreign:
        return list(range(len(labels)))
    _refuse_duplicates(names, what)

    spare = {name: i for i, name in enumerate(names)}
    found = {column: spare.pop(column) for column in columns if column in spare}
    wanted = Counter(_loose(column) for column in columns if column not in found)
    for column in columns:
        if column not in found and wanted[_loose(column)] == 1:
            alike = [name for name in spare if _loose(name) == _loose(column)]
            if len(alike) == 1:
                found[column] = spare.pop(alike[0])

    missing = [column for column in columns if column not in found]
    if missing or spare:
        faults = [f"lacks {_some(missing)}"] if missing else []
        faults += [f"has the unknown {_some(spare)}"] if spare else []
        raise ValueError(
            f"{what} {' and '.join(faults)}. Label it with {_some(columns)}, in any order, or "
            "pass a plain array in that order."
        )
    return [found[column] for column in columns]


def _loose(name: str) -> str:
    return name.strip().casefold()


def _some(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:12]) + (f" and {len(quoted) - 12} more" if len(quoted) > 12 else "")


def _refuse_duplicates(names: Sequence[str], what: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{what} repeats the label {_some(repeated)}. Give each its own name.")
