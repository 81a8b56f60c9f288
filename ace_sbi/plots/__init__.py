"""Figures from named arrays. Each function returns its figure, and none shows or saves it."""

from .calibration import plot_calibration
from .fit import plot_fit
from .images import plot_images
from .optimization import plot_optimum, plot_regret
from .prior_update import plot_prior_update

__all__ = [
    "plot_calibration",
    "plot_fit",
    "plot_images",
    "plot_optimum",
    "plot_prior_update",
    "plot_regret",
]
