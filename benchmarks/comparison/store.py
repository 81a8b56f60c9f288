"""The tidy table of results: one row for each figure of each run."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock

import ace_sbi

from ..report import RESULTS, hardware
from .metrics import Score

TABLE = RESULTS / "comparison.csv"


class Run(NamedTuple):
    """One training."""

    task: str
    simulations: int
    method: str
    seed: int


def read() -> pd.DataFrame:
    """Return all stored rows."""
    return pd.read_csv(TABLE) if TABLE.exists() else pd.DataFrame(columns=[*Run._fields, "version"])


@cache
def version_of(package: str) -> str:
    """Return a peer's release. ACE's is a digest of its source, so that any edit outdates it."""
    if package != "ace-sbi":
        return f"{package} {version(package)}"
    files = sorted(Path(ace_sbi.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f"{package} source {digest[:7]}"


def holds(run: Run, release: str) -> bool:
    """Tell whether this release has made the run."""
    table = read()
    return bool((_rows_of(run, table) & (table.version == release)).any())


def replace(run: Run, release: str, device: str, scores: Iterable[Score]) -> pd.DataFrame:
    """Store a run's figures in place of its earlier ones, and return them."""
    origin = {"version": release, "torch": version("torch"), "hardware": hardware(device)}
    rows = pd.DataFrame(
        run._asdict() | {"metric": metric, "cases": cases, "value": round(value, 4)} | origin
        for metric, cases, value in scores
    )
    with FileLock(TABLE.with_suffix(".lock")):  # Several runners may share the work.
        table = read()
        table = pd.concat([rows, table[~_rows_of(run, table)]] if len(table) else [rows])
        table.sort_values(list(Run._fields), kind="stable").to_csv(TABLE, index=False)
    return rows


def _rows_of(run: Run, table: pd.DataFrame) -> pd.Series:
    return (table[list(Run._fields)] == run).all(axis=1)
