"""The one trainer, `fit`, with its optimiser and the default masks and loss."""

from .field_masking import FieldMasking
from .fit import Fitted, fit
from .loss import LogLoss
from .masking import Masking
from .schedule import History, Settings
from .source import NetworkSource, Source
from .task import Task

__all__ = [
    "FieldMasking",
    "Fitted",
    "History",
    "LogLoss",
    "Masking",
    "NetworkSource",
    "Settings",
    "Source",
    "Task",
    "fit",
]
