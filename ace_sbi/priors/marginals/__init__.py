"""Distributions of one parameter, in float64, each with its map to a standard normal."""

from collections.abc import Callable, Mapping
from typing import Any

from .base import Marginal
from .closed_form import LogNormal, Normal, ProbitNormal, Uniform, fitted_marginal
from .discrete import Discrete, Remainder
from .histogram import Histogram
from .numerical import Scipy
from .table import Table, tabulate

__all__ = [
    "Discrete",
    "Histogram",
    "LogNormal",
    "Marginal",
    "Normal",
    "Remainder",
    "Scipy",
    "Uniform",
    "fitted_marginal",
    "marginal_from_json",
    "tabulate",
]

_STORED: dict[str, Callable[..., Marginal]] = {
    cls.__name__: cls
    for cls in (
        Uniform,
        Normal,
        LogNormal,
        ProbitNormal,
        Histogram,
        Discrete,
        Remainder,
        Scipy,
        Table,
    )
}


def marginal_from_json(spec: Mapping[str, Any]) -> Marginal:
    """Rebuild a marginal from its `to_json`. The data only ever pick among the classes here."""
    arguments = dict(spec)
    family = arguments.pop("family", None)
    if family not in _STORED:
        raise ValueError(f"The stored prior has the unknown family {family!r}. Upgrade ace-sbi.")
    return _STORED[family](**arguments)
