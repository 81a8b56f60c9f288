"""Masks, the loss, the optimiser and the one `fit`. Nothing here knows which task it trains."""

from .fit import Fitted, fit
from .masking import Masking
from .schedule import History, Settings
from .source import Source
from .task import Task

__all__ = ["Fitted", "History", "Masking", "Settings", "Source", "Task", "fit"]
