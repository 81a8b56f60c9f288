"""The Amortized Conditioning Engine for simulation-based inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._loading import load
from .engine import Belief, Engine, Factor
from .images import ImageModel
from .network import Architecture, Embedding, Tokens
from .optimization import Optimizer, minimize
from .priors import Histogram
from .shards import run_simulations
from .training import Masking, Settings, Task, fit
from .variables import Grid, Kind, Points

if TYPE_CHECKING:
    from .inference import ACE, ACEPosterior, infer, to_inference_data

__all__ = [
    "ACE",
    "ACEPosterior",
    "Architecture",
    "Belief",
    "Embedding",
    "Engine",
    "Factor",
    "Grid",
    "Histogram",
    "ImageModel",
    "Kind",
    "Masking",
    "Optimizer",
    "Points",
    "Settings",
    "Task",
    "Tokens",
    "fit",
    "infer",
    "load",
    "minimize",
    "run_simulations",
    "to_inference_data",
]


def __getattr__(name: str) -> Any:
    # sbi takes seconds to import, so it waits until it is needed.
    if name in __all__:
        return getattr(import_module(".inference", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
