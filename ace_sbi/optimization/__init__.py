"""Bayesian optimisation with one pretrained network."""

from .minimization import minimize
from .optimizer import Optimizer

__all__ = ["Optimizer", "minimize"]
