"""Simulators with their priors, parameter names and units."""

from ._base import GridSimulator, Simulator, TractableSimulator
from ._grid import GridPosterior
from .drift_diffusion import DriftDiffusion
from .extended_sir import ExtendedSIR, school_outbreak
from .gaussian_toy import GaussianToy
from .oup import OUP
from .pelts import lynx_hare
from .schools import eight_schools
from .sir import SIR
from .turin import Turin

__all__ = [
    "OUP",
    "SIR",
    "DriftDiffusion",
    "ExtendedSIR",
    "GaussianToy",
    "GridPosterior",
    "GridSimulator",
    "Simulator",
    "TractableSimulator",
    "Turin",
    "eight_schools",
    "lynx_hare",
    "school_outbreak",
]
