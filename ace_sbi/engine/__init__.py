"""Conditioning a trained network: its proposal, the factors on it, and their correction."""

from .belief import Belief, Sample
from .engine import Engine
from .factors import Draws, Factor, FixedValues, LikelihoodFactor, NewPrior
from .likelihood import DataHeadLikelihood, Likelihood
from .storage import pack, unpack

__all__ = [
    "Belief",
    "DataHeadLikelihood",
    "Draws",
    "Engine",
    "Factor",
    "FixedValues",
    "Likelihood",
    "LikelihoodFactor",
    "NewPrior",
    "Sample",
    "pack",
    "unpack",
]
