"""Embeddings, which turn each kind of data into tokens."""

from ..tokens import Tokens
from .base import Embedding
from .fields import FieldEmbedding
from .latents import LatentEmbedding
from .module import ModuleEmbedding
from .patches import PatchEmbedding
from .points import PointEmbedding
from .series import SeriesEmbedding

__all__ = [
    "Embedding",
    "FieldEmbedding",
    "LatentEmbedding",
    "ModuleEmbedding",
    "PatchEmbedding",
    "PointEmbedding",
    "SeriesEmbedding",
    "Tokens",
]
