"""The transformer: it embeds, attends, and returns distributions."""

from .architecture import Architecture
from .distributions import Classes, Mixture
from .heads import Choose
from .network import Network, Output

__all__ = ["Architecture", "Choose", "Classes", "Mixture", "Network", "Output"]
