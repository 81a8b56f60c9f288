"""The check of an observation, and the diagnosis of a posterior's calibration."""

from .check import Check, Checker
from .diagnosis import Diagnosis, diagnose
from .neighbours import nearest_parameters

__all__ = ["Check", "Checker", "Diagnosis", "diagnose", "nearest_parameters"]
