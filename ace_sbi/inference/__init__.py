"""Simulation-based inference: a user's priors and arrays to the engine, and back as sbi objects."""

from .ace import ACE
from .diagnostics import Check, Diagnosis
from .posterior import ACEPosterior
from .to_arviz import to_inference_data

__all__ = ["ACE", "ACEPosterior", "Check", "Diagnosis", "to_inference_data"]
