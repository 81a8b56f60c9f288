"""The transformer: it embeds, attends, and returns distributions."""

from .architecture import Architecture
from .distributions import Classes, Mixture
from .network import Network, Output

__all__ = ["Architecture", "Classes", "Mixture", "Network", "Output"]
