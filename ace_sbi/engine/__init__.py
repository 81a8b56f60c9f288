"""Condition on anything; sample and score the rest; save and load."""

from .belief import Belief, Draws
from .conditions import Conditions
from .engine import Engine
from .problems import Problems
from .storage import pack, unpack

__all__ = ["Belief", "Conditions", "Draws", "Engine", "Problems", "pack", "unpack"]
