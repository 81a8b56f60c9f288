"""Simulation-based inference: a user's priors and arrays to the engine, and back as sbi objects."""

from .ace import ACE
from .diagnostics import Check, Diagnosis
from .hierarchy import Hierarchy
from .inference_data import to_inference_data
from .posterior import ACEPosterior
from .report import Report
from .sequential import infer

__all__ = [
    "ACE",
    "ACEPosterior",
    "Check",
    "Diagnosis",
    "Hierarchy",
    "Report",
    "infer",
    "to_inference_data",
]
