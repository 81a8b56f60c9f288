"""Bayesian optimisation with one pretrained network."""

from typing import TYPE_CHECKING, Any

from .minimization import minimize
from .optimizer import Optimizer

if TYPE_CHECKING:
    from .sampler import ACESampler as ACESampler

__all__ = ["Optimizer", "minimize"]  # A star import must work without Optuna.


def __getattr__(name: str) -> Any:
    if name != "ACESampler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from .sampler import ACESampler
    except ModuleNotFoundError as error:
        raise ImportError('ACESampler needs Optuna: pip install "ace-sbi[optuna]".') from error
    return ACESampler
