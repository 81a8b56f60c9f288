"""Whether an observation suits the simulator, and whether the posterior is calibrated."""

from .check import Check, Checker
from .diagnosis import Diagnosis, diagnose

__all__ = ["Check", "Checker", "Diagnosis", "diagnose"]
