"""What latents and data are, and how they map to the network's space."""

from .batch import Batch
from .kinds import Atom, Kind
from .latent import BINS, Latent
from .layout import Grid, Points
from .marginals import Histogram, Marginal, as_marginal, marginal_from_json
from .scale import Scale
from .schema import Schema

__all__ = [
    "BINS",
    "Atom",
    "Batch",
    "Grid",
    "Histogram",
    "Kind",
    "Latent",
    "Marginal",
    "Points",
    "Scale",
    "Schema",
    "as_marginal",
    "marginal_from_json",
]
