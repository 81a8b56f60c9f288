"""Simulators with their priors, parameter names and units."""

from ._base import GridSimulator, Simulator, TractableSimulator
from ._grid import GridPosterior
from .extended_sir import ExtendedSIR, school_outbreak
from .gaussian_toy import GaussianToy
from .oup import OUP
from .sir import SIR
from .turin import Turin

__all__ = [
    "OUP",
    "SIR",
    "ExtendedSIR",
    "GaussianToy",
    "GridPosterior",
    "GridSimulator",
    "Simulator",
    "TractableSimulator",
    "Turin",
    "school_outbreak",
]
