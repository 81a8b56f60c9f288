"""`Record`: what a posterior remembers of its training."""

from dataclasses import dataclass

from torch import Tensor

from ..priors import Prior
from ..variables import Data
from .correction import Correction
from .data import DataFormat
from .report import Report
from .unfamiliar import Familiar


@dataclass(frozen=True)
class Record:
    """What a posterior must remember of its training.

    Attributes:
        prior: The training prior.
        format: The form of the data.
        held_out: Simulations that the network was not trained on.
        double: Whether the simulated parameters were float64.
        most_points: The most points that any simulation had.
        had_rounds: Whether some simulations came from a proposal.
        count: The number of usable simulations.
        narrowed: Whether some came from a proposal that the loss did not correct for.
        familiar: What the simulations were like, unless they were too few or the file is older.
        correction: The learned likelihood and its strength, unless the data have none.
        neighbours: For each held-out simulation, the parameters of the nearest one in training.
        report: The rounds, if `infer` ran them.
    """

    prior: Prior
    format: DataFormat
    held_out: Data
    double: bool
    most_points: int
    had_rounds: bool
    count: int
    narrowed: bool
    familiar: Familiar | None = None
    correction: Correction | None = None
    neighbours: Tensor | None = None
    report: Report | None = None
