"""Hierarchical models over many groups, from a posterior that was trained on single ones."""

from .model import Hierarchy

__all__ = ["Hierarchy"]
