"""Complete, classify and generate images."""

from .model import ImageModel
from .readers import read_celeba, read_idx, read_mnist

__all__ = ["ImageModel", "read_celeba", "read_idx", "read_mnist"]
