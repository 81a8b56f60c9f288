"""`infer`: rounds of simulations that close in on one observation."""

from .infer import infer

__all__ = ["infer"]
