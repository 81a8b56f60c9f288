"""What `ACE.train` gives to `fit`: the variables, the tasks, their losses and the options."""

from .both import DRAFT, FOCUSED, Effort, train_both
from .declaration import declare, still_fits
from .fields import FieldTask
from .options import TrainOptions, refuse
from .summary import CURVES, empty_summary, extend_summary
from .task import SimulationTask

__all__ = [
    "CURVES",
    "DRAFT",
    "FOCUSED",
    "Effort",
    "FieldTask",
    "SimulationTask",
    "TrainOptions",
    "declare",
    "empty_summary",
    "extend_summary",
    "refuse",
    "still_fits",
    "train_both",
]
