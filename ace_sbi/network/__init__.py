"""The transformer, with the embeddings that feed it and the heads that read it."""

from .architecture import Architecture
from .defaults import complete_architecture
from .distributions import Classes, Mixture
from .embeddings import Embedding, Tokens
from .heads import Choose, DataHead
from .linear import LinearPath
from .network import Network, Output

__all__ = [
    "Architecture",
    "Choose",
    "Classes",
    "DataHead",
    "Embedding",
    "LinearPath",
    "Mixture",
    "Network",
    "Output",
    "Tokens",
    "complete_architecture",
]
