"""Heads, which turn tokens into distributions over latents and over data."""

from .channels import TiedChannelsHead
from .data import DataHead
from .latents import Choose, LatentHead
from .mixture import MixtureLayer
from .pixels import PixelHead
from .series import SeriesHead

__all__ = [
    "Choose",
    "DataHead",
    "LatentHead",
    "MixtureLayer",
    "PixelHead",
    "SeriesHead",
    "TiedChannelsHead",
]
