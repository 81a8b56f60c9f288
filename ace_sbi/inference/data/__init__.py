"""A user's simulations and observations: read, checked, and marked by where they came from."""

from .format import DataFormat, Observations
from .kinds import check_kind_names, read_kinds
from .rounds import Sources
from .simulations import MOST_HELD_OUT, Simulations

__all__ = [
    "MOST_HELD_OUT",
    "DataFormat",
    "Observations",
    "Simulations",
    "Sources",
    "check_kind_names",
    "read_kinds",
]
