"""Reading and checking a user's simulations and observations."""

from .format import DataFormat
from .kinds import check_kind_names, read_kinds
from .rounds import Rounds
from .simulations import MOST_HELD_OUT, Simulations, read_simulations

__all__ = [
    "MOST_HELD_OUT",
    "DataFormat",
    "Rounds",
    "Simulations",
    "check_kind_names",
    "read_kinds",
    "read_simulations",
]
