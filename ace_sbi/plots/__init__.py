"""Figures from named arrays. Each function returns its figure, and none shows or saves it."""

from .calibration import plot_calibration
from .fit import plot_fit
from .prior_update import plot_prior_update

__all__ = ["plot_calibration", "plot_fit", "plot_prior_update"]
