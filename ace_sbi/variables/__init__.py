"""What latents and data are, and how they map to the network's space."""

from .batch import Batch
from .kinds import Atom, Kind
from .latent import BINS, Latent
from .layout import Grid, Points
from .scale import Scale
from .schema import Schema

__all__ = [
    "BINS",
    "Atom",
    "Batch",
    "Grid",
    "Kind",
    "Latent",
    "Points",
    "Scale",
    "Schema",
]
