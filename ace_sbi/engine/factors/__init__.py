"""Factors on the network's posterior. Each adds one term to the log-weight of a draw."""

from .base import Draws, Factor, Product
from .fixed import FixedValues
from .likelihood import LikelihoodFactor
from .prior import NewPrior

__all__ = ["Draws", "Factor", "FixedValues", "LikelihoodFactor", "NewPrior", "Product"]
