"""Latents, data and their layouts, with their maps to the network's space."""

from .batch import Batch
from .data import Data
from .kinds import Atom, Kind
from .latent import BINS, Latent
from .latents import Latents
from .layout import Grid, Points
from .proposal import Proposal
from .region import Region
from .rows import Rows
from .scale import Scale
from .schema import Schema

__all__ = [
    "BINS",
    "Atom",
    "Batch",
    "Data",
    "Grid",
    "Kind",
    "Latent",
    "Latents",
    "Points",
    "Proposal",
    "Region",
    "Rows",
    "Scale",
    "Schema",
]
