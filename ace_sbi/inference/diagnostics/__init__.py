"""The check of an observation, and the diagnosis of a posterior's calibration."""

from .check import Check, Checker
from .diagnosis import Diagnosis, diagnose

__all__ = ["Check", "Checker", "Diagnosis", "diagnose"]
