"""The labels of a user's tables: columns are matched by name, and rows by their index."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ._warnings import warn

Table: TypeAlias = pd.DataFrame | pd.Series
SAVED_INDEX = "Unnamed: 0"  # What `read_csv` calls the index that `to_csv` wrote.
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")


def as_table(value: Any, what: str, columns: Sequence[str] | None = None) -> Any:
    """Return anything with labels as a DataFrame, a Series or a dict, and the rest as it is.

    An index that went through a CSV file becomes the index again, unless it is among `columns`.
    """
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif hasattr(value, "coords") and getattr(value, "ndim", 0) in (1, 2):  # xarray
        value = value.to_pandas()
    elif isinstance(getattr(value, "columns", None), list):  # Polars
        value = {name: value[name] for name in value.columns}
    if not isinstance(value, Table | Mapping):
        return value
    if isinstance(value, Mapping):
        value = dict(pair for item in value.items() for pair in _entries_of(*item, columns or ()))
    unnamed = [
        k for k in labels_of(value) if _UNNAMED.fullmatch(str(k)) and k not in (columns or ())
    ]
    for name in unnamed:
        numbers = pd.Series(np.ravel(value[name])).dropna()
        fractions = numbers.dtype.kind == "f" and (numbers % 1 != 0).any()
        if len(numbers) and (fractions or not name.startswith(SAVED_INDEX)):
            raise ValueError(
                f"{what} has the column {name!r}, which had no name in its file. If it labels the "
                "rows, read the file with `index_col=`. Otherwise name the column, or drop it."
            )
    if isinstance(value, Mapping):
        kept = {key: entry for key, entry in value.items() if key not in unnamed}
        first = next((key for key in kept if isinstance(kept[key], Table)), None)
        return {
            key: pair_rows(entry, f"{what}[{key!r}]", kept.get(first), f"{what}[{first!r}]")
            for key, entry in kept.items()
        }
    if SAVED_INDEX in unnamed and value.ndim == 2 and value[SAVED_INDEX].notna().all():
        value = value.set_index(SAVED_INDEX, drop=False)
    return value.drop(unnamed, axis=value.ndim - 1) if unnamed else value


def labels_of(table: Table | Mapping[Any, Any]) -> list[Any]:
    """Return the labels along the last axis."""
    return list(table if isinstance(table, Mapping) else table.axes[-1])


def are_positions(labels: Sequence[Any]) -> bool:
    """Tell whether labels are only 0, 1, 2 and so on, perhaps as text from a file."""
    return all(str(label) == str(i) for i, label in enumerate(labels))


def pair_rows(value: Any, what: str, reference: Any, other: str) -> Any:
    """Return `value` with its rows in the order of those of `reference`.

    Rows are paired by label where both are tables with the same labels, and else by position.
    Two lists of tables are paired table by table.

    Args:
        value, reference: Anything that `as_array` takes.
        what, other: What the user calls them, for messages.
    """
    if isinstance(value, list | tuple) and isinstance(reference, list | tuple):
        if len(value) != len(reference) or not any(isinstance(v, Table) for v in value):
            return value
        pairs = enumerate(zip(value, reference, strict=True))
        return [pair_rows(v, f"{what}[{i}]", r, f"{other}[{i}]") for i, (v, r) in pairs]
    if isinstance(value, Mapping):
        return {k: pair_rows(v, f"{what}[{k!r}]", reference, other) for k, v in value.items()}
    ours, theirs = _index(value, what), _index(reference, other)
    if ours is None or theirs is None or len(ours) != len(theirs) or ours.equals(theirs):
        return value
    shared, plain = ours.isin(theirs), (are_positions(ours), are_positions(theirs))
    by_position = "To pair them by position, pass `.to_numpy()` of one."
    if not (shared.all() and theirs.isin(ours).all()):
        if shared.any() and not any(plain):
            raise ValueError(
                f"The rows of {what} and {other} share only some of their labels. Select the same "
                f"rows of both. {by_position}"
            )
        return value
    if not ours.is_unique:
        raise ValueError(
            f"The rows of {what} and {other} are in different orders, and their labels repeat, so "
            f"they cannot be paired. Give each row its own label. {by_position}"
        )
    saved = ours.name == SAVED_INDEX, theirs.name == SAVED_INDEX
    if (saved[0] and plain[1] and not saved[1]) or (saved[1] and plain[0] and not saved[0]):
        raise ValueError(
            f"By the column {SAVED_INDEX!r}, the rows of {what} and {other} are in different "
            "orders. To pair them by it, read the file with `index_col=0`. To pair them by "
            "position, drop the column."
        )
    if plain[0] and not saved[0]:  # It may have been computed from the other, after the shuffle.
        warn(f"The rows of {other} are reordered, and {what} follows by label. {by_position}")
    table = value if isinstance(value, Table) else as_table(value, what)
    return table.take(ours.get_indexer(theirs))


def _index(value: Any, what: str) -> pd.Index | None:
    if isinstance(value, Mapping):
        value = next((entry for entry in value.values() if isinstance(entry, Table)), None)
    table = as_table(value, what)
    return table.index if isinstance(table, Table) else None


def positions(labels: list[Any], columns: Sequence[str] | None, what: str) -> list[int]:
    """Return the position of each of `columns` among `labels`."""
    names = [str(label) for label in labels]
    named = any(isinstance(label, str) for label in labels) and not are_positions(labels)
    # Numbers and dates are names only if they are the very ones expected.
    foreign = not named and sorted(names) != sorted(columns or ())
    if columns is None or foreign:
        return list(range(len(labels)))
    refuse_duplicates(names, what)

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
        faults = [f"lacks {quoted(missing)}"] if missing else []
        faults += [f"has the unknown {quoted(spare)}"] if spare else []
        raise ValueError(
            f"{what} {' and '.join(faults)}. Label it with {quoted(columns)}, in any order, or "
            "pass a plain array in that order."
        )
    return [found[column] for column in columns]


def _loose(name: str) -> str:
    return name.strip().casefold()


def quoted(names: Iterable[str]) -> str:
    """List the first few names for a message."""
    texts = [repr(name) for name in names]
    return ", ".join(texts[:12]) + (f" and {len(texts) - 12} more" if len(texts) > 12 else "")


def refuse_duplicates(names: Sequence[str], what: str) -> None:
    """Raise an error that names the labels that come twice, if any do."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{what} repeats the label {quoted(repeated)}. Give each its own name.")


def _entries_of(key: Any, value: Any, columns: Sequence[str]) -> list[tuple[Any, Any]]:
    """Split a vector "w" along its last axis, if the columns have "w[0]" in its place."""
    if key in columns or f"{key}[0]" not in columns or not np.ndim(value):
        return [(key, value)]
    array = value if hasattr(value, "unbind") else np.asanyarray(value)
    return [(f"{key}[{i}]", array[..., i]) for i in range(array.shape[-1])]
