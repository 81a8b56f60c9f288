"""Whether an observation suits the simulator, and whether the posterior is calibrated."""

from .check import Check, Checker
from .diagnosis import Diagnosis, diagnose, held_out_cases

__all__ = ["Check", "Checker", "Diagnosis", "diagnose", "held_out_cases"]
