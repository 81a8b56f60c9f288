"""Reading and checking a user's simulations and observations."""

from .format import DataFormat
from .kinds import check_kind_names, read_kinds
from .labels import pair_with_parameters
from .rounds import Rounds
from .simulations import MOST_HELD_OUT, Simulations, read_simulations

__all__ = [
    "MOST_HELD_OUT",
    "DataFormat",
    "Rounds",
    "Simulations",
    "check_kind_names",
    "pair_with_parameters",
    "read_kinds",
    "read_simulations",
]
