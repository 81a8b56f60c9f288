"""Simulation-based inference: a user's priors and arrays to the engine, and back as sbi objects."""

from .ace import ACE
from .diagnostics import Check, Diagnosis
from .inference_data import to_inference_data
from .posterior import ACEPosterior

__all__ = ["ACE", "ACEPosterior", "Check", "Diagnosis", "to_inference_data"]
